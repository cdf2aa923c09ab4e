"""Knowing a user's function by what it does: a run keeps one of its calls, and tries that call again on resuming."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import bdtrc

from grpo_jax.data.problem import Problem
from grpo_jax.runtime.storage import fingerprint

# A reward model on an accelerator differs about this much between launches.
TOLERANCE = 1e-4
# How seldom a random function that has not changed is taken for another.
FALSE_ALARMS = 1e-4


@dataclass(frozen=True, kw_only=True)
class RecordedCall:
    """The arguments of one call and what it returned. `problems` holds each one's `problem_key`."""

    texts: list[str]
    problems: list[str]
    token_ids: list[list[int]]
    reply_start: str
    global_step: int
    max_steps: int
    values: list[float | None]
    # With tools, the messages of each prompt and those that followed it.
    conversations: list[tuple[list[dict[str, Any]], list[dict[str, Any]]]] = field(default_factory=list)

    @property
    def varies(self) -> bool:
        return len(set(self.values)) > 1


def problem_key(problem: Problem) -> str:
    return fingerprint([problem.id, problem.question])


def changed_rows(call: RecordedCall, repeat: Callable[[], Sequence[float]]) -> list[int]:
    """Returns the rows that show the function to have changed since `call`, or none. `repeat` makes the call again.

    A function that disagrees with itself is random. It has changed only if it is further from its recorded values than
    from its own on so many rows that a sign test rules out chance.
    """
    recorded, first = np.array(call.values, float), np.array(repeat(), float)
    from_recorded = _distance(first, recorded)
    if not from_recorded.any():
        return []
    from_itself = _distance(first, np.array(repeat(), float))
    further, nearer = np.flatnonzero(from_recorded > from_itself), np.count_nonzero(from_recorded < from_itself)
    if from_itself.any() and bdtrc(len(further) - 1, len(further) + nearer, 0.5) > FALSE_ALARMS:
        return []
    return further.tolist()


def _distance(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    close = np.isclose(values, others, rtol=TOLERANCE, atol=TOLERANCE**2, equal_nan=True)
    return np.where(close, 0.0, np.nan_to_num(np.abs(values - others), nan=math.inf))
