"""Everything that a run shows about one algorithm's OPG."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from grpo_jax.runs.records import EXTERNAL, OPG_ROLES
from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stats.intervals import Scores, difference
from grpo_jax.stats.opg import UNDEFINED, Gap, relative_gap
from grpo_jax.stats.plateau import Plateau, judge_plateau
from grpo_jax.stats.power import components, detectable_gap
from grpo_jax.stats.verdict import Evidence, Verdict, decide

PLANNED_SEEDS = (3, 5, 10)


@dataclass(frozen=True, kw_only=True)
class Need:
    gap: float
    seeds: int
    problems: int | None


@dataclass(frozen=True, kw_only=True)
class Comparison(Gap):
    """One oracle against the standard arm. `without_repeats` is None where the train split is unknown."""

    standard: str
    oracle: str
    without_repeats: Gap | None
    plateau: Plateau
    detectable_gap: float | None
    needs: list[Need]


@dataclass(frozen=True, kw_only=True)
class Audit:
    oracle: Comparison
    long_oracle: Comparison | None
    verdict: Verdict


def audit_algorithm(stored: StoredRun, algorithm: str, leaked_ids: set[str] | None, margin: float) -> Audit | None:
    """None until the standard arm and the oracle have each finished a seed."""
    standard, oracle = stored.find(algorithm, "standard"), stored.find(algorithm, "oracle")
    if standard is None or oracle is None:
        return None
    comparison, verdict = _judge(stored, standard, oracle, leaked_ids, margin)
    long_comparison = None
    if long_oracle := stored.find(algorithm, "long-oracle"):
        long_comparison, long_verdict = _judge(stored, standard, long_oracle, leaked_ids, margin)
        # The long oracle is the better bound, but a gap that the ordinary one has shown stands.
        if verdict.label != "gap":
            verdict = long_verdict
    compared = (entry for entry in stored.run.arms if entry.algorithm == algorithm and entry.role in OPG_ROLES)
    if any(entry.name in stored.missing for entry in compared):
        verdict = replace(verdict, caveats=[*verdict.caveats, "The run is unfinished, so this may change."])
    return Audit(oracle=comparison, long_oracle=long_comparison, verdict=verdict)


def _judge(
    stored: StoredRun, standard: ScoredArm, oracle: ScoredArm, leaked_ids: set[str] | None, margin: float
) -> tuple[Comparison, Verdict]:
    gap = relative_gap(standard.correct, oracle.correct)
    unseen = np.array([problem.id not in (leaked_ids or ()) for problem in stored.test])
    unseen_gap = relative_gap(standard.correct[:, unseen], oracle.correct[:, unseen]) if unseen.any() else UNDEFINED
    prompts_per_step = stored.run.config.get("train", {}).get("prompts_per_step")
    plateau = judge_plateau(
        oracle.curve, oracle.correct, oracle.efforts, margin=margin, prompts_per_step=prompts_per_step
    )
    measurable = gap.value is not None and len(stored.test) > 1
    comparison = Comparison(
        **asdict(gap),
        standard=standard.entry.name,
        oracle=oracle.entry.name,
        without_repeats=None if leaked_ids is None else unseen_gap,
        plateau=plateau,
        detectable_gap=detectable_gap(standard.correct, oracle.correct) if measurable else None,
        needs=_needs(standard.correct, oracle.correct, sorted({0.01, 0.05, 0.1, margin})) if measurable else [],
    )
    base = stored.find(None, "base")
    evidence = Evidence(
        gap=unseen_gap,
        plateau=plateau,
        standard_gain=difference(standard.correct, base.correct) if base else None,
        oracle_gain=difference(oracle.correct, base.correct) if base else None,
        fewest_seeds=min(len(standard.seeds), len(oracle.seeds)),
        leaked_share=None if leaked_ids is None else len(leaked_ids) / len(stored.test),
        oracle_name=oracle.entry.role.replace("-", " "),
        trained_elsewhere=oracle.entry.algorithm == EXTERNAL,
    )
    return comparison, decide(evidence, margin)


def _needs(standard: Scores, oracle: Scores, gaps: Sequence[float]) -> list[Need]:
    parts = components(standard, oracle)
    seeds_run = min(len(standard), len(oracle))
    # One seed says nothing of what more seeds would bring.
    seed_counts = sorted({seeds_run, *PLANNED_SEEDS}) if seeds_run > 1 else [1]
    return [
        Need(gap=gap, seeds=seeds, problems=parts.problems_needed(gap, seeds)) for gap in gaps for seeds in seed_counts
    ]
