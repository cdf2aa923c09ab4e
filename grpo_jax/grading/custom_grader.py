"""The user's own grader, which takes the place of the built-in one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.grading.functions import RewardInputs, UserFunction
from grpo_jax.grading.grader import Grade


@dataclass(frozen=True, kw_only=True)
class GradingConfig:
    """`function` is module:name. None means the built-in grader."""

    function: str | None = None


@dataclass(frozen=True)
class CustomGrader:
    function: UserFunction

    def grade(self, replies: RewardInputs) -> list[Grade]:
        verdicts = self.function.start(replies)() if replies.texts else []
        for row, verdict in enumerate(verdicts):
            if not (isinstance(verdict, Real | np.bool_) and verdict in (0, 1)):
                raise InputError(
                    f"{self.function.title} returned {verdict!r:.80} for {replies.describe(row)}. Return True or False."
                )
        return [Grade(correct=bool(one), lenient=bool(one), timed_out=False, answer=None) for one in verdicts]

    def fails_on(self, problems: Sequence[Problem]) -> bool:
        """Tried with each problem's answer as the response."""
        try:
            self.grade(
                RewardInputs(texts=[one.answer for one in problems], problems=problems, token_ids=[[]] * len(problems))
            )
        except InputError:
            return True
        return False


def load_grader(config: GradingConfig, given: str | Callable[..., Any] | None = None) -> CustomGrader | None:
    """From the settings, or from Python's argument."""
    require(given is None or not config.function, "Give grader= or the setting grading.function, not both.")
    chosen = config.function or given
    return None if chosen is None else CustomGrader(UserFunction(chosen, role="grader", key="grading.function"))
