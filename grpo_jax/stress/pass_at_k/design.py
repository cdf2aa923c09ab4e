"""What the pass@k probe was planned with, as designs.json holds it."""

from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.runs.plan import GenerationOverrides, ProblemSet
from grpo_jax.runs.records import CROSSFIT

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
        generation = GenerationOverrides(
            samples=self.samples, decoding={"temperature": self.temperature, "top_p": self.top_p}
        )
        return ProblemSet(name=NAME, problems=self.problems, roles=ROLES, generation=generation)
