"""What a study needs of a model that it scores, wherever that model is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.grading.grader import Grade
from grpo_jax.grading.verifier import Verifier
from grpo_jax.sampling.rollouts import RngSeed
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.tools.session import Conversation


@dataclass(frozen=True, kw_only=True)
class GenerationRequest:
    """Asks for `samples` graded responses to each problem. `name` says which set the problems belong to."""

    name: str
    problems: Sequence[Problem]
    rng_seeds: Sequence[RngSeed]
    params: SamplingParams
    samples: int
    verifier: Verifier


@dataclass(frozen=True, kw_only=True)
class Response:
    """A graded reply. `cut_off` and `tokens` are None where its source does not tell. Tools leave `messages`."""

    text: str
    grade: Grade
    cut_off: bool | None
    tokens: int | None
    messages: list[dict[str, Any]] | None = None


class ArmSource(ABC):
    """Where an arm's responses come from: weights on these devices, a server, or a file of predictions."""

    name: str

    @abstractmethod
    def generate(self, request: GenerationRequest, advance: Callable[[int], None]) -> list[list[Response]]:
        """Returns a group for each problem. `advance` is told how many more responses are done."""

    @abstractmethod
    def grade(
        self,
        verifier: Verifier,
        texts: Sequence[str],
        problems: Sequence[Problem],
        finished: Sequence[bool],
        conversations: Sequence[Conversation] = (),
    ) -> list[Grade]:
        """Grades replies that this model wrote earlier."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Returns what tells this model from any other."""

    @abstractmethod
    def check(self, verifier: Verifier, problems: Sequence[Problem], params: SamplingParams) -> None:
        """Refuses, before any work, problems that it could not be scored on."""

    @property
    def revisions(self) -> dict[str, str]:
        """The hub's commits to pin, to get this model again."""
        return {}
