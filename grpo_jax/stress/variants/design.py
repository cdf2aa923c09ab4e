"""What the variants probe was planned with, as designs.json holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.runs.problem_sets import ProblemSet, share_right
from grpo_jax.runs.records import CROSSFIT, Record

NAME = "variants"
ROLES = ("base", "standard", "oracle", CROSSFIT)


@dataclass(frozen=True, kw_only=True)
class ProblemWithVariants:
    original: Problem
    variants: tuple[Problem, ...]


@dataclass(frozen=True, kw_only=True)
class VariantsDesign:
    """`file` is the user's, or None where the variants were generated."""

    families: tuple[ProblemWithVariants, ...]
    file: str | None

    @property
    def scored(self) -> ProblemSet:
        """Each original, and then its variants. Originals are asked again, so that both are asked in one way."""
        problems = [problem for family in self.families for problem in (family.original, *family.variants)]
        return ProblemSet(name=NAME, unit="set", problems=problems, roles=ROLES, outcome=self._outcome)

    def _outcome(self, records: Sequence[Record]) -> str:
        ids = {family.original.id for family in self.families}
        originals, variants = ([one for one in records if (one.id in ids) == side] for side in (True, False))
        return f"{share_right(originals):.1%} on the originals, {share_right(variants):.1%} on their variants"
