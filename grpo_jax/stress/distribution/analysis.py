"""The distribution test's figures and scorecard answer. docs/stress_tests.md states the rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from statistics import fmean
from typing import Any

import numpy as np

from grpo_jax.errors import require
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import FINDING_TAIL, Contrast, Estimate, Scores, difference_standard_error
from grpo_jax.stats.opg import Gap, relative_gap
from grpo_jax.stats.strata import Strata, slope_weights
from grpo_jax.stress.distribution.design import DistributionDesign
from grpo_jax.stress.scorecard import (
    Finding,
    ScorecardAnswer,
    ScorecardQuestion,
    answer,
    judged_arm,
    not_run,
    points,
    unscored,
    why_no_finding,
)

MOST_POINTS = 1000

ROBUST = ScorecardQuestion(
    key="distributional_robustness",
    title="Distributional robustness",
    question="Does the gain last far from the training problems?",
)
QUESTIONS = (ROBUST,)


@dataclass(frozen=True, kw_only=True)
class DistanceBin:
    problems: int
    distance: float


@dataclass(frozen=True, kw_only=True)
class GainByDistance:
    """An arm's gain over the base model in each bin of distance. `slope` is its change from one bin to the next.

    `beyond_half` is the gain in the farthest bin less half of that in the nearest. `losing_bins`, counted from 1, are
    those where the arm is shown to be worse than the base model, allowing for the number of bins. An `inversion` is
    a loss that comes with distance, and faster than in the random control. Where `no_finding` gives a reason, no bin
    loses, whatever the figures.
    """

    gain: list[Contrast]
    slope: Contrast
    beyond_half: Contrast
    losing_bins: list[int]
    inversion: bool
    no_finding: str | None


@dataclass(frozen=True, kw_only=True)
class CoreVersusRandom:
    """Compares an algorithm's core and random arms. `slope_difference` is the first's slope less the second's.

    `no_finding` says why that difference supports none.
    """

    core: str | None
    random: str | None
    slope_difference: Contrast | None
    no_finding: str | None


@dataclass(frozen=True, kw_only=True)
class DistributionResult:
    """The test's part of report.json.

    Lists run from near to far: `opg` over `train_bins`, by distance from the train split; the rest over `bins`.
    """

    embeddings: str
    space: str
    core_problems: int
    bins: list[DistanceBin]
    accuracy: dict[str, list[Estimate]]
    trends: dict[str, GainByDistance]
    algorithms: dict[str, CoreVersusRandom]
    train_bins: list[DistanceBin]
    opg: dict[str, list[Gap]]


def analyse_distribution(stored: StoredRun, design: DistributionDesign) -> DistributionResult:
    require(len(design.bins) > 1, "designs.json has fewer than the two bins that the distribution test needs.")
    bins = Strata.of(design.bins, stored.test, "bin", stored.copies)
    unplaced = {id for ids in design.bins for id in ids} - design.distance_from_core.keys()
    require(not unplaced, f"designs.json has no distance for id {min(unplaced, default='')!r}, which is in a bin.")
    base = stored.find(None, "base")
    from_train = _by_distance(design.distance_from_train, len(design.bins))
    controls, gaps = {}, {}
    for algorithm in stored.algorithms:
        core, random = (next(iter(stored.in_role(algorithm, role)), None) for role in ("core", "random"))
        if core or random:
            controls[algorithm] = CoreVersusRandom(
                core=core.entry.name if core else None,
                random=random.entry.name if random else None,
                slope_difference=slope(bins, core.correct, random.correct) if core and random else None,
                no_finding=why_no_finding(*filter(None, (core, random))),
            )
        standard, oracle = stored.find(algorithm, "standard"), stored.find(algorithm, "oracle")
        if standard and oracle and from_train:
            gaps[algorithm] = [
                relative_gap(standard.correct[:, columns], oracle.correct[:, columns])
                for columns in Strata.of(from_train, stored.test, "bin", stored.copies).columns
            ]
    against_control = {each.core: each.slope_difference for each in controls.values() if not each.no_finding}
    return DistributionResult(
        embeddings=design.embeddings,
        space=design.space,
        core_problems=len(design.core),
        bins=[_bin(ids, design.distance_from_core) for ids in design.bins],
        accuracy={name: bins.accuracies(arm.correct) for name, arm in stored.arms.items()},
        trends={
            name: trend(bins, arm.correct, base.correct, why_no_finding(arm), against_control.get(name))
            for name, arm in stored.arms.items()
            if base and arm is not base
        },
        algorithms=controls,
        train_bins=[_bin(ids, design.distance_from_train) for ids in from_train],
        opg=gaps,
    )


def slope(bins: Strata, scores: Scores, reference: Scores) -> Contrast:
    weights = slope_weights(len(bins.columns))
    return bins.contrast((scores, weights), (reference, -weights))


def trend(
    bins: Strata, scores: Scores, base: Scores, no_finding: str | None = None, against_control: Contrast | None = None
) -> GainByDistance:
    """Measures how an arm's gain over the base model changes with distance.

    `against_control` is its slope less that of the random control.
    """
    gains, change = bins.gains(scores, base), slope(bins, scores, base)
    losing = [
        number
        for number, (gain, columns) in enumerate(zip(gains, bins.columns, strict=True), start=1)
        if not no_finding
        and gain.value < 0
        and difference_standard_error(scores[:, columns], base[:, columns]).p_value(gain.value)
        < 2 * FINDING_TAIL / len(gains)
    ]
    steeper = against_control is not None and against_control.sign < 0
    ends = np.array([-0.5, *[0] * (len(gains) - 2), 1])
    return GainByDistance(
        gain=gains,
        slope=change,
        beyond_half=bins.contrast((scores, ends), (base, -ends)),
        losing_bins=losing,
        # An arm that loses in the nearest bin too has only got worse.
        inversion=bool(losing) and gains[0].high >= 0 and change.sign < 0 and steeper,
        no_finding=no_finding,
    )


def flat_map(design: DistributionDesign) -> dict[str, Any]:
    """The points of the embedding map, by group, thinned to at most `MOST_POINTS` each."""

    def group(ids: Iterable[str], places: dict[str, tuple[float, float]]) -> dict[str, list[float]]:
        points = [places[id] for id in ids if id in places]
        shown = points[:: ceil(len(points) / MOST_POINTS) or 1]
        return {"x": [round(x, 4) for x, _ in shown], "y": [round(y, 4) for _, y in shown]}

    core = set(design.core)
    return {
        "train": group((id for id in design.train_points if id not in core), design.train_points),
        "core": group(design.core, design.train_points),
        "bins": [group(ids, design.test_points) for ids in design.bins],
    }


def _by_distance(distances: dict[str, float], count: int) -> list[tuple[str, ...]]:
    ids = sorted(distances, key=distances.__getitem__)
    if len(ids) < count:
        return []
    return [tuple(ids[index] for index in part) for part in np.array_split(np.arange(len(ids)), count)]


def _bin(ids: tuple[str, ...], distances: dict[str, float]) -> DistanceBin:
    return DistanceBin(problems=len(ids), distance=fmean(distances[id] for id in ids))


def answers(found: DistributionResult, stored: StoredRun) -> dict[ScorecardQuestion, ScorecardAnswer]:
    """Answers the test's question on the scorecard."""
    arm = judged_arm(stored, "core")
    if arm not in stored.arms:
        return {ROBUST: unscored(arm, "core set")}
    if arm not in found.trends:
        return {ROBUST: not_run("no_base", "A gain needs the base model's score, which this run does not have.")}
    control = found.algorithms[str(stored.arms[arm].entry.algorithm)]
    finding = distributional_robustness(
        arm, found.trends[arm], None if control.no_finding else control.slope_difference
    )
    return {ROBUST: answer(finding, stored.arms[arm])}


def distributional_robustness(arm: str, trend: GainByDistance, against_control: Contrast | None) -> Finding:
    nearest, farthest = trend.gain[0], trend.gain[-1]
    measured = f"{arm} gains {points(nearest)} in the nearest bin and {points(farthest)} in the farthest"
    if trend.no_finding:
        return Finding("inconclusive", "one_seed", f"{measured}. {trend.no_finding}")
    steeper = against_control is not None and against_control.sign < 0
    if steeper:
        control = "Its gain falls faster than that of the control trained on random problems."
    elif against_control:
        control = "It is not shown to fall faster than the random control, so far problems may just be harder to learn."
    else:
        control = "Without a random control to go by, far problems may just be harder to learn."
    if trend.inversion:
        text = f"{measured}. This is an inversion: far from the core, training made the model worse. {control}"
        return Finding("no", "inversion", text)
    if farthest.sign > 0 and trend.beyond_half.sign > 0 and not trend.losing_bins:
        return Finding("yes", "gain_lasts", f"{measured}: it keeps more than half of its gain.")
    if nearest.sign <= 0:
        text = f"{measured}. No gain is shown near the core, so there may be none to lose."
        return Finding("inconclusive", "no_gain", text)
    if trend.beyond_half.sign < 0:
        text = f"{measured}: it loses more than half of its gain. {control}"
        return Finding("no" if steeper else "inconclusive", "gain_fades", text)
    if trend.losing_bins:
        text = f"{measured}. It loses in bin {trend.losing_bins[0]}, with no trend over distance."
        return Finding("inconclusive", "losing_bin", text)
    text = f"{measured}: the intervals do not show whether it keeps half of its gain."
    return Finding("inconclusive", "wide_interval", text)
