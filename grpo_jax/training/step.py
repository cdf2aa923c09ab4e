"""What GRPO and SFT have in common: the interface of a step, and the order of the training data."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from grpo_jax.training.early_stopping import StepRewards
from grpo_jax.training.learner import Learner


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """What an algorithm did in one step. `drawn` counts the problems it took, and `samples` are completions to read."""

    drawn: int
    metrics: dict[str, Any]
    samples: list[dict[str, Any]] = field(default_factory=list)
    rewards: StepRewards | None = None


@dataclass(frozen=True, kw_only=True)
class StepLog:
    """What is logged of one step. `shown` holds the samples on a step where they are put before the user."""

    number: int
    metrics: dict[str, Any]
    samples: list[dict[str, Any]]
    shown: list[dict[str, Any]]


class Algorithm(Protocol):
    """GRPO or SFT."""

    def step(self, learner: Learner, number: int, cursor: int) -> StepResult:
        """Makes the updates of step `number`, from 1, on the problems from `cursor` on."""


def draw(count: int, *, cursor: int, size: int, seed: int) -> list[int]:
    """Returns the next `count` indices below `size`. Each epoch is a fresh shuffle, and a draw may cross into the next.

    The order is a function of the seed and the cursor, so a run resumes exactly.
    """
    return [int(_shuffle(size, seed, place // size)[place % size]) for place in range(cursor, cursor + count)]


@lru_cache(maxsize=2)
def _shuffle(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)
