"""What the pass@k probe was planned with, as designs.json holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.runs.problem_sets import GenerationOverrides, ProblemSet, share_right
from grpo_jax.runs.records import CROSSFIT, Record

NAME = "pass_at_k"
ROLES = ("base", "standard", CROSSFIT)


@dataclass(frozen=True, kw_only=True)
class PassAtKDesign:
    problems: tuple[Problem, ...]
    samples: int
    temperature: float
    top_p: float

    @property
    def sampled(self) -> ProblemSet:
        asking = GenerationOverrides(
            samples=self.samples, decoding={"temperature": self.temperature, "top_p": self.top_p}
        )
        return ProblemSet(name=NAME, problems=self.problems, roles=ROLES, asking=asking, outcome=self._outcome)

    def _outcome(self, records: Sequence[Record]) -> str:
        solved = len({record.id for record in records if record.correct}) / len(self.problems)
        return f"pass@1 {share_right(records):.1%}, pass@{self.samples} {solved:.1%}"
