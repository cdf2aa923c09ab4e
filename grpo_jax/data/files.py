"""The user's own problems: what is decided for a whole file, and what is said of its faults."""

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from string import ascii_uppercase

from pydantic import TypeAdapter, ValidationError

from grpo_jax.data import bad_rows, hints, unread
from grpo_jax.data.cells import WrongColumn
from grpo_jax.data.columns import other_columns, storable
from grpo_jax.data.layout import FileLayout, FirstIndex, has_column, named_columns, plain_name, top_column
from grpo_jax.data.options import keys_are_texts, possible_index, right_letter
from grpo_jax.data.problem import AnswerCheck, Numbered, Problem
from grpo_jax.data.prompts import chat_text, checked_chat
from grpo_jax.data.rows import (
    NEEDS,
    NEEDS_QUESTION,
    PROMPT_NAMES,
    ParsedRow,
    RowReader,
    answer_stand_in,
    has_wrong_choices,
    names_answer,
    names_question,
)
from grpo_jax.data.sources import Source, SourceRows, source_rows
from grpo_jax.data.tables import BadRow, Row
from grpo_jax.errors import InputError, require

_PROBLEM = TypeAdapter(Problem)
_WHERE_NO_ANSWER = (
    "If the task has none, bring a grader of your own: grader= in Python, or grading.function=module:name."
)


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
    """`whole_prompts` says that a prompt column gave the problems' text. `notes` tell what was left out."""

    rows: Numbered
    whole_prompts: bool
    reading: ColumnReport
    notes: list[str] = field(default_factory=list)


def load_problems(
    path: str | Path,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    first_index: FirstIndex = None,
    skip_bad_rows: bool = False,
) -> list[Problem]:
    """The problems of a CSV, TSV, Excel, JSON, JSONL or parquet file, a `save_to_disk` folder or a hub address.

    Args:
        path: The file, the folder or the address. Without an id column, problems are numbered from 1.
        columns: Which column holds a field, such as `{"question": ["table", "question"]}`.
        first_index: How a number names a choice: counted from 0, counted from 1, or as its "text".
        skip_bad_rows: Leave out rows that cannot be read, with a warning, and do not refuse the file.
    """
    layout = FileLayout(columns=named_columns(columns or {}), first_index=first_index, skip_bad_rows=skip_bad_rows)
    try:
        table = read_problems(path, name=str(path), needs_answers=None, layout=layout)
    except InputError as error:
        if not re.search(r"data\.(columns\.|first_index=|skip_bad_rows=)", str(error)):
            raise
        arguments = "columns={FIELD: NAME}, first_index= and skip_bad_rows="
        raise InputError(f"{error}\nload_problems takes these settings as {arguments}.") from None
    if table.notes:
        warnings.warn("\n".join(table.notes), stacklevel=2)
    return [problem for _, problem in table.rows]


def read_problems(
    source: Source,
    *,
    name: str,
    needs_answers: bool | None,
    layout: FileLayout | None = None,
    split: str | None = None,
    grader: AnswerCheck | None = None,
) -> LoadedProblems:
    """With `needs_answers` None, they are needed if there is a column for them.

    With a grader, a row is bad if its answer cannot be graded.
    """
    layout = layout or FileLayout()
    rows = source_rows(source, name, layout, split)
    require(rows, f"{name} holds no problems.")
    from_file = isinstance(source, str | os.PathLike)
    return _File(rows, name, layout, needs_answers, from_file=from_file).read(grader, split)


class _File:
    def __init__(
        self, rows: SourceRows, name: str, layout: FileLayout, needs_answers: bool | None, *, from_file: bool
    ) -> None:
        self._rows, self._name, self._layout, self._from_file = rows, name, layout, from_file
        self._faults: dict[int, InputError] = {}
        self._plain: dict[int, Row] = {}
        self._spelling: dict[str, str] = {}
        for number, row in rows:
            if isinstance(row, dict) and not _is_stored(row):
                self._take(number, row)
        plain = list(self._plain.values())
        try:
            stand_in = None if "answer" in layout.columns else answer_stand_in(plain)
        except InputError as error:
            require(needs_answers is False, f"{name}: {error}")
            stand_in = None
        has_answers = bool(layout.columns.get("answer", stand_in or names_answer(self._spelling)))
        self._needs_answers = has_answers and bool(plain) if needs_answers is None else needs_answers
        if plain:
            self._require_columns(plain, has_answers)
        self._reader_for = partial(
            RowReader,
            needs_answers=self._needs_answers,
            as_written=not (from_file and self._needs_answers),
            stand_in=stand_in,
            finds_wrong_choices=has_wrong_choices(plain, self._spelling),
        )
        self._reader = self._reader_for(layout)

    def read(self, grader: AnswerCheck | None, split: str | None) -> LoadedProblems:
        drafts = self._drafts()
        if choices := self._keyed_choices(drafts):
            self._reader = self._reader_for(replace(self._layout, columns={**self._layout.columns, "choices": choices}))
            drafts = self._drafts()
        problems = self._with_own_ids(self._lettered(drafts))
        if grader and self._needs_answers:
            verdicts = zip(list(problems), grader.can_grade(list(problems.values())), strict=True)
            self._faults |= {number: InputError(bad_rows.UNGRADABLE) for number, fit in verdicts if not fit}
        rows = [(number, problem) for number, problem in problems.items() if number not in self._faults]
        faults, total = {number: str(error) for number, error in self._faults.items()}, len(self._rows)
        refusal = bad_rows.refusal(self._name, faults, total=total, cures=self._cures()) if faults else ""
        if faults and not (rows and self._layout.skip_bad_rows):
            raise bad_rows.BadRows(refusal, faults, split)
        skipped = bad_rows.skipped_notes(self._name, faults, total=total) if faults else []
        used = {
            name: [self._spelling.get(plain_name(column), column) for column in columns]
            for name, columns in self._reader.used.items()
            if columns
        }
        left = [self._spelling[name] for name in self._unread()]
        is_prompt = "prompt" in map(plain_name, self._layout.columns.get("question", self._spelling))
        return LoadedProblems(
            rows=rows,
            whole_prompts=is_prompt or any(problem.messages for _, problem in rows),
            reading=ColumnReport(used=used, unread=left, faults=faults, refusal=refusal, skipped=skipped),
            notes=[*skipped, *self._passed_over(drafts), *self._losses(rows)],
        )

    def _take(self, number: int, row: Row) -> None:
        for name in row:
            self._spelling.setdefault(plain_name(name), name)
        try:
            self._plain[number] = {
                plain_name(name): value if self._from_file else storable(value, name, from_file=False)
                for name, value in row.items()
            }
        except InputError as error:
            self._faults[number] = error

    def _require_columns(self, rows: Sequence[Row], has_answers: bool) -> None:
        named = self._layout.columns
        for name, columns in named.items():
            for column in columns:
                if not any(has_column(row, column) for row in rows):
                    raise InputError(
                        f"{self._name} has no column {column!r} for data.columns.{name}. Its columns are "
                        f"{hints.column_list(rows[0])}. Where the test file's differ, set data.test_columns.{name}."
                    )
        lacking = [] if named.get("question", names_question(self._spelling)) else ["question"]
        lacking += ["answer"] * (not has_answers and (self._needs_answers or bool(lacking)))
        if lacking:
            taken = [name for name in self._spelling if names_question([name]) or names_answer([name])]
            taken += [plain_name(column) for columns in named.values() for column in columns]
            needs = f"Rows need {NEEDS if self._needs_answers else NEEDS_QUESTION}."
            otherwise = f" {_WHERE_NO_ANSWER}" if lacking == ["answer"] else ""
            hint = hints.column_cure(lacking, rows[0], taken)
            raise InputError(f"{self._name}: the {lacking[0]} is missing. {needs}{otherwise}\n{hint}")

    def _drafts(self) -> dict[int, ParsedRow]:
        drafts = {}
        for position, (number, row) in enumerate(self._rows, start=1):
            if isinstance(row, BadRow):
                self._faults[number] = row
            elif number not in self._faults:
                try:
                    draft = self._draft(number, row, str(position))
                    require(
                        draft.problem.answer or not self._needs_answers, f"the answer is missing. {_WHERE_NO_ANSWER}"
                    )
                    drafts[number] = draft
                except InputError as error:
                    self._faults[number] = error.with_traceback(None)
        return drafts

    def _draft(self, number: int, row: Row | Problem, default_id: str) -> ParsedRow:
        if isinstance(row, Problem):
            return ParsedRow(_checked({one.name: getattr(row, one.name) for one in fields(row)}, self._from_file))
        if _is_stored(row):
            return ParsedRow(_checked(row, self._from_file))
        draft = self._reader.read(self._plain[number], default_id)
        read = ("format_version", *map(plain_name, draft.question_columns if len(draft.question_columns) == 1 else ()))
        draft.rest = {
            name: storable(value, name, from_file=True)
            for name, value in row.items()
            if name and plain_name(name) not in read
        }
        return draft

    def _lettered(self, drafts: Mapping[int, ParsedRow]) -> dict[int, Problem]:
        """A key such as 2 may be a choice's text or its place, and is the same in all of a file's rows."""
        keys = {number: (one.problem.answer, one.options) for number, one in drafts.items() if one.options}
        first_index, undecided = self._layout.first_index, {}
        if first_index is None and not self._layout.first_release:
            if keys_are_texts(list(keys.values())):
                first_index = "text"
            else:
                undecided = {n: index for n, key in keys.items() if (index := possible_index(*key)) is not None}
        if undecided and self._needs_answers:
            raise InputError(self._which_index(undecided))
        problems = {}
        for number, draft in drafts.items():
            problem = draft.problem
            if number in keys and number not in undecided:
                try:
                    problem = replace(problem, answer=right_letter(*keys[number], first_index))
                except InputError as error:
                    if self._needs_answers:
                        self._faults[number] = error.with_traceback(None)
                        continue
            columns = other_columns(draft.rest, problem)
            problems[number] = replace(problem, columns=columns) if columns else problem
        return problems

    def _which_index(self, indices: Mapping[int, int]) -> str:
        number, index = next(iter(indices.items()))
        return (
            f"{self._name}, row {number}: the answer {index} could count the choices from 0 or from 1, or be a "
            f"choice's text. Such answers run from {min(indices.values())} to {max(indices.values())} in this file. "
            "Set data.first_index=0, data.first_index=1 or data.first_index=text."
        )

    def _with_own_ids(self, problems: Mapping[int, Problem]) -> dict[int, Problem]:
        """Copies of a problem may share an id. A run needs one for each row, so the second becomes id#2."""
        taken = {problem.id for problem in problems.values()}
        first: dict[str, int] = {}
        copies: Counter[str] = Counter()
        distinct = {}
        for number, problem in problems.items():
            earlier = first.setdefault(problem.id, number)
            if earlier == number:
                distinct[number] = problem
            elif _content(problems[earlier]) != _content(problem):
                message = f"the id {problem.id!r} is also that of row {earlier}, which is another problem."
                self._faults[number] = WrongColumn(f"{message} Give each its own.", "id", "[]")
            else:
                own_id = problem.id
                while own_id in taken:
                    copies[problem.id] += 1
                    own_id = f"{problem.id}#{copies[problem.id] + 1}"
                distinct[number] = replace(problem, id=own_id)
        return distinct

    def _taken(self, but: str = "") -> set[str]:
        columns = [column for name, each in self._reader.used.items() if name != but for column in each]
        return {*map(plain_name, columns), *map(top_column, columns), "format_version"}

    def _unread(self) -> list[str]:
        taken = self._taken()
        return [name for name in self._spelling if name and name not in taken]

    def _cures(self) -> list[str]:
        """Only for a fault of many rows: one of a few lies in those rows."""
        by_field = defaultdict(list)
        for number, error in sorted(self._faults.items()):
            if isinstance(error, WrongColumn) and number in self._plain:
                by_field[error.field].append((number, error.instead))
        lines = []
        for name, faults in by_field.items():
            number, instead = faults[0]
            if name not in ("question", "answer", "choices", "id"):
                continue
            if name == "id":
                lines.append(f"To number the rows instead, set {hints.setting(name, '[]')}")
            elif instead == "[]" and 2 * len(faults) >= len(self._rows):
                lines.append(f"If those columns are not choices, set {hints.setting(name, instead)}")
            elif instead and instead != "[]":
                lines.append(f"Or name the one to read, as in {hints.setting(name, instead)}")
            elif 2 * len(faults) >= len(self._rows):
                lines.append(hints.column_cure([name], self._plain[number], self._taken(but=name)))
        return lines

    def _passed_over(self, drafts: Mapping[int, ParsedRow]) -> list[str]:
        by_field: dict[str, dict[int, str]] = defaultdict(dict)
        for number, draft in drafts.items():
            for name, fault in draft.passed_over.items():
                by_field[name][number] = fault
        return [
            f"{self._name}, {bad_rows.name_rows(list(faults))}: read with no {name}, as {next(iter(faults.values()))}"
            for name, faults in by_field.items()
            if self._needs_answers or name not in ("level", "solution")
        ]

    def _keyed_choices(self, drafts: Mapping[int, ParsedRow]) -> tuple[str, ...]:
        layout, names = self._layout, self._unread()
        if not names or layout.first_release or not {"choices", "wrong_choices"}.isdisjoint(layout.columns):
            return ()
        read = [(draft.problem, self._plain[number]) for number, draft in drafts.items() if number in self._plain]
        is_prompt = not set(PROMPT_NAMES).isdisjoint(self._reader.used["question"])
        if is_prompt and not self._needs_answers:
            return ()
        return unread.keyed_choices(read, names, by_number=self._needs_answers or layout.first_index is not None)

    def _losses(self, rows: Numbered) -> list[str]:
        read = [(problem, self._plain[number]) for number, problem in rows if number in self._plain]
        names, used = self._unread(), self._reader.used
        may_lack_choices = self._needs_answers and "choices" not in self._layout.columns
        by_label = self._needs_answers and "answer" not in self._layout.columns and "label" in used["answer"]
        notes = [
            unread.lost_answers(read) if by_label else None,
            unread.lost_choices(read, names) if may_lack_choices else None,
            unread.lost_facts(read, names, [*used["context"], *used["question"]]),
        ]
        return [f"{self._name}: {note}" for note in notes if note]


def _content(problem: Problem) -> tuple[object, ...]:
    """The order of the choices may differ between copies."""
    right = dict(zip(ascii_uppercase, problem.choices, strict=False)).get(problem.answer, problem.answer)
    return problem.question.split(), right, sorted(problem.choices)


def _is_stored(row: Row) -> bool:
    """A row of a run's own problem files."""
    return "format_version" in row and isinstance(row.get("columns"), dict)


def _checked(values: Row, from_file: bool) -> Problem:
    try:
        problem = _PROBLEM.validate_python(
            values | {name: str(values[name]) for name in ("id", "answer") if name in values}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    columns = {name: storable(value, name, from_file=from_file) for name, value in problem.columns.items()}
    chat = problem.messages and checked_chat(problem.messages)
    question = chat_text(chat) if chat else problem.question
    require(question.strip(), "the question is missing.")
    return replace(problem, question=question, messages=chat, columns=columns)
