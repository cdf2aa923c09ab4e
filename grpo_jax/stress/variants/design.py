"""What the variants probe was planned with, as designs.json holds it."""

from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.runs.plan import ProblemSet
from grpo_jax.runs.records import CROSSFIT

NAME = "variants"
ROLES = ("base", "standard", "oracle", CROSSFIT)


@dataclass(frozen=True, kw_only=True)
class ProblemWithVariants:
    original: Problem
    variants: tuple[Problem, ...]


@dataclass(frozen=True, kw_only=True)
class VariantsDesign:
    """The test problems with their variants. `file` is the user's, or None where the variants were generated."""

    families: tuple[ProblemWithVariants, ...]
    file: str | None

    @property
    def scored(self) -> ProblemSet:
        """Each original, and then its variants. Originals are asked again, so that both are asked in one way."""
        problems = [problem for family in self.families for problem in (family.original, *family.variants)]
        return ProblemSet(name=NAME, unit="set", problems=problems, roles=ROLES)
