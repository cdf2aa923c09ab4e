"""Decides, once for a file, which of its columns hold each field. Problems, predictions and pairs share the names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from string import ascii_lowercase
from typing import Any

from grpo_jax.data.boxes import last_box
from grpo_jax.data.cells import look_up, plain_name
from grpo_jax.data.gold_answers import answer_in_solution, without_dollars, worked_answer
from grpo_jax.data.options import listed_choices
from grpo_jax.data.prompts import as_messages
from grpo_jax.data.tables import Row, is_filled
from grpo_jax.errors import InputError, require

Columns = tuple[str, ...]

# A field is read from the first entry that the file has. Names within one entry are synonyms, and must agree.
NAMES = {
    "id": ("id", "problem_id", "question_id", "doc_id", "unique_id", "idx"),
    "question": ("question questions problem question_text", "prompt messages conversations", "query", "input"),
    "answer": (
        "answer answers final_answer correct_answer ground_truth",
        "gold gold_answer gt gts target answerkey",
        "reward_model.ground_truth",
    ),
    "choices": ("choices", "options"),
    "solution": ("solution",),
    "level": ("level",),
    "chat_template_kwargs": ("chat_template_kwargs",),
}
QUESTION_NAMES = tuple(" ".join(NAMES["question"]).split())
PROMPT_NAMES = ("prompt", "messages", "conversations")
# These may mean something else, so they are read only in a file that has no other answers.
FALLBACK_ANSWER_NAMES = ("answer_key", "answer_index", "expected_answer", "correct_option", "correct", "label")
# All of these that a file has go before its question, in this order.
CONTEXT_NAMES = (
    *("instruction", "instructions", "background", "scenario", "document", "context", "passage", "article", "story"),
    *("paragraph", "body", "text", "premise", "premises", "pre_text", "table_title", "table", "post_text", "input"),
)
NEARLY_ALL = 0.9

_SAMPLE_ROWS = 1000
_MAY_BE_A_WHOLE_PROMPT = ("instruction", "instructions", "text", "input")
_WORD = re.compile(r"[A-Za-z0-9]+|\S")
_TABLE = re.compile(r"[\n|\t]|<t[dr]|\\\\|^\[\[")
_WRONG_CHOICE = re.compile(r"(?:(?:incorrect|wrong)_?(?:answer|option|choice)|distractor)(?:s|_?\d\d?)?")
_IN_SERIES = re.compile(r"(.*?)_?([a-z]|\d\d?)")
_CHOICE_STEMS = ("answer", "mc_answer", "ans", "op", "opt", "ending", "alternative", "candidate")
_KNOWN = {
    *(name for entries in NAMES.values() for entry in entries for name in entry.split()),
    *FALLBACK_ANSWER_NAMES,
    *CONTEXT_NAMES,
    "reward_model",
}


def is_column_name(name: str) -> bool:
    return plain_name(name) in _KNOWN


@dataclass(frozen=True)
class ColumnMap:
    """The columns that hold each field of a file. A field that is `joined` takes all of its columns."""

    columns: Mapping[str, Columns]
    joined: frozenset[str] = frozenset()

    def __getitem__(self, field: str) -> Columns:
        return self.columns.get(field, ())

    def cell(self, row: Row, field: str) -> Any:
        """Returns the first of a field's cells that is filled, or None."""
        for column in self[field]:
            if is_filled(value := look_up(row, column)):
                return value
        return None

    def cells(self, row: Row, field: str) -> list[Any]:
        return [look_up(row, column) for column in self[field]] if field in self.joined else [self.cell(row, field)]

    def as_lists(self) -> dict[str, list[str]]:
        return {field: list(columns) for field, columns in self.columns.items() if columns}


class ColumnFinder:
    """Finds columns by name among a file's rows, in any letter case, and tests what they hold on a sample."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.sample = rows, rows[:: len(rows) // _SAMPLE_ROWS + 1]
        self.present = list(dict.fromkeys(name for row in rows for name in row))
        self.filled = [name for name in self.present if any(is_filled(row.get(name)) for row in rows)]
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name in self.filled:
            self._spellings[plain_name(name)].append(name)

    def spelt(self, name: str) -> Columns:
        """Returns the filled columns that have this name, as the file spells them."""
        if found := self._spellings.get(plain_name(name)):
            return tuple(found)
        is_path = plain_name(name.partition(".")[0]) in self._spellings
        return (name,) if is_path and any(is_filled(look_up(row, name)) for row in self.rows) else ()

    def first(self, entries: Iterable[str]) -> Columns:
        """Returns the columns of the first entry that the file has, and raises if they disagree."""
        for entry in entries:
            if found := tuple(column for name in entry.split() for column in self.spelt(name)):
                for row in self.rows if len(found) > 1 else ():
                    values = {name: row[name] for name in found if is_filled(row.get(name))}
                    if len(set(map(str, values.values()))) > 1:
                        raise InputError(f"the columns {' and '.join(values)} differ, and only one can be read.")
                return found
        return ()

    def named(self, field: str, name: str) -> str:
        """Returns the column that the user named. Its exact spelling tells apart two that differ only in case."""
        if name in self.present:
            return name
        empty = [column for column in self.present if plain_name(column) == plain_name(name)]
        found = self.first([name.replace(" ", "_")]) or empty
        require(found, f"there is no column {name!r} for data.columns.{field} or data.test_columns.{field}.")
        return found[0]

    def before(self, column: str) -> list[str]:
        """Returns the columns that stand before this one in the file."""
        return list(takewhile(column.__ne__, self.present))

    def share(self, test: Callable[..., object], *columns: str) -> float:
        """Returns the share of rows whose cells in these columns, as text, pass the test."""
        return sum(bool(test(*(_text(row, name) for name in columns))) for row in self.sample) / len(self.sample)

    def series(self) -> dict[str, Columns]:
        """Returns, by their stem, columns that differ only in a last letter from a, or a last number from 0 or 1."""
        by_stem: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self.present:
            if found := _IN_SERIES.fullmatch(plain_name(name)):
                by_stem[found[1]][found[2]] = name
        runs: dict[str, Columns] = {}
        for stem, by_label in by_stem.items():
            for labels in (ascii_lowercase, map(str, count(0)), map(str, count(1))):
                if len(run := tuple(by_label[label] for label in takewhile(by_label.__contains__, labels))) > 1:
                    runs.setdefault(stem, run)
        return runs

    def listing(self) -> str:
        """Lists the columns with a value of each, for a message."""
        first = {name: next((row[name] for row in self.rows if is_filled(row.get(name))), "") for name in self.present}
        lines = [f"\n  {name:.60}: {value!r:.100}" for name, value in list(first.items())[:50]]
        return f"The columns, each with its first value, are:{''.join(lines)}"


def problem_columns(
    finder: ColumnFinder, named: Mapping[str, Columns], *, needs_answers: bool, prefers_prompt: bool
) -> ColumnMap:
    """Maps a file's columns to the fields of a problem. `named` has the fields whose columns the user gave.

    Without `needs_answers` the user's own functions may give any column another meaning, so a doubt about anything
    but the question leaves that field unread.
    """
    columns = {field: tuple(finder.named(field, name) for name in names) for field, names in named.items()}

    def infer(field: str, find: Callable[[], Columns]) -> None:
        if field not in columns:
            try:
                columns[field] = find()
            except InputError:
                if needs_answers or field == "question":
                    raise

    infer("question", lambda: finder.first([*(PROMPT_NAMES if prefers_prompt else ()), *NAMES["question"]]))
    require(columns["question"], "the question is missing from the columns, or the file has no header.")
    infer("answer", lambda: answer_columns(finder))
    question, answer = columns["question"][0], columns.get("answer", ())
    is_whole = any(_is_chat(look_up(row, question)) for row in finder.sample)
    is_whole |= prefers_prompt and plain_name(question) in PROMPT_NAMES
    if needs_answers or not is_whole:
        if "question" not in named:
            infer("context", lambda: _context_columns(finder, question, answer, needs_answers))
        if "choices" not in named and "wrong_choices" not in named:
            infer("choices", lambda: _choice_columns(finder, question, answer, needs_answers))
            infer("wrong_choices", lambda: () if columns.get("choices") else _wrong_choice_columns(finder))
    if len(columns.get("choices", ())) > 1 and set(columns["choices"]) & set(answer):
        # In the order given, the right choice would always have the same letter.
        columns["wrong_choices"] = columns.pop("choices")
    infer("id", lambda: _id_columns(finder, question))
    for field in ("solution", "level", "chat_template_kwargs"):
        infer(field, partial(finder.first, NAMES[field]))
    return ColumnMap(columns, frozenset({*named, "context", "choices", "wrong_choices"}))


def answer_columns(finder: ColumnFinder) -> Columns:
    """Finds the answers: under a usual name, in the solutions' boxes, under a fallback name, or in the solutions."""
    solution = finder.spelt("solution")[:1]
    if found := finder.first(NAMES["answer"]):
        return found
    if solution and finder.share(last_box, *solution) > 0.5:
        return solution
    for name in FALLBACK_ANSWER_NAMES:
        found = finder.first([name])
        if found and finder.share(bool, found[0]) >= 0.5 and not (name == "correct" and _are_verdicts(finder, found)):
            if name == "label" and solution and not _has_choices(finder):
                require(
                    finder.share(_contradicts, found[0], *solution) < 0.5,
                    f"the answer could be in {found[0]} or in {solution[0]}, and they differ.",
                )
            return found
    return solution or tuple(name for name in finder.present if plain_name(name) in NAMES["answer"][0].split())


def _text(row: Row, column: str) -> str:
    return "" if (value := look_up(row, column)) is None else str(value).strip()


def _is_chat(cell: Any) -> bool:
    with suppress(InputError):
        return bool(as_messages(cell))
    return False


def _has_choices(finder: ColumnFinder) -> bool:
    return any(map(finder.spelt, NAMES["choices"])) or bool({"", "option", "choice"} & finder.series().keys())


def _are_verdicts(finder: ColumnFinder, found: Columns) -> bool:
    verdicts = {"", "true", "false", *(() if _has_choices(finder) else ("0", "1", "yes", "no"))}
    return finder.share(lambda text: text.lower() in verdicts, found[0]) == 1


def _contradicts(label: str, solution: str) -> bool:
    """Says whether a solution ends in another answer than the label or, if it marks none, never mentions the label."""
    final, label = answer_in_solution(solution)[0], without_dollars(label)
    return bool(label and solution) and (label != final if final else label not in solution)


def _id_columns(finder: ColumnFinder, question: str) -> Columns:
    """Finds the ids. Under any name but id, a value that two questions share shows that it numbers something else."""
    for name in NAMES["id"]:
        if found := finder.first([name]):
            pairs = {(key, _text(row, question)) for row in finder.rows if (key := _text(row, found[0]))}
            if name == "id" or len(pairs) == len(dict(pairs)):
                return found
    return ()


def _context_columns(finder: ColumnFinder, question: str, answer: Columns, needs_answers: bool) -> Columns:
    """Finds the columns that go before the question. One that is not text stays in, to be refused, if it must count."""

    def is_context(name: str, column: str) -> bool:
        is_text = not any(_holds_objects(row.get(column)) for row in finder.sample)
        if name not in _MAY_BE_A_WHOLE_PROMPT:
            return (is_text or needs_answers) and (name != "table" or finder.share(_TABLE.search, column) > 0)
        whole = finder.share(lambda text, asked: holds(text, asked) or worked_answer(text), column, question)
        if not is_text or column == question or whole > 0.5 * finder.share(bool, column):
            return False
        if name == "text" and answer and column not in finder.before(question):
            require(finder.share(holds, column, answer[0]) <= 0.5, f"{column} could be a passage or a solution.")
        return True

    return tuple(column for name in CONTEXT_NAMES for column in finder.first([name])[:1] if is_context(name, column))


def _holds_objects(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(part, dict) for part in value))


def holds(text: str, part: str) -> bool:
    """Says whether a text holds another as whole words, whatever the spacing."""
    text, part = (" ".join(_WORD.findall(one)) for one in (text, part))
    return bool(part) and f" {part} " in f" {text} "


def lists_choices(question: str) -> bool:
    """Says whether a question has lettered or numbered choices of its own."""
    return bool(re.search(r"\bA\b.{0,1000}?\bB\b|\b[a1][.):]\D.{0,1000}?\b[b2][.):]", question, re.S))


def _choice_columns(finder: ColumnFinder, question: str, answer: Columns, needs_answers: bool) -> Columns:
    """Finds a list of choices, or a column for each. Columns such as a and b may as well be a sum's operands."""
    if listed := finder.first(NAMES["choices"]):
        return listed[:1]
    for stem, columns in finder.series().items() if answer else ():
        if stem not in ("", "option", "choice", *_CHOICE_STEMS):
            continue
        letters = ascii_lowercase[: len(columns)]
        is_lettered = finder.share(re.compile(rf"\(?[{letters}]\)?", re.I).fullmatch, answer[0]) >= NEARLY_ALL
        is_numbered = finder.share(re.compile(r"\d(?:\.0)?").fullmatch, answer[0]) >= NEARLY_ALL and needs_answers
        in_question = finder.share(lambda text, *cells: all(holds(text, c) for c in cells if c), question, *columns)
        if stem in ("option", "choice"):
            are_choices = is_lettered or needs_answers
        elif not stem:
            are_choices = is_lettered or (needs_answers and in_question < NEARLY_ALL)
        elif finder.share(str.__eq__, answer[0], columns[0]) == 1:
            are_choices = False  # They are other spellings of the answer.
        elif in_question >= NEARLY_ALL:
            are_choices = is_lettered and finder.share(lists_choices, question) < NEARLY_ALL
        else:
            are_choices = is_lettered or is_numbered
        if are_choices:
            return columns
    return ()


def _wrong_choice_columns(finder: ColumnFinder) -> Columns:
    """Finds wrong choices. One to a question is only a contrast, as in preference data, so some row must have two."""
    columns = tuple(name for name in finder.filled if _WRONG_CHOICE.fullmatch(plain_name(name)))
    has_two = columns and any(len(set(listed_choices([row.get(name) for name in columns]))) > 1 for row in finder.rows)
    return columns if has_two else ()
