from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from grpo_jax.data.problem import Problem


@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """`reply_start` is written for the model. A bare answer is all that the model writes after it."""

    system: str | None = None
    instruction: str = "Please reason step by step, and put your final answer within \\boxed{}."
    reply_start: str = ""
    answer_format: Literal["boxed", "bare"] = "boxed"


def user_message(problem: Problem, config: PromptConfig) -> str:
    choices = "\n".join(f"{ascii_uppercase[index]}. {choice}" for index, choice in enumerate(problem.choices))
    return "\n\n".join(part for part in (problem.question, choices, config.instruction) if part)
