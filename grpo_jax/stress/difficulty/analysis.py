"""The difficulty test: one specialist a level, scored on every level. docs/stress_tests.md defines its figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Float

from grpo_jax.errors import require
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Estimate, Scores
from grpo_jax.stats.strata import Strata, slope_weights
from grpo_jax.stress.difficulty.agreement import LevelAgreement, compare_sources
from grpo_jax.stress.difficulty.design import DifficultyDesign, LevelSource
from grpo_jax.stress.support import why_no_finding

Side = Literal["hard", "easy"]


@dataclass(frozen=True, kw_only=True)
class AccuracyByLevel:
    """One arm, level by level. `skew` is its accuracy on the labelled problems less the mean of its levels'."""

    accuracy: list[Estimate]
    gain: list[Estimate] | None
    balanced: Estimate
    balanced_gain: Estimate | None
    skew: Estimate


@dataclass(frozen=True, kw_only=True)
class SpecialistResult:
    """`gap` is its lead, on its own level, over the mean of the others. It is None until they have all finished."""

    arm: str
    level: int
    p_cross: Estimate
    base_p_cross: Estimate | None
    p_cross_gain: Estimate | None
    gap: Estimate | None


@dataclass(frozen=True, kw_only=True)
class DifficultyTransfer:
    """Mean gains over the base model, on levels above and below a specialist's own.

    Both differences are hard-to-easy less easy-to-hard. `adjusted_difference` measures each level from its own
    specialist instead of the base model, so a level that every specialist improves on cannot move it.
    """

    easy_to_hard: Estimate | None
    hard_to_easy: Estimate | None
    difference: Estimate | None
    adjusted_difference: Estimate
    favours: Side | None


@dataclass(frozen=True, kw_only=True)
class SpecialistComparison:
    """One algorithm's. `balanced_slope` is the change in balanced accuracy for each level up in training.

    Where `no_finding` gives a reason, neither side is favoured, whatever the figures.
    """

    specialists: list[SpecialistResult]
    balanced_slope: Estimate | None
    balanced_favours: Side | None
    transfer: DifficultyTransfer | None
    no_finding: str | None


@dataclass(frozen=True, kw_only=True)
class DifficultyResult:
    """Lists run over `levels`, easiest first. The specialists' rows of `arms` are the matrix."""

    source: LevelSource
    model_labelled: bool
    judge_model: str | None
    levels: list[int]
    problems: list[int]
    unlabelled: int
    balanced_problems: int
    problems_a_specialist: int
    arms: dict[str, AccuracyByLevel]
    algorithms: dict[str, SpecialistComparison]
    agreement: list[LevelAgreement]


def analyse_difficulty(stored: StoredRun, design: DifficultyDesign) -> DifficultyResult:
    levels, labels = sorted(design.levels), design.labels.get(design.source, {})
    require(len(levels) > 1, f"designs.json has the levels {levels}, and the difficulty test needs two or more.")
    whole, balanced = (
        Strata.of(([id for id in ids if labels.get(id) == level] for level in levels), stored.test, kind, stored.copies)
        for ids, kind in ((labels, "level"), (design.balanced, "level of the balanced set"))
    )
    base = base_arm.correct if (base_arm := stored.find(None, "base")) else None
    algorithms = {}
    for algorithm in stored.algorithms:
        arms = {arm.entry.level: arm for arm in stored.in_role(algorithm, "specialist")}
        if finished := {level: arms[level] for level in levels if level in arms}:
            scores = [arm.correct for arm in finished.values()] if len(finished) == len(levels) else None
            slope = balanced_slope(balanced, scores) if scores else None
            moved = transfer(whole, scores, base) if scores else None
            no_finding = why_no_finding(*finished.values())
            algorithms[algorithm] = SpecialistComparison(
                specialists=[
                    _specialist(arm.entry.name, level, levels.index(level), whole, arm.correct, base, scores)
                    for level, arm in finished.items()
                ],
                balanced_slope=slope,
                balanced_favours=_side(slope) if slope and not no_finding else None,
                transfer=replace(moved, favours=None) if moved and no_finding else moved,
                no_finding=no_finding,
            )
    return DifficultyResult(
        source=design.source,
        model_labelled=design.source == "judge",
        judge_model=design.judge_model,
        levels=levels,
        problems=whole.sizes,
        unlabelled=len(stored.test) - sum(whole.sizes),
        balanced_problems=sum(balanced.sizes),
        problems_a_specialist=design.problems_a_specialist,
        arms={
            name: _profile(whole, balanced, arm.correct, None if arm is base_arm else base)
            for name, arm in stored.arms.items()
        },
        algorithms=algorithms,
        agreement=compare_sources(design.labels),
    )


def balanced_slope(balanced: Strata, specialists: Sequence[Scores]) -> Estimate:
    count = len(specialists)
    return balanced.contrast(*zip(specialists, np.outer(slope_weights(count), np.full(count, 1 / count)), strict=True))


def transfer(levels: Strata, specialists: Sequence[Scores], base: Scores | None) -> DifficultyTransfer:
    count = len(specialists)
    upward = np.triu(np.ones((count, count)), 1) / (count * (count - 1) / 2)
    either_way = upward.T - upward

    def gain(cells: Float[np.ndarray, "trained scored"]) -> Estimate | None:
        if base is None:
            return None
        return levels.contrast(*zip(specialists, cells, strict=True), (base, -cells.sum(axis=0)))

    difference = gain(either_way)
    adjusted = levels.contrast(*zip(specialists, either_way - np.diag(either_way.sum(axis=0)), strict=True))
    return DifficultyTransfer(
        easy_to_hard=gain(upward),
        hard_to_easy=gain(upward.T),
        difference=difference,
        adjusted_difference=adjusted,
        favours=_side(adjusted) if difference and _side(difference) == _side(adjusted) else None,
    )


def _specialist(
    name: str, level: int, row: int, levels: Strata, scores: Scores, base: Scores | None, peers: list[Scores] | None
) -> SpecialistResult:
    own = np.eye(len(levels.columns))[row]
    others = (1 - own) / (len(own) - 1)
    return SpecialistResult(
        arm=name,
        level=level,
        p_cross=levels.mean(scores, others),
        base_p_cross=None if base is None else levels.mean(base, others),
        p_cross_gain=None if base is None else levels.contrast((scores, others), (base, -others)),
        gap=levels.contrast(*zip(peers, np.outer(own - others, own), strict=True)) if peers else None,
    )


def _profile(whole: Strata, balanced: Strata, scores: Scores, base: Scores | None) -> AccuracyByLevel:
    sizes = np.array(whole.sizes)
    equal = np.full(len(sizes), 1 / len(sizes))
    return AccuracyByLevel(
        accuracy=whole.accuracies(scores),
        gain=None if base is None else whole.gains(scores, base),
        balanced=balanced.mean(scores, equal),
        balanced_gain=None if base is None else balanced.contrast((scores, equal), (base, -equal)),
        skew=whole.contrast((scores, sizes / sizes.sum() - equal)),
    )


def _side(advantage_of_hard: Estimate) -> Side | None:
    return "hard" if advantage_of_hard.low > 0 else "easy" if advantage_of_hard.high < 0 else None
