"""The setting that would hint a refusal, with a guess at the column that it should name."""

import re
import shlex
from collections.abc import Collection, Iterator
from typing import Any

from grpo_jax.data.layout import plain_name, top_column
from grpo_jax.data.rows import CONTEXT_NAMES
from grpo_jax.data.tables import Row

DEEPEST = 3

_LIKELY = {
    "question": re.compile("quest|stem|prompt|problem|query|instruction|task|text|input"),
    "answer": re.compile("ans|gold|truth|target|result|label|output|key|correct|solution|reference|expected"),
    "choices": re.compile("choice|option|ending|candidate|alternative|text"),
}
_UNLIKELY = re.compile(r"(?:^|[._])(?:q?id|uid|level|source|subject|type|style)$")


def setting(field: str, column: str) -> str:
    """As it is typed in a shell."""
    is_plain = re.fullmatch(r"[\w.\[\],]+", column, re.ASCII)
    return f"data.columns.{field}={column}" if is_plain else shlex.quote(f"data.columns.{field}={column!r}")


def column_cure(fields: Collection[str], row: Row, taken: Collection[str] = ()) -> str:
    """`row` has plain names, and the columns in `taken` are already read as other fields."""
    left = {name: value for name, value in _leaves(row) if name not in taken}
    settings = []
    for field in fields:
        column = _guess(field, left)
        left.pop(column, None)
        if field == "question" and column != "NAME" and (facts := [name for name in CONTEXT_NAMES if name in left]):
            column = f"[{','.join([*facts, column])}]"
        settings.append(setting(field, column))
    if "question" in fields and (choices := unread_choices(left, ("choices", "options"))):
        settings.append(setting("choices", choices))
    return f"The columns are {column_list(row)}. Name the right one with a setting such as {' '.join(settings)}"


def column_list(row: Row) -> str:
    return f"{', '.join(name for name, _ in _leaves(row)):.400}"


def unread_choices(row: Row, taken: Collection[str] = ()) -> str | None:
    """A column that looks like a list of choices."""
    lists = (name for name, value in _leaves(row) if isinstance(value, list) and 2 <= len(value) <= 26)
    found = next((name for name in lists if _LIKELY["choices"].search(name) and top_column(name) not in taken), None)
    return found and re.sub(r"(?<=choices)\.text$", "", found)  # The whole object has the labels too.


def _guess(field: str, columns: dict[str, Any]) -> str:
    if field == "choices":
        return unread_choices(columns) or "NAME"
    candidates = {}
    for name, value in columns.items():
        if isinstance(value, list) and value and not (field == "question" and _is_chat(value)):
            if field == "answer" and _LIKELY[field].search(name) and not isinstance(value[0], dict):
                candidates[f"{name}.0"] = value[0]
        elif value not in (None, "", []):
            candidates[name] = value

    def promise(name: str) -> tuple[bool, bool, int]:
        length = len(str(candidates[name]))
        return not _UNLIKELY.search(name), bool(_LIKELY[field].search(name)), length if field == "question" else -length

    return max(candidates, key=promise, default="NAME")


def _is_chat(value: list[Any]) -> bool:
    return isinstance(value[0], dict) and "role" in value[0]


def _leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Every path that a setting could name, with its value."""
    is_table = isinstance(value, list) and value and all(isinstance(part, dict) for part in value)
    if is_table and not _is_chat(value) and "text" not in value[0]:
        value = {key: [part.get(key) for part in value] for key in value[0]}
    if isinstance(value, dict) and depth <= DEEPEST:
        for key, part in value.items():
            yield from _leaves(part, f"{path}.{plain_name(str(key))}".lstrip("."), depth + 1)
    else:
        yield path, value
