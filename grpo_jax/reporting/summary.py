"""Computes report.json from a run's records. The terminal, the page and the figures only show its values."""

from collections import Counter
from collections.abc import Collection
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np

from grpo_jax.reporting.text import algorithm_title, method_title, with_seeds
from grpo_jax.runs.records import FORMAT_VERSION, DisplayNames
from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stats.audit import audit_algorithm
from grpo_jax.stats.crossfit_audit import audit_crossfit
from grpo_jax.stats.intervals import accuracy, difference
from grpo_jax.stats.leakage import RepeatedProblem, find_repeats
from grpo_jax.stats.margin import MarginLimits
from grpo_jax.stats.power import compare_pairs
from grpo_jax.stats.verdict import WHOLESALE_LEAK, ReasonCode, Verdict

Report = dict[str, Any]


def summarise(stored: StoredRun, *, margins: MarginLimits, examples: int) -> Report:
    """The keys of report.json that every study has. `examples` is how many disagreements to keep."""
    train = stored.folder.read_problems("train")
    repeats = find_repeats(train, stored.test)
    leaked_ids = {repeat.test.id for repeat in repeats if repeat.kind != "stem"} if train else None
    audits = {
        algorithm: audit
        for algorithm in stored.algorithms
        if (audit := audit_algorithm(stored, algorithm, leaked_ids, margins))
    }
    base = stored.find(None, "base")
    run = stored.run
    verdicts = {algorithm: audit.verdict for algorithm, audit in audits.items()}
    cross_fitted = {}
    if found := audit_crossfit(stored, margins):
        verdicts |= found.verdicts
        cross_fitted = {
            "crossfit": {algorithm: asdict(gap) for algorithm, gap in found.gaps.items()},
            "crossfit_differences": [asdict(each) for each in found.differences],
        }
    caveats = _caveats(stored, verdicts.values())
    return {
        "format_version": FORMAT_VERSION,
        "study": run.study,
        "model": run.model,
        "benchmark": run.benchmark,
        "method_titles": {algorithm: method_title(run, algorithm) for algorithm in stored.algorithms},
        "problems": len(stored.test),
        "copies": len(stored.copies),
        "margin": margins.accuracy,
        "share_margin": margins.share,
        "verdict": {algorithm: asdict(verdict) for algorithm, verdict in verdicts.items()},
        "caveats": list(caveats),
        "caveat_codes": list(caveats.values()),
        **cross_fitted,
        "opg": {
            algorithm: {**asdict(audit.oracle), "long_oracle": audit.long_oracle and asdict(audit.long_oracle)}
            for algorithm, audit in audits.items()
        },
        "accuracy": {name: asdict(accuracy(arm.correct)) for name, arm in stored.arms.items()},
        "gain": {
            name: asdict(difference(arm.correct, base.correct))
            for name, arm in stored.arms.items()
            if base and arm is not base
        },
        "arms": {name: _describe_arm(arm, base) for name, arm in stored.arms.items()},
        "pairs": [asdict(pair) for pair in compare_pairs({name: arm.correct for name, arm in stored.arms.items()})],
        "leakage": None if leaked_ids is None else _describe_leakage(repeats, len(leaked_ids) / len(stored.test)),
        "disagreements": {algorithm: _disagreements(stored, algorithm, examples) for algorithm in stored.algorithms},
        "missing": stored.missing,
        "notes": list(run.notes),
        "command": list(run.command),
        "config": run.config,
    }


def has_key(report: Report, key: str) -> bool:
    """Whether the report has this key. One with a dot, such as `probes.name`, lies a level down."""
    group, _, name = key.rpartition(".")
    return name in (report.get(group, {}) if group else report)


def _caveats(stored: StoredRun, verdicts: Collection[Verdict]) -> dict[str, ReasonCode]:
    """The caveats of every verdict and of the run as a whole, each once, with their codes."""
    caveats = {
        text: code for verdict in verdicts for text, code in zip(verdict.caveats, verdict.caveat_codes, strict=True)
    }
    trained = {name: arm for name, arm in stored.arms.items() if arm.entry.algorithm}
    said = any("one_seed" in verdict.codes + verdict.caveat_codes for verdict in verdicts)
    if not said and any(len(arm.seeds) == 1 for arm in trained.values()):
        caveats["With one seed, the intervals leave out how much training varies from run to run."] = "one_seed"
    if idle := {name: list(arm.idle_seeds) for name, arm in trained.items() if arm.idle_seeds}:
        text = f"These never had a gradient, as no group's rewards varied, and support no finding: {with_seeds(idle)}."
        caveats[text] = "no_gradient"
    if stored.copies:
        rows = len(stored.test) + len(stored.copies)
        text = f"The {rows:,} test rows are {len(stored.test):,} problems. Copies count as samples of one."
        caveats[text] = "copies"
    return caveats


def _describe_arm(arm: ScoredArm, base: ScoredArm | None) -> dict[str, Any]:
    curve = {}
    if arm.efforts:
        curve = {**({0: base.correct} if base else {}), **arm.curve, arm.efforts[0].steps: arm.correct}
    effort = {
        name: None if None in amounts else fmean(amounts)
        for name in ("problems", "steps", "updates", "tokens", "seconds")
        if (amounts := [getattr(effort, name) for effort in arm.efforts])
    }
    return {
        "algorithm": arm.entry.algorithm,
        "role": arm.entry.role,
        "fraction": arm.entry.fraction,
        "level": arm.entry.level,
        "seeds": list(arm.seeds),
        "seed_accuracies": arm.correct.mean(axis=1).tolist(),
        "idle_seeds": list(arm.idle_seeds),
        "samples": arm.scoring.samples,
        "lenient": None if arm.lenient is None else asdict(accuracy(arm.lenient)),
        "cut_off": None if arm.cut_off is None else float(arm.cut_off.mean()),
        "timed_out": int(sum(sheet.flag("timed_out").sum() for sheet in arm.predictions)),
        "pass_at_k": {str(k): asdict(accuracy(scores)) for k, scores in arm.pass_at.items()},
        "effort": effort or None,
        "curve": [{"step": step, **asdict(accuracy(scores))} for step, scores in curve.items()],
    }


def _describe_leakage(repeats: list[RepeatedProblem], share: float) -> dict[str, Any]:
    counts = Counter(repeat.kind for repeat in repeats)
    return {
        "leaked": share >= WHOLESALE_LEAK,
        "share": share,
        **{kind: counts[kind] for kind in ("exact", "near", "stem")},
        "repeats": [
            {
                "kind": repeat.kind,
                "test_id": repeat.test.id,
                "train_id": repeat.train.id,
                "test_question": repeat.test.question,
                "train_question": repeat.train.question,
            }
            for repeat in repeats
        ],
    }


def _disagreements(stored: StoredRun, algorithm: str, examples: int) -> dict[str, Any] | None:
    """Finds the problems on which the standard arm differs most from the oracle, or else from the base model."""
    standard = stored.find(algorithm, "standard")
    other = stored.find(algorithm, "oracle") or stored.find(None, "base")
    if standard is None or other is None:
        return None
    lead = np.round(other.correct.mean(axis=0) - standard.correct.mean(axis=0), 9)
    widest_first = np.argsort(-np.abs(lead), kind="stable")[: min(examples, np.count_nonzero(lead))]
    return {
        "ahead": {standard.entry.name: int((lead < 0).sum()), other.entry.name: int((lead > 0).sum())},
        "examples": [
            {
                "id": stored.test[column].id,
                "question": stored.test[column].question,
                "choices": list(stored.test[column].choices),
                "gold": stored.test[column].answer,
                "responses": {
                    standard.entry.name: _response(standard, column, ahead=lead[column] < 0),
                    other.entry.name: _response(other, column, ahead=lead[column] > 0),
                },
            }
            for column in widest_first.tolist()
        ],
    }


def _response(arm: ScoredArm, column: int, *, ahead: bool) -> dict[str, Any]:
    """Picks the best response of the arm that is ahead on this problem, or the worst of the arm that is behind."""
    rows = np.flatnonzero(arm.groups == column)
    scores = np.array([sheet.flag("correct")[rows] for sheet in arm.predictions])
    place, row, sample = map(int, np.unravel_index(scores.argmax() if ahead else scores.argmin(), scores.shape))
    seed, record = arm.seeds[place], arm.predictions[place].record(rows[row], sample)
    share = float(arm.correct[:, column].mean())
    return {"seed": seed, "response": record.response, "correct": record.correct, "share_correct": share}


def named(report: Report, names: DisplayNames) -> Report:
    """Applies the user's display names to a report. Arms keep their keys, and a named one gains a `title`."""
    by_role = {"base": names.base, "standard": names.standard, "oracle": names.oracle}
    several = len({arm["algorithm"] for arm in report["arms"].values()} - {None}) > 1
    arms = dict(report["arms"])
    for key, arm in arms.items():
        if title := by_role.get(arm["role"]):
            share = f", {100 * arm['fraction']:g}%" if arm["fraction"] < 1 else ""
            algorithm = f" ({algorithm_title(report, arm['algorithm'])})" if several and arm["algorithm"] else ""
            arms[key] = arm | {"title": f"{title}{share}{algorithm}"}
    return report | {
        "model": names.model or report["model"],
        "benchmark": names.benchmark or report["benchmark"],
        "arms": arms,
    }
