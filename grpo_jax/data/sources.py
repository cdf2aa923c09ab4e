"""The numbered rows of whatever the user points at: a file, a saved data set, the hub, or rows in memory."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from grpo_jax.data import hub
from grpo_jax.data.hints import column_cure
from grpo_jax.data.layout import FileLayout, plain_name, top_column
from grpo_jax.data.problem import Problem
from grpo_jax.data.rows import NEEDS, STAND_IN_NAMES, names_answer, names_question
from grpo_jax.data.tables import BadRow, MissingHeader, Row, scan_table
from grpo_jax.errors import InputError, require

# A datasets.Dataset is an iterable of dicts.
Source = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Problem]
SourceRows = list[tuple[int, Row | Problem | BadRow]]


def source_rows(source: Source, name: str, layout: FileLayout, split: str | None) -> SourceRows:
    """Rows of a data set or in memory count from 0. `split` chooses among a data set's, where the source does not."""
    if not isinstance(source, str | os.PathLike):
        return _memory_rows(source, name)
    typed, path = os.fspath(source), Path(source).expanduser()
    if typed.startswith(hub.HUB_PREFIX):
        return list(enumerate(hub.addressed_rows(typed, split)))
    if os.path.isdir(path) and hub.is_saved_dataset(path):  # noqa: PTH112 (Path's raises for a name that is too long.)
        return list(enumerate(hub.saved_rows(path, split)))
    if re.fullmatch(r"[\w-]{1,99}/[\w-]{1,99}", typed) and not path.exists():
        raise InputError(f"{typed} is not there: check the path. For a data set on the hub, write hf:{typed}.")
    return list(_file_rows(path, layout))


def _file_rows(file: Path, layout: FileLayout) -> list[tuple[int, Row | BadRow]]:
    def has(field: str, cells: list[str], usual: Callable[[set[str]], bool]) -> bool:
        names = set(map(plain_name, cells))
        named = layout.columns.get(field, ())
        return usual(names) or any(plain_name(one) in names or top_column(one) in names for one in named)

    def has_question(cells: list[str]) -> bool:
        return has("question", cells, names_question)

    def has_both(cells: list[str]) -> bool:
        return has_question(cells) and has("answer", cells, lambda n: names_answer(n) or bool(n & set(STAND_IN_NAMES)))

    def is_wide(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > 1

    # A title such as "Questions" would pass for a header of one column, so a fuller one is looked for first.
    for is_header in (has_both, lambda cells: has_question(cells) and is_wide(cells)):
        with suppress(MissingHeader):
            return scan_table(file, is_header)
    try:
        return scan_table(file, has_question, needs=NEEDS)
    except MissingHeader as error:
        if "question" in layout.columns:  # Better to be told that the file lacks that column, and which it has.
            return scan_table(file, is_wide, needs=" and ".join(layout.columns["question"]))
        hint = "Or name its columns with data.columns.question=NAME and data.columns.answer=NAME."
        with suppress(InputError, StopIteration):
            first = next(row for _, row in scan_table(file, is_wide) if isinstance(row, dict))
            lacking = ["question", *["answer"] * (not names_answer(map(plain_name, first)))]
            hint = f"If it has one, it uses other names. {column_cure(lacking, first)}"
        raise InputError(f"{error} {hint}") from None


def _memory_rows(source: Iterable[Any], name: str) -> SourceRows:
    require(
        isinstance(source, Iterable) and not isinstance(source, Mapping) and not hasattr(source, "iloc"),
        f"{name} is a {type(source).__name__}. Give a path, a list of dicts or Problems, or one split of a dataset.",
    )
    rows = list(enumerate(source))
    for number, row in rows:
        require(isinstance(row, Mapping | Problem), f"{name}, row {number} is a {type(row).__name__}, not a dict.")
    return [(number, row if isinstance(row, Problem) else {str(key): row[key] for key in row}) for number, row in rows]
