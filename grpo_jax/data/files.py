"""The user's own problems, from a file or from rows in memory."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from grpo_jax.data import rows as reading
from grpo_jax.data.columns import other_columns, storable
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import chat_text, checked_chat
from grpo_jax.data.tables import NoHeader, Row, read_table
from grpo_jax.errors import InputError, require

# A datasets.Dataset is an iterable of dicts.
Source = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Problem]

_PROBLEM = TypeAdapter(Problem)
_WHERE_NO_ANSWER = "If the task has none, bring a grader: grader= in Python, or grading.function=module:name."


@dataclass(frozen=True)
class Table:
    """Each problem with the number of its row, and whether a prompt column gave their text."""

    rows: list[tuple[int, Problem]]
    whole_prompts: bool


def load_problems(path: str | Path) -> list[Problem]:
    """The problems of a CSV, TSV, Excel, JSON, JSONL or parquet file. Without an id column they are numbered from 1."""
    return [problem for _, problem in read_problems(path, name=str(path), needs_answers=None).rows]


def read_problems(source: Source, *, name: str, needs_answers: bool | None) -> Table:
    """With `needs_answers` None, they are needed if there is a column for them. Rows in memory count from 0."""
    from_file = isinstance(source, str | os.PathLike)
    rows = _file_rows(source, needs_answers) if isinstance(source, str | os.PathLike) else _memory_rows(source, name)
    require(rows, f"{name} holds no problems.")
    names = {_plain(column) for _, row in rows if isinstance(row, dict) for column in row}
    if needs_answers is None:
        needs_answers = reading.names_answer(names) and not any(_is_stored(row) for _, row in rows)
    lacks_answers = needs_answers and reading.names_question(names) and not reading.names_answer(names)
    require(not lacks_answers, f"{name}: the answer is missing. Rows need {reading.NEEDS}. {_WHERE_NO_ANSWER}")
    problems = []
    row_of_id: dict[str, int] = {}
    for position, (number, row) in enumerate(rows, start=1):
        try:
            problem = _problem(row, str(position), needs_answers, from_file)
            require(problem.answer or not needs_answers, f"the answer is missing. {_WHERE_NO_ANSWER}")
            first = row_of_id.setdefault(problem.id, number)
            require(first == number, f"the id {problem.id!r} is also that of row {first}. Give each row its own.")
        except InputError as error:
            raise InputError(f"{name}, row {number}: {error}") from None
        problems.append((number, problem))
    return Table(problems, whole_prompts="prompt" in names or any(problem.messages for _, problem in problems))


def _file_rows(path: str | os.PathLike[str], needs_answers: bool | None) -> list[tuple[int, Any]]:
    file = Path(path).expanduser()

    def has_both(cells: list[str]) -> bool:
        return has_question(cells) and reading.names_answer(map(reading.snake_case, cells))

    def has_question(cells: list[str]) -> bool:
        return reading.names_question(map(reading.snake_case, cells))

    # A title such as "Questions" would pass for a header of one column, so a fuller one is looked for first.
    try:
        return read_table(file, has_both, needs=reading.NEEDS)
    except NoHeader as error:
        if needs_answers:
            raise InputError(f"{error} Answers can be left out only with a grader of your own.") from None
    try:
        return read_table(file, lambda cells: has_question(cells) and sum(map(bool, cells)) > 1)
    except NoHeader:
        return read_table(file, has_question, needs=reading.NEEDS_QUESTION)


def _memory_rows(source: Iterable[Any], name: str) -> list[tuple[int, Any]]:
    require(
        isinstance(source, Iterable) and not isinstance(source, Mapping) and not hasattr(source, "iloc"),
        f"{name} is a {type(source).__name__}. Give a path, a list of dicts or Problems, or one split of a dataset.",
    )
    rows = list(enumerate(source))
    for number, row in rows:
        require(isinstance(row, Mapping | Problem), f"{name}, row {number} is a {type(row).__name__}, not a dict.")
    return [(number, row if isinstance(row, Problem) else {str(key): row[key] for key in row}) for number, row in rows]


def _problem(row: Row | Problem, default_id: str, needs_answers: bool, from_file: bool) -> Problem:
    if isinstance(row, Problem):
        return _checked({field.name: getattr(row, field.name) for field in fields(row)}, from_file)
    if _is_stored(row):
        return _checked(row, from_file)
    if not from_file:
        row = {name: storable(value, name, from_file=False) for name, value in row.items()}
    plain, as_written = {_plain(name): value for name, value in row.items()}, not (from_file and needs_answers)
    if needs_answers:
        problem = reading.problem_from_row(plain, default_id=default_id, as_written=as_written)
    else:
        problem = reading.open_problem_from_row(plain, default_id=default_id)
    read = (reading.question_column(plain, prompt_first=as_written), "format_version")
    rest = {name: value for name, value in row.items() if name and _plain(name) not in read}
    return replace(problem, columns=columns) if (columns := other_columns(rest, problem)) else problem


def _is_stored(row: Row | Problem) -> bool:
    """A row of a run's own problem files."""
    return isinstance(row, dict) and "format_version" in row and isinstance(row.get("columns"), dict)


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


def _plain(name: str) -> str:
    return reading.snake_case(name.lower())
