"""The columns that a Problem keeps for the user's functions, as values that a run can store."""

import datetime
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import NumberText, Row
from grpo_jax.errors import InputError

FIELDS = ("id", "question", "answer", "choices", "solution", "level")


def other_columns(row: Row, problem: Problem) -> Row:
    """All that the problem's own fields do not hold just as it was: an answer of 7 is kept beside the text "7"."""
    return {
        name: kept
        for name, value in row.items()
        for kept in [storable(value, name, from_file=True)]
        if name not in FIELDS or kept != _as_column(getattr(problem, name))
    }


def whole_row(problem: Problem) -> Row:
    """The problem's fields, and over them its columns."""
    return {name: _as_column(getattr(problem, name)) for name in FIELDS} | problem.columns


def storable(value: Any, column: str, *, from_file: bool) -> Any:
    """In JSON's types. What has none becomes text in a file, where nothing may read it, and is refused in memory."""
    try:
        return _json_value(value, column, from_file)
    except RecursionError:
        raise InputError(f"the column {column} is nested too deeply. Flatten it.") from None


def _json_value(value: Any, column: str, from_file: bool) -> Any:
    if isinstance(value, NumberText):
        try:
            return int(value) if value.lstrip("-").isdigit() else float(value)
        except ValueError:  # More digits than Python converts.
            return str(value)
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):
        return _json_value(value.tolist(), column, from_file)
    if value is None or isinstance(value, int | float):
        return value if value == value else None  # NaN is how pandas writes an empty cell.
    if isinstance(value, Mapping):
        return {str(key): _json_value(part, column, from_file) for key, part in value.items()}
    if isinstance(value, list | tuple | Set):
        parts = sorted(value, key=repr) if isinstance(value, Set) else value
        return [_json_value(part, column, from_file) for part in parts]
    if from_file or isinstance(value, datetime.date | datetime.time | datetime.timedelta | Decimal):
        return str(value)
    raise InputError(
        f"the column {column} holds a {type(value).__name__}, which a run cannot store. "
        "Remove it, or turn it into numbers, text, lists or dicts."
    )


def _as_column(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
