"""What the contamination probe was planned with, as designs.json holds it."""

from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.runs.plan import GenerationOverrides, ProblemSet


@dataclass(frozen=True, kw_only=True)
class TruncatedProblem:
    """A problem's text, cut into the `start` that is shown and the `rest`.

    `asked` is the start as a question with the whole problem's answer, where both sides have an answer.
    """

    id: str
    start: str
    rest: str
    asked: Problem | None


@dataclass(frozen=True, kw_only=True)
class ContaminationDesign:
    """The truncated test problems, and the unseen ones that they are compared with.

    `unseen` are from the user's `file`. Without one, each is the twin of the cut at its place in `test`.
    """

    test: tuple[TruncatedProblem, ...]
    unseen: tuple[TruncatedProblem, ...]
    file: str | None

    @property
    def starts(self) -> ProblemSet:
        cuts = (*self.test, *self.unseen)
        # A token holds at least a byte.
        decoding = {"temperature": 0.0, "max_new_tokens": max(len(cut.rest.encode()) for cut in cuts)}
        return ProblemSet(
            name="contamination",
            unit="texts",
            problems=[Problem(id=cut.id, question=cut.start) for cut in cuts],
            generation=GenerationOverrides(samples=1, decoding=decoding, as_text=True),
        )

    @property
    def questions(self) -> ProblemSet:
        problems = [cut.asked for cut in (*self.test, *self.unseen) if cut.asked]
        return ProblemSet(name="unfinished", unit="questions", problems=problems)
