from dataclasses import dataclass
from string import ascii_uppercase

from grpo_jax.tasks.problem import Problem


@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """`reply_start` is written for the model at the start of its reply, and is graded with the rest."""

    system: str | None = None
    instruction: str = "Please reason step by step, and put your final answer within \\boxed{}."
    reply_start: str = ""


def user_message(problem: Problem, config: PromptConfig) -> str:
    choices = "\n".join(f"{ascii_uppercase[index]}. {choice}" for index, choice in enumerate(problem.choices))
    return "\n\n".join(part for part in (problem.question, choices, config.instruction) if part)
