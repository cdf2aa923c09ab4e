"""One row of a user's table as a Problem. docs/data.md lists the columns."""

import ast
import datetime
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, TypeVar

from grpo_jax.data.benchmarks import gsm8k_answer_and_solution
from grpo_jax.data.boxes import last_box
from grpo_jax.data.choices import chosen_letter
from grpo_jax.data.problem import Chat, Problem
from grpo_jax.data.prompts import chat_text, checked_chat
from grpo_jax.data.tables import MAX_CELL_CHARACTERS, Row
from grpo_jax.data.workbooks import FormulaError
from grpo_jax.errors import InputError, require

Value = TypeVar("Value")

# The names of one tier must agree where a row has several. A later tier is read only without an earlier one.
PROMPT_NAMES = ("prompt", "messages")
QUESTION_NAMES = (("question", "questions", "problem", "question_text"), (*PROMPT_NAMES, "input", "query"))
_ANSWER = (("answer", "answers", "final_answer", "correct_answer", "ground_truth"), ("gold", "target", "answerkey"))
_ID = (("id",), ("unique_id", "problem_id", "question_id"))
_CHOICES = (("choices", "options"),)
NEEDS_QUESTION = "a question column (question, problem or prompt)"
NEEDS = f"{NEEDS_QUESTION} and an answer column (answer, or solution with a box)"

_OPTION_COLUMN = re.compile(r"(?:option|choice)_?([a-z]|\d\d?)|([a-j])")
# A leading zero is refused: it is the end of an unquoted 1,000 that has spilt out of the answer column.
_LEVEL = re.compile(r"(?:level\s*)?(?:((?!0\d)\d{1,6}(?:[.,]0+)?(?:e\+?0?\d)?)|\?)|#?n/?a|nan|none|null|-|", re.I)
_EATEN_BACKSLASH = re.compile(r"[\f\b][a-z]+|\t(?:imes|heta|frac|riangle|a[nu]\b|ext[a-z]*(?=\{))|\r(?:ight|ho)|\neq\b")
_ESCAPE_LETTERS = {"\f": "f", "\b": "b", "\t": "t", "\r": "r", "\n": "n"}


def snake_case(name: str) -> str:
    return "_".join(name.replace("-", " ").split()).rstrip(":")


def names_question(names: Iterable[str]) -> bool:
    return not {name for tier in QUESTION_NAMES for name in tier}.isdisjoint(names)


def names_answer(names: Iterable[str]) -> bool:
    return not {"solution", "reward_model", *(name for tier in _ANSWER for name in tier)}.isdisjoint(names)


def question_column(row: Row, *, prompt_first: bool) -> str | None:
    tiers = (*((name,) for name in PROMPT_NAMES if prompt_first), *QUESTION_NAMES)
    return _column(row, tiers)


def problem_from_row(row: Row, *, default_id: str, as_written: bool = False) -> Problem:
    """For the built-in grader, which needs an answer. `as_written` is as in `_question`."""
    question, messages = _question(row, as_written)
    answer, solution = _answer_and_solution(row)
    if not (question and answer):
        raise InputError(
            f"the {'answer' if question else 'question'} is missing. Fill it in or remove the row. "
            f"A file needs {NEEDS}; this row has {', '.join(row):.200}."
        )
    choices = _choices(row)
    return Problem(
        id=text_field(row, _ID) or default_id,
        question=question,
        messages=messages,
        answer=_letter(answer, choices) if choices else answer,
        choices=choices,
        solution=solution,
        level=_level(_text(row.get("level"), "level")),
    )


def open_problem_from_row(row: Row, *, default_id: str) -> Problem:
    """For the user's own grader or rewards. Any column may mean something else to them, so only the question must
    be readable, and a whole prompt has no choices added to it."""
    question, messages = _question(row, as_written=True)
    require(question.strip(), f"the question is missing. A row needs {NEEDS_QUESTION}; this has {', '.join(row):.200}.")
    answer, solution = _if_readable(lambda: _answer_and_solution(row), ("", ""))
    is_prompt = question_column(row, prompt_first=True) in PROMPT_NAMES
    has_choices = any(name in row for name in _CHOICES[0]) or re.fullmatch(r"\(?[A-Z]\)?", answer)
    choices: tuple[str, ...] = _if_readable(lambda: _choices(row), ()) if has_choices and not is_prompt else ()
    problem = Problem(
        id=text_field(row, _ID) or default_id,
        question=question,
        messages=messages,
        answer=answer,
        choices=choices,
        solution=solution,
        level=_if_readable(lambda: _level(_text(row.get("level"), "level")), None),
    )
    return replace(problem, answer=_if_readable(lambda: _letter(answer, choices), answer)) if choices else problem


def _if_readable(read: Callable[[], Value], otherwise: Value) -> Value:
    try:
        return read()
    except InputError:
        return otherwise


def _answer_and_solution(row: Row) -> tuple[str, str]:
    answer, solution = _text(_field(row, _ANSWER), "answer"), _text(row.get("solution"), "solution")
    if not answer and isinstance(row.get("reward_model"), dict):
        answer = _text(row["reward_model"].get("ground_truth"), "answer")
    if "\n#### " in answer:
        answer, worked = gsm8k_answer_and_solution(answer)
        solution = solution or worked
    return answer or last_box(solution) or "", solution


def text_field(row: Row, tiers: tuple[tuple[str, ...], ...]) -> str:
    """The text in the first tier of column names that has any, or an empty string."""
    return _text(_field(row, tiers), tiers[0][0])


def _field(row: Row, tiers: tuple[tuple[str, ...], ...]) -> Any:
    name = _column(row, tiers)
    return name and row[name]


def _column(row: Row, tiers: tuple[tuple[str, ...], ...]) -> str | None:
    for tier in tiers:
        if filled := [name for name in tier if row.get(name) not in (None, "")]:
            if any(row[name] != row[filled[0]] for name in filled[1:]):
                raise InputError(f"the columns {' and '.join(filled)} differ. Rename the one that should not be read.")
            return filled[0]
    return None


def _text(value: Any, name: str) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict | bytes):
        raise InputError(f"the {name} is a {type(value).__name__}. Write it as one piece of text.")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise InputError(
            f"the {name} is stored as the date or time {value}, as Excel does to 1/2 or 3:4. "
            "Format the column as text, and type it again."
        )
    if isinstance(value, FormulaError) and name != "level":
        raise InputError(f"the {name} is Excel's error {value}. Mend the formula, or format the cell as text.")
    if value is None or value != value:  # NaN is how pandas writes an empty cell.
        return ""
    text = _whole(str(value).lower() if isinstance(value, bool) else str(value), name)
    if eaten := _EATEN_BACKSLASH.search(text):
        command = f"\\{_ESCAPE_LETTERS[eaten[0][0]]}{eaten[0][1:20]}"
        raise InputError(
            f"the {name} holds a control character (such as a form feed) where {command} was probably meant. "
            f"In JSON or Python, write the backslash twice: \\{command}."
        )
    return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").replace("\0", "").strip()


def _whole(text: str, name: str) -> str:
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(f"the {name} is longer than {MAX_CELL_CHARACTERS:,} characters. Shorten it.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError(f"the {name} holds half of a Unicode surrogate pair. Remove that \\ud... escape.")
    return text


def _question(row: Row, as_written: bool) -> tuple[str, Chat]:
    """`as_written` reads a row as other trainers do: its prompt comes before its question, and is not tidied."""
    column = question_column(row, prompt_first=as_written)
    value = column and row[column]

    def text(part: Any) -> str:
        return _whole(part, "question") if as_written and type(part) is str else _text(part, "question")

    if isinstance(value, str) and re.match(r"""\[\s*\{\s*["'](?:role|content)["']""", value):
        value = _literal(value, "prompt")
    if not (isinstance(value, list) and value and all(isinstance(message, Mapping) for message in value)):
        return text(value), ()
    chat = tuple({**message, "content": text(message["content"])} for message in checked_chat(value))
    return chat_text(chat), chat


def _literal(text: str, name: str) -> Any:
    """A list in a cell, as JSON or pandas writes it."""
    try:
        return ast.literal_eval(text[:MAX_CELL_CHARACTERS])
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise InputError(f'cannot read the {name} {text[:60]!r}. Write a JSON list, such as ["one", "two"].') from None


def _choices(row: Row) -> tuple[str, ...]:
    value = _field(row, _CHOICES)
    if isinstance(value, str):
        require(not re.search(r"'\s+'", value), "the choices have no commas between them. Write a JSON list.")
        value = _literal(value, "choices")
    if value is None:
        columns = {found[1] or found[2]: row[name] for name in row if (found := _OPTION_COLUMN.fullmatch(name))}
        value = columns if len(columns) > 1 else []
    if isinstance(value, dict):
        by_label = sorted(value, key=lambda label: str(label).lower().zfill(2))
        value = value["text"] if "text" in value else [value[label] for label in by_label]
    require(isinstance(value, list | tuple), 'the choices are not a list. Write them as ["one", "two"].')
    choices = [_text(choice, "choice") for choice in value]
    while choices and not choices[-1]:
        choices.pop()
    require(all(choices), "a choice before the last is empty. Fill it in, or move the later ones up.")
    require(len(choices) != 1 and len(choices) <= 26, f"a question needs 2 to 26 choices; this has {len(choices)}.")
    labels = [re.match(rf"\(?{ascii_uppercase[i]}[.)]\s+", choice, re.I) for i, choice in enumerate(choices)]
    if all(labels):
        return tuple(label.string[label.end() :] for label in labels if label)
    return tuple(choices)


def _letter(answer: str, choices: tuple[str, ...]) -> str:
    letter = chosen_letter(answer, choices)
    if letter is None or letter not in ascii_uppercase[: len(choices)]:
        cause = "could count the choices from 0 or from 1" if answer.isdigit() else "is not one of the choices"
        last = ascii_uppercase[len(choices) - 1]
        raise InputError(
            f"the answer {answer[:60]!r} {cause}. Write the right choice's letter, A to {last}, or its text; "
            "or rename the columns that were taken for choices."
        )
    return letter


def _level(text: str) -> int | None:
    found = _LEVEL.fullmatch(text)
    if not found:
        raise InputError(f"the level {text[:60]!r} is not a whole number. Number the levels, or rename the column.")
    return int(float(found[1].replace(",", "."))) if found[1] else None
