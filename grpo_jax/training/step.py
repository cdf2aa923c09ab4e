"""What the loop asks of an algorithm."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from grpo_jax.training.learner import Learner


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """`drawn` is how far the step moved the data cursor. `samples` are completions for a person to read."""

    drawn: int
    metrics: dict[str, Any]
    samples: list[dict[str, Any]] = field(default_factory=list)


class Algorithm(Protocol):
    def __call__(self, learner: Learner, step: int, cursor: int) -> StepResult: ...
