"""Reads predictions that were made elsewhere: a plain table, a run's records, or an lm-evaluation-harness log."""

import glob
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import read_table
from grpo_jax.errors import InputError, require
from grpo_jax.runs import store
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.harness_logs import is_harness_row, read_harness_log
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.prediction_rows import PredictionFile, as_series, numbered
from grpo_jax.runs.prediction_tables import is_prediction_column, read_prediction_table
from grpo_jax.runs.records import ScoringSetup
from grpo_jax.runs.run_dir import RunDir

# In a path, this stands for the number of each checkpoint's step.
STEP = "STEP"


def read_predictions(path: Path, *, metric: str | None = None, filter: str | None = None) -> PredictionFile:
    """Reads one model's predictions at the last step that `path` holds, with any earlier steps."""
    if STEP not in str(path) or path.exists():
        return _read_file(path, metric, filter)
    steps = []
    for step, found in _checkpoint_files(path).items():
        file = _read_file(found, metric, filter)
        require(not file.earlier, f"{found} holds several steps, but {path} takes it for step {step} alone.")
        steps.append(replace(file, step=step))
    return as_series(steps)


def _checkpoint_files(pattern: Path) -> dict[int, Path]:
    parts = re.split(rf"({STEP}|\*)", str(pattern))
    wildcard = re.sub(r"\*+", "*", "".join("*" if part in (STEP, "*") else glob.escape(part) for part in parts))
    as_regex = {STEP: "(?<![0-9])([0-9]+)(?![0-9])", "*": ".*?"}
    regex = re.compile("".join(as_regex.get(part) or re.escape(part) for part in parts))
    files: dict[int, Path] = {}
    for path in sorted(Path(pattern.anchor).glob(wildcard.removeprefix(pattern.anchor))):
        if (found := regex.fullmatch(str(path))) and len(steps := set(map(int, found.groups()))) == 1:
            step = steps.pop()
            if files.setdefault(step, path) != path:
                raise InputError(
                    f"{pattern} finds both {files[step]} and {path} for step {step}. Give each seed its own."
                )
    require(files, f"{pattern} finds no file. {STEP} stands for a step's number, and * for any part of a name.")
    return files


def _read_file(path: Path, metric: str | None, filter: str | None) -> PredictionFile:
    table = read_table(path, is_prediction_column)
    rows = table.all_good()
    require(rows, f"{path} has no predictions.")
    if is_harness_row(rows[0][1]):
        return read_harness_log(path, rows, metric, filter)
    require(
        metric is None and filter is None,
        f"{path} is not an lm-evaluation-harness log, so predictions.metric and predictions.filter do not apply to it.",
    )
    if {"format_version", "set"} <= rows[0][1].keys() and "question" not in rows[0][1] and path.suffix == ".jsonl":
        return _from_records(path)
    return read_prediction_table(table)


def _from_records(path: Path) -> PredictionFile:
    """Reads a run's records. Those that still lie in their run bring its curve, its effort and its problems."""
    in_run = path.name == "predictions.jsonl" and ResultDir(path.parent).is_finished
    result = ResultDir(path.parent).read_result() if in_run else None
    by_step = defaultdict(list)
    for record in [*result.curve, *result.predictions] if result else store.read_records(path):
        by_step[record.step].append(record)
    problems = _problems_of_run(path, result.scoring) if result else []
    return as_series(
        PredictionFile(
            path=path,
            records=numbered(records),
            traits={"gold answer": {record.id: record.gold for record in records if record.gold}},
            described={problem.id: problem for problem in problems},
            answers={(record.id, record.gold) for record in records if record.gold},
            step=step,
            scoring=result.scoring if result else None,
            effort=result.effort if result else None,
        )
        for step, records in by_step.items()
    )


def _problems_of_run(path: Path, scoring: ScoringSetup) -> list[Problem]:
    for run in map(RunDir, path.resolve().parents[3:4]):
        if run.problems_path("test").is_file():
            problems = run.read_problems("test")
            return problems if problems_fingerprint(problems) == scoring.problems else []
    return []
