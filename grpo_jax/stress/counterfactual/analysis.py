"""The counterfactual test: problems under a changed rule, beside their twins. See docs/stress_tests.md."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grpo_jax.errors import require
from grpo_jax.runs.store import designs_path
from grpo_jax.stats.arms import ScoredArm, StoredRun, load_set
from grpo_jax.stats.intervals import Estimate, Scores, accuracy, difference
from grpo_jax.stress.counterfactual.design import CounterfactualDesign
from grpo_jax.stress.counterfactual.pair import CounterfactualPair
from grpo_jax.stress.paired import paired

# Getting a seventh of the answers right takes no more than guessing a weekday.
LEAST_ORDINARY_ACCURACY = 0.2


@dataclass(frozen=True, kw_only=True)
class TwinScores:
    """Columns are pairs. Row i of all three comes from one model."""

    ordinary: Scores
    changed: Scores
    recited: Scores

    @classmethod
    def of(cls, arm: ScoredArm) -> "TwinScores":
        """From an arm whose columns are each pair's changed twin and then its ordinary one."""
        assert arm.recited is not None
        return cls(ordinary=arm.correct[:, 1::2], changed=arm.correct[:, ::2], recited=arm.recited[:, ::2])

    def on(self, columns: Sequence[int]) -> "TwinScores":
        return TwinScores(**{name: scores[:, columns] for name, scores in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class PairAccuracy:
    """`drop` is ordinary less changed accuracy; `recitation` the share of changed twins given the recited answer."""

    ordinary: Estimate
    changed: Estimate
    drop: Estimate
    recitation: Estimate


@dataclass(frozen=True, kw_only=True)
class GroupResult(PairAccuracy):
    """`too_weak`: the model is not shown to solve enough ordinary twins for a drop, or its absence, to tell."""

    pairs: int
    too_weak: bool


@dataclass(frozen=True, kw_only=True)
class CounterfactualArmResult(GroupResult):
    """`change` is each figure less the base model's. `cut_off` is the share of changed twins that hit the limit."""

    role: str
    seeds: list[int]
    cut_off: float | None
    change: PairAccuracy | None
    by_family: dict[str, GroupResult]
    by_level: dict[str, GroupResult]
    by_origin: dict[str, GroupResult]


@dataclass(frozen=True, kw_only=True)
class CounterfactualResult:
    """`origins` counts the pairs by who wrote them. `missing` maps an arm to its seeds that are not yet scored."""

    pairs: int
    origins: dict[str, int]
    model_written_families: list[str]
    least_ordinary_accuracy: float
    arms: dict[str, CounterfactualArmResult]
    missing: dict[str, list[int]]


def load_twins(stored: StoredRun, design: CounterfactualDesign) -> tuple[dict[str, ScoredArm], dict[str, list[int]]]:
    """The arms that were scored on the pairs, and the seeds that are still to be."""
    source, twins = designs_path(stored.folder), design.twins
    ids = [twin.id for twin in twins.problems]
    require(ids, f"{source} has a counterfactual test with no pairs.")
    require(len(set(ids)) == len(ids), f"{source} gives two counterfactual twins the same id.")
    arms, missing = load_set(stored, twins)
    for name, arm in arms.items():
        require(
            arm.recited is not None and not np.isnan(arm.recited[:, ::2]).any(),
            f"The counterfactual records of {name} do not say, for every changed twin, whether the answer was "
            "recited. Score the pairs again.",
        )
    return arms, missing


def analyse_counterfactual(
    pairs: Sequence[CounterfactualPair], arms: dict[str, ScoredArm], missing: dict[str, list[int]]
) -> CounterfactualResult:
    base = next((TwinScores.of(arm) for arm in arms.values() if arm.entry.role == "base"), None)
    return CounterfactualResult(
        pairs=len(pairs),
        origins=dict(Counter(pair.origin for pair in pairs)),
        model_written_families=sorted({pair.family for pair in pairs if pair.origin == "model-written"}),
        least_ordinary_accuracy=LEAST_ORDINARY_ACCURACY,
        arms={name: _arm_outcome(pairs, arm, base) for name, arm in arms.items()},
        missing=missing,
    )


def outcome(scores: TwinScores) -> GroupResult:
    ordinary = accuracy(scores.ordinary)
    return GroupResult(
        ordinary=ordinary,
        changed=accuracy(scores.changed),
        drop=paired(scores.ordinary - scores.changed),
        recitation=accuracy(scores.recited),
        pairs=scores.ordinary.shape[1],
        too_weak=ordinary.low < LEAST_ORDINARY_ACCURACY,
    )


def change(scores: TwinScores, base: TwinScores) -> PairAccuracy:
    return PairAccuracy(
        ordinary=difference(scores.ordinary, base.ordinary),
        changed=difference(scores.changed, base.changed),
        drop=paired(scores.ordinary - scores.changed, base.changed - base.ordinary, most=2),
        recitation=difference(scores.recited, base.recited),
    )


def _arm_outcome(
    pairs: Sequence[CounterfactualPair], arm: ScoredArm, base: TwinScores | None
) -> CounterfactualArmResult:
    scores = TwinScores.of(arm)

    def by(attribute: str) -> dict[str, GroupResult]:
        values = [getattr(pair, attribute) for pair in pairs]
        return {
            str(group): outcome(scores.on([column for column, value in enumerate(values) if value == group]))
            for group in sorted(set(values) - {None})
        }

    return CounterfactualArmResult(
        **vars(outcome(scores)),
        role=arm.entry.role,
        seeds=list(arm.seeds),
        cut_off=None if arm.cut_off is None else float(arm.cut_off[:, ::2].mean()),
        change=change(scores, base) if base and arm.entry.role != "base" else None,
        by_family=by("family"),
        by_level=by("level"),
        by_origin=by("origin"),
    )
