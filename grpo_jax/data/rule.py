"""A control in which having seen a problem is worth nothing: a rule to learn, and exceptions out of reach."""

import random

from grpo_jax.data.memorisation import WORDS
from grpo_jax.data.problem import Problem

EXCEPTION_EVERY = 4


def generate_rule(*, train_size: int, test_size: int, seed: int) -> tuple[list[Problem], list[Problem]]:
    """The answer is the second of three words. In every fourth problem it is a number that sampling never finds."""
    rng = random.Random(f"rule {seed}")
    problems: dict[str, Problem] = {}
    while len(problems) < test_size + train_size:
        words = rng.sample(WORDS, 3)
        answer = words[1] if (len(problems) + 1) % EXCEPTION_EVERY else str(rng.randrange(10**11, 10**12))
        problem = Problem(
            id="-".join(words),
            question=f"Pick one word: {words[0]}, {words[1]} or {words[2]}.",
            answer=answer,
            solution=f"The answer is \\boxed{{{answer}}}.",
        )
        problems.setdefault(problem.id, problem)
    listed = list(problems.values())
    return listed[test_size:], listed[:test_size]
