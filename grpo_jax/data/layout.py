"""What the user says of how to read their rows, and how a column is found by its name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any, Literal

from grpo_jax.data.cells import structure
from grpo_jax.data.tables import Row
from grpo_jax.errors import InputError, require

Named = str | int | tuple[str | int, ...] | None
FirstIndex = Literal[0, 1, "text"] | None

_ABSENT = object()


@dataclass(frozen=True, kw_only=True)
class ColumnNames:
    """Each field's column, or several to join. None leaves a field to its usual names, and an empty list unread."""

    question: Named = None
    answer: Named = None
    choices: Named = None
    wrong_choices: Named = None
    solution: Named = None
    level: Named = None
    id: Named = None


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """The settings that say how to read one file."""

    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    first_index: FirstIndex = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        require(self.first_index in (0, 1, "text", None), f"first_index is 0, 1 or 'text', not {self.first_index!r}.")


def named_columns(columns: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    known = [one.name for one in fields(ColumnNames)]
    require(isinstance(columns, Mapping), 'columns is a dict from fields to columns, such as {"question": "stem"}.')
    named = {}
    for name, value in columns.items():
        require(name in known, f"columns has {name!r}, which is not one of the fields {', '.join(known)}.")
        if value is not None:
            parts = value if isinstance(value, list | tuple) else [value]
            named[name] = tuple(filter(None, map(str, parts)))
    return named


def snake_case(name: str) -> str:
    return "_".join(name.replace("-", " ").split()).rstrip(":")


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return snake_case(name.lower())


def look_up(row: Row, name: str) -> Any:
    """The value of a column, or of a path into one such as `answers.0.text`, in a row that has plain names."""
    found = _follow(row, name)
    return None if found is _ABSENT else found


def has_column(row: Row, name: str) -> bool:
    return _follow(row, name) is not _ABSENT


def top_column(name: str) -> str:
    return _steps(name)[0]


def _steps(name: str) -> list[str]:
    return re.sub(r"\[(_?\d+)\]", r".\1", plain_name(name)).split(".")


def _follow(row: Row, name: str) -> Any:
    if (plain := plain_name(name)) in row:
        return row[plain]
    value: Any = row
    for step in _steps(name):
        value = _step(value, step)
    return value


def _step(value: Any, step: str) -> Any:
    if isinstance(value, str):
        try:
            value = structure(value, "cell")
        except InputError:
            return _ABSENT
    if isinstance(value, dict):
        return next((part for key, part in value.items() if plain_name(str(key)) == step), _ABSENT)
    if not isinstance(value, list | tuple):
        return _ABSENT
    # A minus sign has become an underscore, as in any name.
    if re.fullmatch(r"_?\d{1,9}", step):
        place = int(step.replace("_", "-"))
        return value[place] if -len(value) <= place < len(value) else _ABSENT
    parts = [_step(part, step) if isinstance(part, dict) else _ABSENT for part in value]
    return _ABSENT if not parts or any(part is _ABSENT for part in parts) else parts
