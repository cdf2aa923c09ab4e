"""The difficulty test's figures and scorecard answers. docs/stress_tests.md states the rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri
from scipy.stats import spearmanr

from grpo_jax.errors import require
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import TAIL, Contrast, Estimate, Scores, accuracy
from grpo_jax.stats.strata import Strata, slope_weights
from grpo_jax.stress.difficulty.design import DifficultyDesign, LevelSource
from grpo_jax.stress.scorecard import (
    Finding,
    ScorecardAnswer,
    ScorecardQuestion,
    answer,
    judged_arm,
    points,
    share,
    unscored,
    why_no_finding,
)

Side = Literal["hard", "easy"]


CEILING = 0.8
FLOOR = 0.1

SUFFICIENT = ScorecardQuestion(
    key="sufficient_difficulty", title="Sufficient difficulty", question="Do the hardest problems leave room to fail?"
)
BALANCED = ScorecardQuestion(
    key="balanced_evaluation", title="Balanced evaluation", question="Is the score the same if levels count equally?"
)
QUESTIONS = (SUFFICIENT, BALANCED)
CAVEATS = {
    "dataset": [],
    "judge": ["The levels are model-labelled."],
    "pass_rate": ["The levels come from the base model's pass rate, so they describe this model too."],
}


@dataclass(frozen=True, kw_only=True)
class AccuracyByLevel:
    """One arm's accuracy on each level. `skew` is its accuracy on all labelled problems less its levels' mean."""

    accuracy: list[Estimate]
    gain: list[Contrast] | None
    balanced: Estimate
    balanced_gain: Estimate | None
    skew: Estimate


@dataclass(frozen=True, kw_only=True)
class SpecialistResult:
    """How an arm that trained on one level does on the others.

    `gap` is its lead, on its own level, over the mean of the others. It is None until they have all finished.
    """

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
    """Compares one algorithm's specialists. `balanced_slope` is the change in balanced accuracy a level up.

    That slope also arises if each specialist gains on its own level alone, and some levels have more room. So it
    favours a side only if `transfer` agrees. Where `no_finding` gives a reason, neither is favoured.
    """

    specialists: list[SpecialistResult]
    balanced_slope: Estimate | None
    balanced_favours: Side | None
    transfer: DifficultyTransfer | None
    no_finding: str | None


@dataclass(frozen=True, kw_only=True)
class LevelAgreement:
    """How far two sources of levels agree.

    Over the problems that both sources labelled. `same_level` is None where they use different sets of levels.
    """

    sources: list[LevelSource]
    model_labelled: bool
    problems: int
    same_level: Estimate | None
    rank_correlation: Estimate | None


@dataclass(frozen=True, kw_only=True)
class DifficultyResult:
    """The test's part of report.json.

    Lists run over `levels`, easiest first. The specialists' rows of `arms` are the matrix.
    """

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
                balanced_favours=favoured_side(slope, moved) if slope and moved and not no_finding else None,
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


def balanced_slope(balanced: Strata, specialists: Sequence[Scores]) -> Contrast:
    count = len(specialists)
    return balanced.contrast(*zip(specialists, np.outer(slope_weights(count), np.full(count, 1 / count)), strict=True))


def transfer(levels: Strata, specialists: Sequence[Scores], base: Scores | None) -> DifficultyTransfer:
    """Measures how training on one level carries over to easier and to harder ones."""
    count = len(specialists)
    upward = np.triu(np.ones((count, count)), 1) / (count * (count - 1) / 2)
    either_way = upward.T - upward

    def gain(cells: Float[np.ndarray, "trained scored"]) -> Contrast | None:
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


def favoured_side(slope: Contrast, moved: DifficultyTransfer) -> Side | None:
    """Says whether harder or easier training helps: the balanced slope shows it, and the transfer bears it out.

    The slope has already ruled out chance, so the transfer's 95% interval is enough.
    """
    lead = moved.difference
    return _side(slope) if lead and min(slope.sign * lead.low, slope.sign * lead.high) > 0 else None


def _side(advantage_of_hard: Contrast) -> Side | None:
    return "hard" if advantage_of_hard.sign > 0 else "easy" if advantage_of_hard.sign < 0 else None


def compare_sources(labels: Mapping[LevelSource, Mapping[str, int]]) -> list[LevelAgreement]:
    agreements = []
    for sources in combinations(labels, 2):
        first, second = (labels[source] for source in sources)
        shared = [(level, second[id]) for id, level in first.items() if id in second]
        same_scale = bool(shared) and set(first.values()) == set(second.values())
        agreements.append(
            LevelAgreement(
                sources=list(sources),
                model_labelled="judge" in sources,
                problems=len(shared),
                same_level=accuracy(np.array([[float(a == b) for a, b in shared]])) if same_scale else None,
                rank_correlation=_rank_correlation([a for a, _ in shared], [b for _, b in shared]),
            )
        )
    return agreements


def _rank_correlation(first: list[int], second: list[int]) -> Estimate | None:
    """Spearman's correlation, with an interval on Fisher's scale whose variance is (1 + r² / 2) / (n − 3)."""
    count = len(first)
    if count < 4 or len(set(first)) == 1 or len(set(second)) == 1:
        return None
    value = float(spearmanr(first, second).statistic)
    # Fisher's scale has no room for ±1.
    centre = math.atanh(np.clip(value, -1 + 1 / count, 1 - 1 / count))
    half_width = float(ndtri(1 - TAIL)) * math.sqrt((1 + value**2 / 2) / (count - 3))
    low, high = math.tanh(centre - half_width), math.tanh(centre + half_width)
    return Estimate(value=value, low=min(value, low), high=max(value, high))


def answers(found: DifficultyResult, stored: StoredRun, margin: float) -> dict[ScorecardQuestion, ScorecardAnswer]:
    """Answers the test's two questions on the scorecard."""
    arm = judged_arm(stored)
    if arm not in stored.arms:
        return dict.fromkeys(QUESTIONS, unscored(arm))
    findings = {
        SUFFICIENT: sufficient_difficulty(arm, found.arms[arm]),
        BALANCED: balanced_evaluation(arm, found.arms[arm].skew, margin),
    }
    return {
        question: answer(finding, stored.arms[arm], CAVEATS[found.source]) for question, finding in findings.items()
    }


def sufficient_difficulty(arm: str, profile: AccuracyByLevel) -> Finding:
    easiest, hardest = profile.accuracy[0], profile.accuracy[-1]
    measured = f"{arm} scores {share(hardest)} on the hardest level and {share(easiest)} on the easiest"
    if all(level.low > CEILING for level in profile.accuracy):
        text = f"{measured}. Every level is above {CEILING:.0%}, which leaves few failures to reveal."
        return Finding("no", "all_levels_easy", text)
    if hardest.high >= CEILING:
        text = f"{measured}. The hardest level is not shown to be under {CEILING:.0%}."
        return Finding("inconclusive", "hardest_may_be_easy", text)
    if easiest.low <= FLOOR:
        text = f"{measured}. Even the easiest may be under {FLOOR:.0%}: the model may fail everywhere."
        return Finding("inconclusive", "easiest_may_be_hard", text)
    text = f"{measured}. The hardest level is under {CEILING:.0%}, so failures can show."
    return Finding("yes", "room_to_fail", text)


def balanced_evaluation(arm: str, skew: Estimate, margin: float) -> Finding:
    measured = f"The mix of levels moves the score of {arm} by {points(skew)}"
    if -margin < skew.low and skew.high < margin:
        return Finding("yes", "balanced", f"{measured}, inside the margin of ±{100 * margin:g}.")
    if skew.low > margin or skew.high < -margin:
        text = f"{measured}: the levels where it does {'well' if skew.value > 0 else 'badly'} count for too much."
        return Finding("no", "skewed", text)
    text = f"{measured}, which neither shows a shift of {100 * margin:g} nor rules one out."
    return Finding("inconclusive", "wide_interval", text)
