"""A reward for answers that are right and brief. From the checkout:

python -m grpo_jax.train study=single reward.function=examples.custom_reward:brief run_dir=runs/brief
"""

from grpo_jax import Problem, grade


def brief(responses: list[str], problems: list[Problem]) -> list[float]:
    grades = grade(responses, problems)
    return [one.correct - 0.001 * len(response) for one, response in zip(grades, responses, strict=True)]
