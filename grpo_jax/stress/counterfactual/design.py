"""What the counterfactual test was planned with, as designs.json holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.runs.plan import ProblemSet
from grpo_jax.stress.counterfactual.pair import CounterfactualPair

NAME = "counterfactual"


@dataclass(frozen=True, kw_only=True)
class CounterfactualDesign:
    pairs: tuple[CounterfactualPair, ...]

    @property
    def twins(self) -> ProblemSet:
        """Each pair's changed twin, and then its ordinary one."""
        problems = [twin for pair in self.pairs for twin in (pair.changed, pair.ordinary)]
        return twin_set(problems, {pair.changed.id: pair.recited for pair in self.pairs})


def twin_set(problems: Sequence[Problem], recited: dict[str, str]) -> ProblemSet:
    return ProblemSet(name=NAME, unit="pairs", problems=problems, recited=recited)
