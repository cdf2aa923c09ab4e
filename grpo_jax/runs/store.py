"""The run folder's files. Readers check what they read, so a damaged file never becomes a wrong score."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from grpo_jax.data.columns import stored_row
from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.runs.records import (
    FORMAT_VERSION,
    ArmResult,
    Manifest,
    Record,
    ScoringSetup,
    StressTestDesigns,
    TrainingStats,
)
from grpo_jax.runtime.storage import fingerprint, remove_file, write_json, write_jsonl

Stored = TypeVar("Stored")


@dataclass(frozen=True, kw_only=True)
class _Summary:
    """The contents of result.json: enough to tell whether the files beside it are whole."""

    scoring: ScoringSetup
    effort: TrainingStats | None
    curve_steps: list[int]


def arm_folder(run_dir: Path, arm: str, seed: int) -> Path:
    return run_dir / "arms" / arm / f"seed{seed}"


def problems_fingerprint(problems: Iterable[Problem]) -> str:
    """Covers what a score depends on, so neither the order of the problems nor their solutions change it."""

    def later_fields(problem: Problem) -> list[str]:
        fields = (problem.messages if len(problem.messages) > 1 else None, sorted(problem.chat_template_kwargs.items()))
        return [json.dumps(field) for field in fields if field]

    rows = [(one.id, one.question, one.answer, one.choices, *later_fields(one)) for one in problems]
    return fingerprint(sorted(rows))


def write_run(run_dir: Path, run: Manifest, train: Sequence[Problem], test: Sequence[Problem]) -> None:
    for split, problems in (("train", train), ("test", test)):
        write_jsonl(problems_path(run_dir, split), map(_versioned, problems))
    write_value(run_dir / "run.json", run)


def read_run(run_dir: Path) -> Manifest:
    path = run_dir / "run.json"
    require(path.is_file(), f"{run_dir} is not a run folder: it has no run.json.")
    return read_value(Manifest, path)


def designs_path(run_dir: Path) -> Path:
    return run_dir / "designs.json"


def write_designs(run_dir: Path, designs: StressTestDesigns) -> None:
    stored = _versioned(designs)
    write_json(designs_path(run_dir), stored.pop("by_test") | stored)


def read_designs(run_dir: Path, kinds: Mapping[str, type]) -> StressTestDesigns:
    """`kinds` gives, by test, the dataclass of its design."""
    path = designs_path(run_dir)
    stored = read_value(dict, path) if path.exists() else {}

    def part(key: str, kind: Any) -> Any:
        return _validate(kind, stored[key], str(path), key) if stored.get(key) else None

    by_test = {test: part(test, kind) for test, kind in kinds.items()}
    return StressTestDesigns(by_test=by_test, not_run=part("not_run", dict[str, str]) or {})


def problems_path(run_dir: Path, split: str) -> Path:
    return run_dir / "problems" / f"{split}.jsonl"


def read_problems(run_dir: Path, split: str) -> list[Problem]:
    return read_problem_file(problems_path(run_dir, split))


def read_problem_file(path: Path) -> list[Problem]:
    return [problem for _, _, problem in scan_lines(Problem, path)]


def write_records(path: Path, records: Iterable[Record]) -> None:
    write_jsonl(path, map(_versioned, records))


def read_records(path: Path) -> list[Record]:
    records = []
    first_line: dict[tuple[str, int, str, int], int] = {}
    for line, _, record in scan_lines(Record, path):
        earlier = first_line.setdefault((record.set, record.step, record.id, record.sample), line)
        if earlier != line:
            raise InputError(f"{path}, line {line}: id {record.id!r}, sample {record.sample}, repeats line {earlier}.")
        records.append(record)
    return records


def records_at(path: Path, offsets: Iterable[int]) -> Iterator[Record]:
    """At offsets that `scan_lines` gave."""
    with _opened(path) as file:
        for offset in offsets:
            file.seek(offset)
            yield _parse(Record, file.readline(), str(path))


def write_result(folder: Path, result: ArmResult) -> None:
    write_records(folder / "predictions.jsonl", result.predictions)
    write_records(folder / "curve.jsonl", result.curve)
    steps = sorted({record.step for record in result.curve})
    summary = _Summary(scoring=result.scoring, effort=result.effort, curve_steps=steps)
    write_value(folder / "result.json", summary)


def write_value(path: Path, value: Any) -> None:
    """A dataclass, as JSON with the format's version."""
    write_json(path, _versioned(value))


def read_value(kind: type[Stored], path: Path) -> Stored:
    with _opened(path) as file:
        return _parse(kind, file.read(), str(path))


def is_finished(folder: Path) -> bool:
    return (folder / "result.json").is_file()


def mark_unfinished(folder: Path) -> None:
    remove_file(folder / "result.json")


def read_result(folder: Path) -> ArmResult:
    summary = _read_summary(folder)
    predictions = read_records(folder / "predictions.jsonl")
    _require_whole(predictions, summary.scoring, str(folder / "predictions.jsonl"))
    curve = read_records(folder / "curve.jsonl")
    for step in sorted({*summary.curve_steps, *(record.step for record in curve)}):
        at_step = [record for record in curve if record.step == step]
        _require_whole(at_step, summary.scoring, f"{folder / 'curve.jsonl'} at step {step}")
    return ArmResult(scoring=summary.scoring, effort=summary.effort, predictions=predictions, curve=curve)


def read_scoring(folder: Path) -> ScoringSetup:
    return _read_summary(folder).scoring


def read_effort(folder: Path) -> TrainingStats | None:
    return _read_summary(folder).effort


def read_curve_steps(folder: Path) -> list[int]:
    return _read_summary(folder).curve_steps


def _read_summary(folder: Path) -> _Summary:
    return read_value(_Summary, folder / "result.json")


def _require_whole(records: Sequence[Record], scoring: ScoringSetup, where: str) -> None:
    expected = scoring.problem_count * scoring.samples
    shape = f"{scoring.problem_count} problems × {scoring.samples} samples"
    require(len(records) >= expected, f"{where} is cut short: it has {len(records)} of {expected} records ({shape}).")
    ids = {record.id for record in records}
    require(
        len(records) == len({(record.id, record.sample) for record in records}) == expected
        and len(ids) == scoring.problem_count
        and all(0 <= record.sample < scoring.samples for record in records),
        f"{where} does not match result.json: it has {len(records)} records of {len(ids)} problems, not {shape}.",
    )


def _versioned(value: Any) -> dict[str, Any]:
    return {**(stored_row(value) if isinstance(value, Problem) else asdict(value)), "format_version": FORMAT_VERSION}


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or 'no such file'}.") from error


def scan_lines(kind: type[Stored], path: Path) -> Iterator[tuple[int, int, Stored]]:
    """Each line's number, its offset in bytes, and its value."""
    offset, name = 0, str(path)
    with _opened(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield number, offset, _parse(kind, line, f"{name}, line {number}")
            offset += len(line)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _parse(kind: type[Stored], text: bytes, where: str) -> Stored:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise InputError(f"{where} is cut short or is not JSON ({error}).") from error
    require(isinstance(value, dict), f"{where} is not a JSON object.")
    version = value.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{where} has format version {version!r}, and this grpo_jax reads up to {FORMAT_VERSION}. Upgrade grpo_jax."
        )
    return _validate(kind, value, where)


def _validate(kind: type[Stored], value: Any, where: str, *keys: str) -> Stored:
    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{where}: {'.'.join(map(str, (*keys, *fault['loc'])))}: {fault['msg']}.") from error
