"""Measures and judges one algorithm's OPG from a stored run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from grpo_jax.runs.records import EXTERNAL, OPG_ROLES
from grpo_jax.stats.advice import next_steps_for
from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stats.evidence import ArmScores, VerdictEvidence
from grpo_jax.stats.margin import MarginLimits
from grpo_jax.stats.opg import UNDEFINED, Gap
from grpo_jax.stats.plateau import LearningCurve, Plateau
from grpo_jax.stats.power import detectable_gap
from grpo_jax.stats.verdict import Verdict, decide


@dataclass(frozen=True, kw_only=True)
class OracleGap(Gap):
    """The OPG of one oracle over the standard arm. `without_repeats` is None where the train split is unknown."""

    standard: str
    oracle: str
    share: Gap
    without_repeats: Gap | None
    plateau: Plateau
    detectable_gap: float | None


@dataclass(frozen=True, kw_only=True)
class OpgAnalysis:
    oracle: OracleGap
    long_oracle: OracleGap | None
    verdict: Verdict


def audit_algorithm(
    stored: StoredRun, algorithm: str, leaked_ids: set[str] | None, margins: MarginLimits
) -> OpgAnalysis | None:
    """Gives an algorithm's OPG and verdict, or None until its standard arm and oracle have each finished a seed."""
    standard, oracle = stored.find(algorithm, "standard"), stored.find(algorithm, "oracle")
    if standard is None or oracle is None:
        return None
    comparison, verdict = _judge(stored, standard, oracle, leaked_ids, margins)
    long_comparison = None
    if long_oracle := stored.find(algorithm, "long-oracle"):
        long_comparison, long_verdict = _judge(stored, standard, long_oracle, leaked_ids, margins)
        # The long oracle is the better bound, but a gap that the ordinary one has shown stands.
        if verdict.label != "gap":
            verdict = long_verdict
    compared = [entry.name for entry in stored.run.arms if entry.algorithm == algorithm and entry.role in OPG_ROLES]
    return OpgAnalysis(
        oracle=comparison, long_oracle=long_comparison, verdict=note_unfinished(verdict, stored, compared)
    )


def note_unfinished(verdict: Verdict, stored: StoredRun, compared: Sequence[str]) -> Verdict:
    """Adds a caveat if any of the `compared` arms has seeds that are still to finish."""
    if stored.missing.keys().isdisjoint(compared):
        return verdict
    caveats = [*verdict.caveats, "The run is unfinished, so this may change."]
    return replace(verdict, caveats=caveats, caveat_codes=[*verdict.caveat_codes, "unfinished"])


def arm_scores(stored: StoredRun, arm: ScoredArm, name: str) -> ArmScores:
    """Takes from a stored arm what a verdict reads of it."""
    return ArmScores(
        name=name,
        correct=arm.correct,
        lenient=arm.lenient,
        cut_off=None if arm.cut_off is None else float(arm.cut_off.mean()),
        learning_curve=LearningCurve.of(
            arm.curve, arm.efforts, stored.run.config.get("train", {}).get("prompts_per_step")
        ),
        idle=bool(arm.idle_seeds),
    )


def collect_evidence(
    stored: StoredRun, standard: ArmScores, oracle: ArmScores, margins: MarginLimits
) -> VerdictEvidence:
    """Collects the evidence for a verdict: the two arms and the base model."""
    base = stored.find(None, "base")
    return VerdictEvidence(
        standard=standard, oracle=oracle, base=arm_scores(stored, base, "base model") if base else None, margins=margins
    )


def trained_share(arm: ScoredArm, learning_curve: LearningCurve, problems: int) -> float | None:
    """The share of its `problems` that an arm trained on. Some may be left out, or training end within an epoch."""
    kept = [effort.problems / problems for effort in arm.efforts if effort.problems]
    if not kept:
        return None
    passes = (
        learning_curve.steps / learning_curve.steps_a_pass
        if learning_curve.steps and learning_curve.steps_a_pass
        else 1.0
    )
    return min(1.0, min(kept) * min(1.0, passes))


def _judge(
    stored: StoredRun, standard: ScoredArm, oracle: ScoredArm, leaked_ids: set[str] | None, margins: MarginLimits
) -> tuple[OracleGap, Verdict]:
    algorithm = str(oracle.entry.algorithm)
    compared = (
        arm_scores(stored, standard, "standard arm"),
        arm_scores(stored, oracle, oracle.entry.role.replace("-", " ")),
    )
    # An oracle here trains on every row. Of one from elsewhere, the user gives the number of problems.
    share = trained_share(
        oracle, compared[1].learning_curve, len(stored.test) + len(stored.copies) * (algorithm != EXTERNAL)
    )
    whole = judged = replace(collect_evidence(stored, *compared, margins), trained_share=share)
    without_repeats = None
    if leaked_ids is not None:
        judged = whole.without(np.array([problem.id in leaked_ids for problem in stored.test]))
        without_repeats = UNDEFINED if judged.leaked_share == 1 else judged.gap
    measurable = whole.gap.value is not None and len(stored.test) > 1
    comparison = OracleGap(
        **asdict(whole.gap),
        standard=standard.entry.name,
        oracle=oracle.entry.name,
        share=whole.share,
        without_repeats=without_repeats,
        plateau=judged.plateau,
        detectable_gap=detectable_gap(standard.correct, oracle.correct) if measurable else None,
    )
    return comparison, decide(judged, next_steps_for(stored, oracle.entry, judged.fewest_seeds))
