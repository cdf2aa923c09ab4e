"""A reward that takes the place of the task's own in a control arm."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from grpo_jax.data.problem import Problem
from grpo_jax.grading.grader import Grade


class GradedReply(Protocol):
    """What a control's reward may read of a rollout."""

    @property
    def problem(self) -> Problem: ...

    @property
    def text(self) -> str: ...

    @property
    def grade(self) -> Grade: ...


@dataclass(frozen=True)
class ControlReward(ABC):
    """A control arm's reward. Its `stored_name` and its fields are a part of the arm's identity."""

    stored_name: ClassVar[str]

    @abstractmethod
    def __call__(self, group: Sequence[GradedReply], rng_seed: tuple[int, ...]) -> list[float]:
        """Returns a reward for each reply. `rng_seed` is the group's own, and the same when a step is run again."""
