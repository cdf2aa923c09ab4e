"""Reads the user's own problems from a file, a data set or rows in memory, and names every bad row."""

import json
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from grpo_jax.data import bad_rows, hub, unread
from grpo_jax.data.cells import plain_name
from grpo_jax.data.column_map import (
    QUESTION_NAMES,
    ColumnFinder,
    ColumnMap,
    Columns,
    answer_columns,
    is_column_name,
    problem_columns,
)
from grpo_jax.data.columns import as_json, other_columns
from grpo_jax.data.gold_answers import doubtful_commas, with_decimal_point
from grpo_jax.data.options import FirstIndex, keys_are_texts, possible_index
from grpo_jax.data.problem import Numbered, Problem
from grpo_jax.data.prompts import as_messages, chat_text, checked_chat
from grpo_jax.data.rows import ParsedRow, RowReader
from grpo_jax.data.tables import BadRow, Row, read_table
from grpo_jax.errors import InputError, require
from grpo_jax.runtime.importing import import_function

# A datasets.Dataset is an iterable of dicts.
Source = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Problem]
RowFunction = Callable[[Row], Mapping[str, Any] | None]
_Named = str | int | tuple[str | int, ...] | None

_NO_PROMPT = "(The environment writes the prompt.)"
_PROBLEM = TypeAdapter(Problem)
_OWN_GRADER = "If the task has none, bring a grader of your own: grader= in Python, or grading.function=module:name."
_HOW_TO_NAME = (
    "Say which is which with data.columns.FIELD=NAME or data.columns.FIELD=[NAME,NAME], where FIELD is question, "
    "answer, choices or id, and [] is none. For any other layout, give data.row_function=module:function."
)


@dataclass(frozen=True, kw_only=True)
class ColumnNames:
    """Each field's column, or several to join. None leaves a field to its usual names, and an empty list unread."""

    question: _Named = None
    answer: _Named = None
    choices: _Named = None
    wrong_choices: _Named = None
    solution: _Named = None
    level: _Named = None
    id: _Named = None

    def given(self) -> dict[str, Columns]:
        listed = {name: [one] if isinstance(one, str | int) else one for name, one in vars(self).items()}
        return {name: tuple(filter(None, map(str, each))) for name, each in listed.items() if each is not None}


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """The user's settings for reading one file. `load_problems` describes them.

    Rows that are `for_environment` need no prompt, and may differ in their other columns alone.
    """

    columns: ColumnNames = field(default_factory=ColumnNames)
    row_function: RowFunction | str | None = None
    first_index: FirstIndex = None
    decimal_comma: bool | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    for_environment: bool = False


@dataclass(frozen=True, kw_only=True)
class ColumnReport:
    """How a file was read: the columns that became each field, those that became none, and each bad row's fault.

    Bad rows end in the `refusal`, or else in the notes that say that they were `skipped`.
    """

    used: dict[str, list[str]]
    unread: list[str]
    faults: dict[int, str]
    refusal: str
    skipped: list[str]


@dataclass(frozen=True, kw_only=True)
class LoadedProblems:
    """A file's problems. `whole_prompts` says that it has prompts or chats, and `notes` tell what was left out."""

    rows: Numbered
    whole_prompts: bool
    reading: ColumnReport
    notes: list[str]


def load_problems(
    path: str | Path,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    row_function: RowFunction | str | None = None,
    first_index: FirstIndex = None,
    decimal_comma: bool | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> list[Problem]:
    """Reads the problems of a CSV, TSV, Excel, JSON, JSONL or parquet file, a `save_to_disk` folder or a hub address.

    Args:
        path: The file, the folder or the address. Without an id column, problems are numbered from 1.
        columns: Which column holds a field, such as `{"question": ["table", "question"]}`.
        row_function: Takes a row as a dict, and returns a dict of its fields, or None to leave the row out.
        first_index: How a number names a choice: counted from 0, counted from 1, or as its "text".
        decimal_comma: Whether an answer such as 2,5 is a decimal.
        encoding: That of a text file that is not Unicode, such as "cp1252".
        skip_bad_rows: Leave out rows that cannot be read, with a warning, and do not refuse the file.
    """
    known = [one.name for one in fields(ColumnNames)]
    require(isinstance(columns or {}, Mapping), 'columns is a dict from fields to columns, like {"question": "stem"}.')
    named: dict[str, Any] = dict(columns or {})
    for name in named:
        require(name in known, f"columns has {name!r}, which is not one of the fields {', '.join(known)}.")
    require(first_index in (0, 1, "text", None), f"first_index is 0, 1 or 'text', not {first_index!r}.")
    layout = FileLayout(
        columns=ColumnNames(**named),
        row_function=row_function,
        first_index=first_index,
        decimal_comma=decimal_comma,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )
    try:
        loaded = read_problems(path, name=str(path), needs_answers=None, layout=layout)
    except InputError as error:
        if not re.search(r" data\.[\w.]+=", str(error)):
            raise
        raise InputError(f"{error} (In load_problems, data's settings are arguments, and columns is a dict.)") from None
    if loaded.notes:
        warnings.warn("\n".join(loaded.notes), stacklevel=2)
    return [problem for _, problem in loaded.rows]


def read_problems(
    source: Source,
    *,
    name: str,
    needs_answers: bool | None,
    layout: FileLayout | None = None,
    split: str | None = None,
    ungradable: Callable[[Numbered], list[int]] | None = None,
) -> LoadedProblems:
    """Reads a source's problems. With `needs_answers` None, answers are needed if there is a column for them.

    `ungradable` returns the numbers of the rows whose answers cannot be graded, which are then bad rows.
    """
    return _FileReader(source, name, layout or FileLayout(), split).read(needs_answers, ungradable)


class _FileReader:
    """Takes one source from its rows to its problems, and gathers the faults of its rows on the way."""

    def __init__(self, source: Source, name: str, layout: FileLayout, split: str | None) -> None:
        self._name, self._layout, self._split, self._named = name, layout, split, layout.columns.given()
        self._from_file, self._separator = isinstance(source, str | os.PathLike), ""
        function = layout.row_function
        self._function = import_function(function, "data.row_function") if isinstance(function, str) else function
        self._faults: dict[int, str] = {}
        # By a row's number: the cells that its fields are read from, and the values that the user's functions get.
        self._cells: dict[int, Row] = {}
        self._values: dict[int, Row] = {}
        self._parsed: dict[int, ParsedRow] = {}
        rows = self._file_rows(os.fspath(source)) if isinstance(source, str | os.PathLike) else _given(source, name)
        self._positions = {number: position for position, (number, _) in enumerate(rows, start=1)}
        for number, row in rows:
            try:
                self._take(number, row)
            except InputError as error:
                self._faults[number] = str(error)
        require(self._cells or self._parsed or self._faults, f"{name} holds no problems.")
        self._finder = ColumnFinder(list(self._cells.values()))
        if layout.for_environment and not self._named.get("question"):
            column = next((found[0] for found in map(self._finder.spelt, QUESTION_NAMES) if found), "prompt")
            self._cells = {number: _with_prompt(row, column) for number, row in self._cells.items()}
            self._finder = ColumnFinder(list(self._cells.values()))

    def read(self, needs_answers: bool | None, ungradable: Callable[[Numbered], list[int]] | None) -> LoadedProblems:
        try:
            if needs_answers is None:
                has_answers = self._named["answer"] if "answer" in self._named else answer_columns(self._finder)
                needs_answers = bool(has_answers)
            columns = self._parse(needs_answers) if self._cells else ColumnMap({})
        except InputError as error:
            raise self._layout_error(error) from None
        problems = self._with_own_ids(self._with_decimals(self._lettered(needs_answers), needs_answers))
        if needs_answers:
            self._faults |= {n: f"the answer is missing. {_OWN_GRADER}" for n, one in problems if not one.answer}
            problems = [(number, problem) for number, problem in problems if number not in self._faults]
            self._faults |= dict.fromkeys(ungradable(problems) if ungradable else (), bad_rows.UNGRADABLE)
        rows = [(number, problem) for number, problem in problems if number not in self._faults]
        reading = self._report(columns, any_good=bool(rows))
        if needs_answers:
            self._require_nothing_lost(rows, columns, reading.unread)
        asked = map(plain_name, self._named.get("question", self._finder.present))
        rows = [(number, self._with_columns(number, problem, columns)) for number, problem in rows]
        return LoadedProblems(
            rows=_for_environment(rows) if self._layout.for_environment else rows,
            whole_prompts="prompt" in asked or any(problem.messages for _, problem in rows),
            reading=reading,
            notes=[*reading.skipped, *(self._unreadable_notes() if needs_answers else ())],
        )

    def _file_rows(self, typed: str) -> Sequence[tuple[int, Row | BadRow]]:
        path = Path(typed).expanduser()
        if typed.startswith(hub.HUB_PREFIX):
            return list(enumerate(hub.addressed_rows(typed, self._split)))
        if os.path.isdir(path) and hub.is_saved_dataset(path):  # noqa: PTH112 (Path's raises for too long a name.)
            return list(enumerate(hub.saved_rows(path, self._split)))
        if re.fullmatch(r"[\w-]{1,99}/[\w-]{1,99}", typed) and not path.exists():
            raise InputError(f"{typed} is not there: check the path. For a data set on the hub, write hf:{typed}.")
        named = {_top(column) for columns in self._named.values() for column in columns}
        table = read_table(path, lambda one: is_column_name(one) or _top(one) in named, encoding=self._layout.encoding)
        self._separator = table.separator
        return table.rows

    def _take(self, number: int, row: Row | Problem | BadRow) -> None:
        if isinstance(row, BadRow):
            raise row
        values = vars(row) if isinstance(row, Problem) else as_json(row) if self._from_file else row
        # A Problem, and a row that a run stored, have their fields already.
        if isinstance(row, Problem) or ("format_version" in row and isinstance(row.get("columns"), dict)):
            self._parsed[number] = ParsedRow(_checked(values))
        elif self._function is None:
            self._values[number], self._cells[number] = values, row if self._from_file else as_json(row)
        elif (result := _called(self._function, values)) is not None:
            self._values[number], self._cells[number] = result, as_json(result)

    def _parse(self, needs_answers: bool) -> ColumnMap:
        as_written = not (self._from_file and needs_answers)
        columns = problem_columns(self._finder, self._named, needs_answers=needs_answers, prefers_prompt=as_written)
        require(columns["answer"] or not needs_answers, f"the answer is missing from the columns. {_OWN_GRADER}")
        reader = RowReader(columns=columns, needs_answers=needs_answers, as_written=as_written)
        for number, row in self._cells.items():
            try:
                self._parsed[number] = reader.read(row, str(self._positions[number]))
            except InputError as error:
                self._faults[number] = str(error)
        return columns

    def _layout_error(self, error: InputError) -> InputError:
        """Adds the file's columns and the way to name them. It proposes none, as a wrong one would load unnoticed."""
        return InputError(f"{self._name}: {error}\n{self._finder.listing()}\n{_HOW_TO_NAME}")

    def _lettered(self, needs_answers: bool) -> Numbered:
        """Turns keys into letters. A key such as 2 is a choice's text or its place, and the same in every row."""
        keys = [(number, key, row.choices) for number, row in self._parsed.items() for key in row.keys]
        first_index, indices = self._layout.first_index, {}
        if first_index is None and keys_are_texts([(key, choices) for _, key, choices in keys]):
            first_index = "text"
        elif first_index is None:
            indices = {n: index for n, key, choices in keys if (index := possible_index(key, choices)) is not None}
        if indices and needs_answers:
            raise InputError(
                f"{self._name}, row {min(indices)}: the answer {indices[min(indices)]} could count the choices from 0 "
                f"or from 1, or be a choice's text. Such answers run from {min(indices.values())} to "
                f"{max(indices.values())} here. Set data.first_index=0, data.first_index=1 or data.first_index=text."
            )
        problems = []
        for number, row in sorted(self._parsed.items()):
            try:
                problems.append((number, row.problem if number in indices else row.lettered(first_index)))
            except InputError as error:
                if needs_answers:
                    self._faults[number] = str(error)
                else:
                    problems.append((number, row.problem))
        return problems

    def _with_decimals(self, problems: Numbered, needs_answers: bool) -> Numbered:
        if self._layout.decimal_comma:
            return [(number, replace(one, answer=with_decimal_point(one.answer))) for number, one in problems]
        if needs_answers and self._from_file and self._layout.decimal_comma is None:
            typed = {number: problem.answer for number, problem in problems if number in self._cells}
            if doubtful := doubtful_commas(typed, self._separator):
                raise InputError(
                    f"{self._name}, {bad_rows.name_rows(sorted(doubtful))}: the answer {doubtful[min(doubtful)]} is "
                    "ambiguous. If a comma marks a decimal in this file, set data.decimal_comma=true. If it marks "
                    "thousands or a list, set data.decimal_comma=false."
                )
        return problems

    def _with_own_ids(self, problems: Numbered) -> Numbered:
        """Gives each row its own id. Copies of a problem may share one, and then the second becomes id#2."""
        taken, first = {problem.id for _, problem in problems}, dict[str, tuple[int, Problem]]()
        copies: Counter[str] = Counter()
        distinct = []
        for number, problem in problems:
            earlier, original = first.setdefault(problem.id, (number, problem))
            if earlier == number:
                distinct.append((number, problem))
            elif _content(original) != _content(problem):
                self._faults[number] = (
                    f"the id {problem.id!r} is also that of row {earlier}, which is another problem. Give each its "
                    "own, or number the rows with data.columns.id=[]."
                )
            else:
                own_id = problem.id
                while own_id in taken:
                    copies[problem.id] += 1
                    own_id = f"{problem.id}#{copies[problem.id] + 1}"
                distinct.append((number, replace(problem, id=own_id)))
        return distinct

    def _report(self, columns: ColumnMap, *, any_good: bool) -> ColumnReport:
        """Says how the file was read, or raises for its bad rows."""
        faults, total = self._faults, len(self._positions)
        # Where most rows are bad, the cause is likely to be the layout.
        hints = [self._finder.listing(), _HOW_TO_NAME] if 2 * len(faults.keys() & self._cells) > total else []
        refusal = bad_rows.refusal(self._name, faults, total=total, hints=hints) if faults else ""
        if faults and not (any_good and self._layout.skip_bad_rows):
            raise bad_rows.BadRows(refusal, faults, self._split)
        used = {"format_version", *(_top(column) for each in columns.columns.values() for column in each)}
        return ColumnReport(
            used=columns.as_lists(),
            unread=[name for name in self._finder.filled if name and _top(name) not in used],
            faults=faults,
            refusal=refusal,
            skipped=bad_rows.skipped_notes(self._name, faults, total=total) if faults else [],
        )

    def _require_nothing_lost(self, rows: Numbered, columns: ColumnMap, left: Sequence[str]) -> None:
        """Checks the unread columns, unless the user has said what they mean by a setting or a function."""
        read = [(problem, self._cells[number]) for number, problem in rows if number in self._cells]
        if self._function or not (read and left):
            return
        try:
            if "question" not in self._named:
                unread.require_whole_questions(read, left, self._finder.before(columns["question"][0]))
            if "choices" not in self._named:
                unread.require_no_lost_choices(read, left, self._finder)
        except InputError as error:
            raise self._layout_error(error) from None

    def _with_columns(self, number: int, problem: Problem, columns: ColumnMap) -> Problem:
        if number not in self._values:
            return problem
        is_joined = "question" in columns.joined and len(columns["question"]) > 1
        read = ("", "format_version", *(() if is_joined else columns["question"]))
        rest = other_columns({name: one for name, one in self._values[number].items() if name not in read}, problem)
        return replace(problem, columns=rest) if rest else problem

    def _unreadable_notes(self) -> list[str]:
        by_field: dict[str, dict[int, str]] = defaultdict(dict)
        for number, row in self._parsed.items():
            for name, fault in row.unreadable.items():
                by_field[name][number] = fault
        return [
            f"{self._name}, {bad_rows.name_rows(list(faults))}: read with no {name}, as {next(iter(faults.values()))}"
            for name, faults in by_field.items()
        ]


def _with_prompt(row: Row, column: str) -> Row:
    """Fills in the user's message where a row leaves that to its environment."""
    chat = as_messages(row.get(column))
    if chat and chat[-1].get("role") == "system":
        chat = [*chat, {"role": "user", "content": ""}]
    if chat and chat[-1].get("content") == "":
        return row | {column: [*chat[:-1], chat[-1] | {"content": _NO_PROMPT}]}
    return row if row.get(column) else row | {column: _NO_PROMPT}


def _for_environment(rows: Numbered) -> Numbered:
    """Makes each prompt a chat. Where most rows share their prompts, a question also gets its row's columns.

    Copies and leaks are found by the question, and would otherwise be everywhere.
    """
    prompts = {problem.question for _, problem in rows}
    are_shared = 2 * len(prompts) <= len(rows) + 1

    def posed(problem: Problem) -> Problem:
        *earlier, last = problem.messages or ({"role": "user", "content": problem.question},)
        chat = (*earlier, last | {"content": last["content"].removeprefix(_NO_PROMPT)})
        if not are_shared:
            return replace(problem, messages=chat)
        row = ({"answer": problem.answer} if problem.answer else {}) | problem.columns
        told_apart = json.dumps(as_json(row or {"id": problem.id}), ensure_ascii=False, sort_keys=True)
        return replace(problem, messages=chat, question=f"{chat_text(chat)}\n\n{told_apart}".strip())

    return [(number, posed(problem)) for number, problem in rows]


def _given(source: Iterable[Any], name: str) -> Sequence[tuple[int, Row | Problem]]:
    """Numbers the rows in memory from 0."""
    require(
        isinstance(source, Iterable) and not isinstance(source, Mapping) and not hasattr(source, "iloc"),
        f"{name} is a {type(source).__name__}. Give a path, a list of dicts or Problems, or one split of a dataset.",
    )
    rows = list(enumerate(source))
    for number, row in rows:
        require(isinstance(row, Mapping | Problem), f"{name}, row {number} is a {type(row).__name__}, not a dict.")
    return [(number, row if isinstance(row, Problem) else {str(key): row[key] for key in row}) for number, row in rows]


def _called(function: RowFunction, row: Row) -> Row | None:
    try:
        result = function(row)
    except Exception as error:
        raise InputError(f"the row function raised {error!r:.200}. The row has {', '.join(row):.200}.") from error
    require(isinstance(result, Mapping | None), f"the row function returned a {type(result).__name__}, not a dict.")
    return None if result is None else {str(key): value for key, value in result.items()}


def _top(column: str) -> str:
    return plain_name(column).partition(".")[0]


def _content(problem: Problem) -> tuple[object, ...]:
    """Returns what copies of a problem share. The order of their choices may differ."""
    return problem.question.split(), problem.right_text, sorted(problem.choices)


def _checked(values: Row) -> Problem:
    """Validates the fields of a Problem that the user made or a run stored."""
    try:
        problem = _PROBLEM.validate_python(
            values | {name: str(values[name]) for name in ("id", "answer") if name in values}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    chat = problem.messages and checked_chat(problem.messages)
    question = chat_text(chat) if chat else problem.question
    require(question.strip(), "the question is missing.")
    return replace(problem, question=question, messages=chat)
