"""Reads and writes counterfactual pairs in a file, one row a pair. docs/stress_tests.md lists the columns."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from grpo_jax.data.cells import cell_text, look_up, plain_name
from grpo_jax.data.choices import chosen_letter
from grpo_jax.data.column_map import QUESTION_NAMES, ColumnFinder, ColumnMap, is_column_name, problem_columns
from grpo_jax.data.gold_answers import gold_text, require_plain_numbers
from grpo_jax.data.problem import Problem
from grpo_jax.data.rows import ParsedRow, RowReader
from grpo_jax.data.tables import Row, read_table
from grpo_jax.errors import InputError, require
from grpo_jax.grading.grader import Grader
from grpo_jax.stress.counterfactual.pair import CounterfactualPair

FORMAT_VERSION = 1
DEFAULT_FAMILY = "other"

_SIDE_COLUMNS = {
    side: re.compile(rf"(?:{labels})[_.]?(.+)|(.+?)_\(?(?:{labels})\)?")
    for side, labels in {"changed": "changed|counterfactual|cf|modified", "ordinary": "ordinary|original|twin"}.items()
}
_SIDE_TITLES = {"changed": "the changed problem", "ordinary": "the twin"}
_PAIR_NAMES = {
    "id": ("id pair_id", "unique_id", "problem_id", "question_id"),
    "recited": ("recited recited_answer recitedanswer",),
    "family": ("family", "category"),
    "origin": ("origin",),
    "format_version": ("format_version",),
}
_ORIGINS = ("generated", "user", "model-written")
_NEEDS = "One row is one pair, with the columns question, answer, ordinary_question and ordinary_answer."


def read_pairs(path: str | Path) -> list[CounterfactualPair]:
    """Reads the pairs of a CSV, TSV, Excel, JSON, JSONL or parquet file. Without ids they are numbered from 1."""
    path = Path(path).expanduser()
    table = read_table(path, lambda name: is_column_name(_side_and_name(name)[1]))
    rows = table.all_good()
    require(rows, f"{path} holds no pairs. {_NEEDS}")
    finder = ColumnFinder([row for _, row in rows])
    try:
        reader = _PairReader(finder)
    except InputError as error:
        raise InputError(f"{path}: {error} {_NEEDS}\n{finder.listing()}") from None
    pairs = []
    row_of_id: dict[str, int] = {}
    row_of_question: dict[tuple[str, ...], int] = {}
    first_spelling: dict[str, str] = {}
    for position, (number, row) in enumerate(rows, start=1):
        try:
            pair = reader.read(row, default_id=str(position))
            first = row_of_id.setdefault(pair.id, number)
            require(first == number, f"the id {pair.id!r} is also that of row {first}. Give each row its own.")
            first = row_of_question.setdefault((pair.changed.question, *pair.changed.choices), number)
            require(first == number, f"the changed question is also that of row {first}. Remove one of the rows.")
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
        for answer in (pair.changed.answer, pair.ordinary.answer, pair.recited) if pair.origin == "user" else ():
            require_plain_numbers({number: answer}, table.separator, path)
        family = unicodedata.normalize("NFKC", pair.family).casefold().rstrip(".")
        pairs.append(replace(pair, family=first_spelling.setdefault(family, pair.family)))
    return pairs


def pair_rows(pairs: Sequence[CounterfactualPair]) -> list[dict[str, Any]]:
    """Returns the rows from which `read_pairs` gives these pairs again."""
    with_solutions = any(pair.changed.solution or pair.ordinary.solution for pair in pairs)
    with_choices = any(pair.changed.choices for pair in pairs)
    fields = ("question", "answer", "solution") if with_solutions else ("question", "answer")
    return [
        {
            "format_version": FORMAT_VERSION,
            "id": pair.id,
            "family": pair.family,
            "level": pair.level,
            "origin": pair.origin,
            **{field: getattr(pair.changed, field) for field in fields},
            **{f"ordinary_{field}": getattr(pair.ordinary, field) for field in fields},
            "recited": pair.recited,
            **({"choices": list(pair.changed.choices)} if with_choices else {}),
        }
        for pair in pairs
    ]


def check_pairs(pairs: Sequence[CounterfactualPair], grader: Grader) -> None:
    """Refuses a pair with an answer that the grader cannot read, or in which it cannot tell reciting from solving."""
    changed, ordinary = [pair.changed for pair in pairs], [pair.ordinary for pair in pairs]
    recited = [replace(pair.changed, answer=pair.recited) for pair in pairs]
    for name, problems in (("answer", changed), ("twin's answer", ordinary), ("recited answer", recited)):
        for pair, problem, right in zip(pairs, problems, _is_right(problems, problems, grader), strict=True):
            require(
                right,
                f"Pair {pair.id!r}: the {name} {problem.answer[:60]!r} does not grade as right against itself. "
                "Write it as it would stand inside \\boxed{}, with its braces balanced.",
            )
    # Both ways round, since the grader is not symmetric: 101 is right for 101_2, and not the reverse.
    for pair, *same in zip(
        pairs, _is_right(recited, changed, grader), _is_right(changed, recited, grader), strict=True
    ):
        require(not any(same), f"Pair {pair.id!r}: {_same_answers(pair)}")


def _is_right(given: Sequence[Problem], wanted: Sequence[Problem], grader: Grader) -> list[bool]:
    return [
        bool(grade.correct) for grade in grader.grade([f"\\boxed{{{problem.answer}}}" for problem in given], wanted)
    ]


def _same_answers(pair: CounterfactualPair) -> str:
    return (
        f"the answer {pair.changed.answer[:60]!r} is the same as the recited answer {pair.recited[:60]!r}, so reciting "
        "the ordinary rule would score as solving. Change the numbers until the rule matters, or remove the pair."
    )


def _side_and_name(column: str) -> tuple[str | None, str]:
    """Splits a column's name into the side that it labels, if any, and the rest."""
    for side, pattern in _SIDE_COLUMNS.items():
        if found := pattern.fullmatch(plain_name(column)):
            return side, found[1] or found[2]
    return None, plain_name(column)


class _PairReader:
    """Reads the rows of one file as pairs, with a column map for each of the two problems.

    Columns with no label go to the side whose question has none: `question` is the changed problem beside
    `ordinary_question`, and the twin beside `counterfactual_question`. If both have labels, they go to both.
    """

    def __init__(self, finder: ColumnFinder) -> None:
        self._own = ColumnMap({field: finder.first(names) for field, names in _PAIR_NAMES.items()})
        labelled = {column: _side_and_name(column) for column in finder.present}
        asking = {side for side, name in labelled.values() if name in QUESTION_NAMES}
        unlabelled_side = next((side for side in _SIDE_COLUMNS if side not in asking), None)
        self._names: dict[str, dict[str, str]] = {}
        for side in _SIDE_COLUMNS:
            self._names[side] = {
                column: name
                for column, (label, name) in labelled.items()
                if label == side or (not label and (unlabelled_side in (side, None) or name == "level"))
            }
        self._readers = {}
        for side, title in _SIDE_TITLES.items():
            with _blaming(f"for {title}"):
                of_side = ColumnFinder([self._cells(row, side) for row in finder.rows])
                columns = problem_columns(of_side, {"id": ()}, needs_answers=True, prefers_prompt=False)
            self._readers[side] = RowReader(columns=columns)

    def read(self, row: Row, default_id: str) -> CounterfactualPair:
        own = {field: cell_text(self._own.cell(row, field), field) for field in _PAIR_NAMES if field != "recited"}
        require(
            re.fullmatch(rf"(?:{FORMAT_VERSION}(?:[.,]0+)?)?", own["format_version"]),
            f"the format_version is {own['format_version'][:20]!r}, and only {FORMAT_VERSION} can be read. "
            "Upgrade grpo_jax.",
        )
        origin: Any = "-".join(own["origin"].lower().replace("_", " ").split()) or "user"
        require(
            origin in _ORIGINS,
            f"the origin {origin[:60]!r} is not one of {', '.join(_ORIGINS)}. Use one of those, or rename the column.",
        )
        pair_id = own["id"] or default_id
        changed, ordinary = self._twins(row, pair_id)
        pair = CounterfactualPair(
            id=pair_id,
            family=own["family"] or DEFAULT_FAMILY,
            changed=changed,
            ordinary=ordinary,
            recited=_recited(gold_text(self._own.cell(row, "recited")) or ordinary.answer, changed.choices),
            level=changed.level,
            origin=origin,
        )
        require(
            changed.question.split() != ordinary.question.split(),
            "the question and its twin are the same. State the changed rule in one and the ordinary rule in the other.",
        )
        require(changed.answer != pair.recited, _same_answers(pair))
        return pair

    def _cells(self, row: Row, side: str) -> Row:
        cells: Row = {}
        for column, name in self._names[side].items():
            value = look_up(row, column)
            require(
                cells.setdefault(name, value) == value,
                f"two columns give its {name}, and they differ. Rename the one that should not be read.",
            )
        return cells

    def _twins(self, row: Row, pair_id: str) -> tuple[Problem, Problem]:
        """Reads the two problems. Choices that are given for one of them are those of both."""
        parsed = {}
        for side, reader in self._readers.items():
            with _blaming(f"in {_SIDE_TITLES[side]}"):
                parsed[side] = reader.read(self._cells(row, side), f"{pair_id}/{side}")
                require(not parsed[side].unreadable, " ".join(parsed[side].unreadable.values()))
        shared = max((one.choices for one in parsed.values()), key=lambda choices: len(choices.texts))
        for side, one in parsed.items():
            if shared.texts and not one.choices.texts:
                parsed[side] = ParsedRow(replace(one.problem, choices=shared.texts), shared, (one.problem.answer,))
        changed, ordinary = (one.lettered() for one in parsed.values())
        require(changed.choices == ordinary.choices, "the twins' choices differ. Give both the same, in one order.")
        return changed, ordinary


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Puts the place before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}, {error}") from None


def _recited(answer: str, choices: tuple[str, ...]) -> str:
    if not choices:
        return answer
    letter = chosen_letter(answer, choices)
    if letter is None or letter not in ascii_uppercase[: len(choices)]:
        raise InputError(f"the recited answer {answer[:60]!r} is not one of the choices. Write its letter or its text.")
    return letter
