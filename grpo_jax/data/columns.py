"""Keeps a row's other columns for the user's functions, and turns them into JSON where a run stores or hashes them."""

import re
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import fields
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import NumberText, Row
from grpo_jax.errors import InputError

_FIELDS = ("id", "question", "answer", "choices", "solution", "level")
# An object's address changes with every launch, and a hash must not.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def other_columns(row: Row, problem: Problem) -> Row:
    """Returns the values that the problem's fields do not hold just as they were, such as 7 beside the answer "7"."""

    def is_held(name: str, value: Any) -> bool:
        return name in _FIELDS and type(value) is type(own := _field(problem, name)) and as_json(value) == own

    return {name: value for name, value in row.items() if not is_held(name, value)}


def whole_row(problem: Problem) -> Row:
    """Returns the problem's fields with its columns over them, as the user gave them. Hash its `as_json`."""
    return {name: _field(problem, name) for name in _FIELDS} | problem.columns


def dataset_columns(problems: Sequence[Problem], needed: Collection[str] = ()) -> dict[str, list[Any]]:
    """Returns the problems' columns beside the prompt, as TRL passes them to the user's functions.

    A field that no problem fills was no column, and would hide a parameter's default. It is left out unless `needed`.
    """
    rows = [whole_row(problem) for problem in problems]
    filled = {name for row in rows for name, value in row.items() if as_json(value) not in ("", None, [])} | {*needed}
    names = dict.fromkeys(
        name for row, one in zip(rows, problems, strict=True) for name in row if name in filled or name in one.columns
    )
    return {name: [row.get(name) for row in rows] for name in names if name not in ("prompt", "completion")}


def stored_row(problem: Problem) -> Row:
    """Returns the problem as a run stores it. Unlike `asdict`, it leaves nothing that JSON lacks."""
    return {one.name: getattr(problem, one.name) for one in fields(problem)} | {"columns": as_json(problem.columns)}


def as_json(value: Any) -> Any:
    """Converts a value to JSON's types. Tuples, sets and arrays become lists, and other objects their text."""
    try:
        return _converted(value)
    except RecursionError:
        raise InputError("a column is nested too deeply. Flatten it.") from None


def _converted(value: Any) -> Any:
    if isinstance(value, NumberText):
        try:
            return int(value) if value.lstrip("-").isdigit() else float(value)
        except ValueError:  # More digits than Python converts.
            return str(value)
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _converted(value.tolist())
    if value is None or isinstance(value, int | float):
        return value if value == value else None  # NaN is how pandas writes an empty cell.
    if isinstance(value, Mapping):
        return {str(key): _converted(part) for key, part in value.items()}
    if isinstance(value, list | tuple | Set):
        return [_converted(part) for part in (sorted(value, key=repr) if isinstance(value, Set) else value)]
    return _ADDRESS.sub("", str(value))


def _field(problem: Problem, name: str) -> Any:
    return list(problem.choices) if name == "choices" else getattr(problem, name)
