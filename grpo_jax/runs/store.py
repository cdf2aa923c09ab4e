"""Reading and writing versioned JSON. Readers check what they read, so a damaged file never becomes a wrong score."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from grpo_jax.data.columns import stored_row
from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.runs.records import FORMAT_VERSION, Record
from grpo_jax.runtime.storage import write_json, write_jsonl

Stored = TypeVar("Stored")


def write_value(path: Path, value: Any) -> None:
    """Writes a dataclass or a dict as JSON, with the format's version."""
    write_json(path, _versioned(value))


def write_lines(path: Path, values: Iterable[Any]) -> None:
    write_jsonl(path, map(_versioned, values))


def read_value(kind: type[Stored], path: Path) -> Stored:
    with _opened(path) as file:
        return _parse(kind, file.read(), str(path))


def scan_lines(kind: type[Stored], path: Path) -> Iterator[tuple[int, int, Stored]]:
    """Yields each line's number, its offset in bytes, and its value."""
    offset, name = 0, str(path)
    with _opened(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield number, offset, _parse(kind, line, f"{name}, line {number}")
            offset += len(line)


def read_problem_file(path: Path) -> list[Problem]:
    return [problem for _, _, problem in scan_lines(Problem, path)]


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
    """Yields the records at offsets that `scan_lines` gave."""
    with _opened(path) as file:
        for offset in offsets:
            file.seek(offset)
            yield _parse(Record, file.readline(), str(path))


def validate(kind: type[Stored], value: Any, where: str, *keys: str) -> Stored:
    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{where}: {'.'.join(map(str, (*keys, *fault['loc'])))}: {fault['msg']}.") from error


def _versioned(value: Any) -> dict[str, Any]:
    row = stored_row(value) if isinstance(value, Problem) else value if isinstance(value, dict) else asdict(value)
    if isinstance(value, Record) and value.messages is None:
        del row["messages"]
    return {**row, "format_version": FORMAT_VERSION}


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or 'no such file'}.") from error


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
    return validate(kind, value, where)
