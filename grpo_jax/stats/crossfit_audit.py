"""Measures and judges the cross-fitted gaps of a stored run."""

from dataclasses import asdict, dataclass, replace
from itertools import combinations

import numpy as np

from grpo_jax.errors import require
from grpo_jax.runs.records import HALVES, half_name
from grpo_jax.stats import crossfit
from grpo_jax.stats.advice import next_steps_for
from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stats.audit import arm_scores, collect_evidence, note_unfinished, trained_share
from grpo_jax.stats.crossfit import CrossFitScores, InHalfA
from grpo_jax.stats.evidence import ArmScores, Columns, VerdictEvidence
from grpo_jax.stats.intervals import Estimate, Scores, accuracy
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.stats.margin import MarginLimits
from grpo_jax.stats.opg import Gap
from grpo_jax.stats.plateau import Plateau
from grpo_jax.stats.verdict import Verdict, decide


@dataclass(frozen=True, kw_only=True)
class GapAtStep(Gap):
    """The gap at one training step. `passes` counts epochs, and is None where the prompts a step are not known."""

    step: int
    passes: float | None


@dataclass(frozen=True, kw_only=True)
class CrossFitGap(Gap):
    """One algorithm's cross-fitted gap. `repeats` problems were left out, as they repeat one in the other half."""

    splits: int
    seen: Estimate
    unseen: Estimate
    share: Gap
    by_split: list[float | None]
    curve: list[GapAtStep]
    plateau: Plateau
    repeats: int


@dataclass(frozen=True, kw_only=True)
class GapDifference(Gap):
    """The gap of `first` less that of `second`."""

    first: str
    second: str


@dataclass(frozen=True, kw_only=True)
class CrossFitAnalysis:
    gaps: dict[str, CrossFitGap]
    verdicts: dict[str, Verdict]
    differences: list[GapDifference]


def audit_crossfit(stored: StoredRun, margins: MarginLimits) -> CrossFitAnalysis | None:
    """Measures and judges each algorithm's cross-fitted gap. None if no arm of the run trains on a half."""
    halves = {half_name(algorithm, half) for algorithm in stored.algorithms for half in HALVES}
    if halves.isdisjoint(entry.name for entry in stored.run.arms):
        return None
    whole = {name: evidence for name in stored.algorithms if (evidence := crossfit_evidence(stored, name, margins))}
    leaked = _repeated_across_halves(stored)
    judged = {name: evidence.without(leaked) for name, evidence in whole.items()}
    verdicts = {name: _verdict(stored, name, evidence) for name, evidence in judged.items()}
    return CrossFitAnalysis(
        gaps={name: _describe(evidence, int(leaked.sum())) for name, evidence in judged.items()},
        verdicts=verdicts,
        differences=[
            GapDifference(first=a, second=b, **asdict(crossfit.gap_difference(_fit(judged[a]), _fit(judged[b]))))
            for a, b in combinations(judged, 2)
        ],
    )


def crossfit_evidence(stored: StoredRun, algorithm: str, margins: MarginLimits) -> VerdictEvidence | None:
    """Collects the evidence for a verdict from the splits whose two models have both finished, if there are any."""
    a, b = (stored.arms.get(half_name(algorithm, half)) for half in HALVES)
    if a is None or b is None or not (seeds := [seed for seed in a.seeds if seed in b.seeds]):
        return None
    in_a = _in_half_a(stored, seeds)

    def sides(of_a: Scores, of_b: Scores, seen: bool) -> Scores:
        rows = [scores[[arm.seeds.index(seed) for seed in seeds]] for arm, scores in ((a, of_a), (b, of_b))]
        return np.where(in_a == seen, *rows)

    def side(name: str, a: ScoredArm, b: ScoredArm, *, seen: bool) -> ArmScores:
        learning_curve = arm_scores(stored, a, name).learning_curve
        curve = {step: sides(a.curve[step], b.curve[step], seen) for step in a.curve if step in b.curve}
        return ArmScores(
            name=name,
            correct=sides(a.correct, b.correct, seen),
            lenient=None if a.lenient is None or b.lenient is None else sides(a.lenient, b.lenient, seen),
            cut_off=None if a.cut_off is None or b.cut_off is None else float(sides(a.cut_off, b.cut_off, seen).mean()),
            learning_curve=replace(learning_curve, curve=curve),
            idle=bool({*a.idle_seeds, *b.idle_seeds} & set(seeds)),
        )

    unseen, seen = side("unseen half", a, b, seen=False), side("seen half", a, b, seen=True)
    share = trained_share(a, seen.learning_curve, int(in_a[0].sum()) or 1)
    return replace(collect_evidence(stored, unseen, seen, margins), in_a=in_a, trained_share=share)


def _verdict(stored: StoredRun, algorithm: str, evidence: VerdictEvidence) -> Verdict:
    halves = [half_name(algorithm, half) for half in HALVES]
    advice = next_steps_for(stored, stored.arms[halves[0]].entry, evidence.fewest_seeds)
    return note_unfinished(decide(evidence, advice), stored, halves)


def _in_half_a(stored: StoredRun, seeds: list[int]) -> InHalfA:
    halves, ids = stored.folder.read_halves(), [problem.id for problem in stored.test]
    for seed in seeds:
        require(
            seed in halves and set(halves[seed]) <= {*ids, *stored.copies},
            f"{stored.folder.halves_path} does not say how seed {seed} divided these problems.",
        )
    return np.array([np.isin(ids, halves[seed]) for seed in seeds])


def _repeated_across_halves(stored: StoredRun) -> Columns:
    """Marks the problems that repeat one in the other half, since both models have seen those."""
    leaked: set[str] = set()
    halves = stored.folder.read_halves()
    for in_a in _in_half_a(stored, list(halves)):
        a, b = (
            [one for one, inside in zip(stored.test, in_a, strict=True) if inside == side] for side in (True, False)
        )
        repeats = [repeat for repeat in find_repeats(a, b) if repeat.kind != "stem"]
        leaked.update(problem.id for repeat in repeats for problem in (repeat.train, repeat.test))
    return np.array([problem.id in leaked for problem in stored.test])


def _fit(evidence: VerdictEvidence) -> CrossFitScores:
    assert evidence.in_a is not None
    return CrossFitScores(seen=evidence.oracle.correct, unseen=evidence.standard.correct, in_a=evidence.in_a)


def _describe(evidence: VerdictEvidence, repeats: int) -> CrossFitGap:
    fit, learning_curve = _fit(evidence), evidence.oracle.learning_curve
    gaps = {
        step: evidence.gap_between(evidence.standard.learning_curve.curve[step], seen)
        for step, seen in learning_curve.curve.items()
    }
    if learning_curve.steps:
        gaps[learning_curve.steps] = evidence.gap
    splits = [
        CrossFitScores(seen=fit.seen[[k]], unseen=fit.unseen[[k]], in_a=fit.in_a[[k]]) for k in range(len(fit.seen))
    ]
    return CrossFitGap(
        **asdict(evidence.gap),
        splits=len(splits),
        seen=accuracy(fit.seen),
        unseen=accuracy(fit.unseen),
        share=evidence.share,
        by_split=[crossfit.gap(split).value for split in splits],
        curve=[
            GapAtStep(
                step=step, passes=learning_curve.steps_a_pass and step / learning_curve.steps_a_pass, **asdict(gap)
            )
            for step, gap in gaps.items()
        ],
        plateau=evidence.plateau,
        repeats=repeats,
    )
