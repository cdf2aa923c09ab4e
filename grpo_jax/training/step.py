"""What the trainer asks of an algorithm, and what it makes of the answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from grpo_jax.training.early_stopping import StepRewards
from grpo_jax.training.learner import Learner


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """`drawn` is how far the step moved the data cursor. `samples` are completions for a person to read."""

    drawn: int
    metrics: dict[str, Any]
    samples: list[dict[str, Any]] = field(default_factory=list)
    rollout: StepRewards | None = None


@dataclass(frozen=True, kw_only=True)
class StepLog:
    """`shown` holds the samples on a step where they are put before the user, and is empty on the others."""

    number: int
    metrics: dict[str, Any]
    samples: list[dict[str, Any]]
    shown: list[dict[str, Any]]


class Algorithm(Protocol):
    def prepare(self, learner: Learner, step: int, cursor: int) -> Callable[[], StepResult]:
        """Gets the step's data, and changes nothing. What it returns makes the updates, and runs no user's code."""
