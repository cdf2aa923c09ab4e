"""Counterfactual pairs in a file, one row a pair. docs/stress_tests.md lists the columns."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from grpo_jax.data.choices import chosen_letter
from grpo_jax.data.layout import snake_case
from grpo_jax.data.problem import Problem
from grpo_jax.data.rows import QUESTION_NAMES, problem_from_row, text_field
from grpo_jax.data.tables import Row, read_rows
from grpo_jax.errors import InputError, require
from grpo_jax.grading.grader import Grader
from grpo_jax.stress.counterfactual.pair import CounterfactualPair

FORMAT_VERSION = 1
DEFAULT_FAMILY = "other"

_SIDE_LABELS = {"changed": "changed|counterfactual|cf|modified", "ordinary": "ordinary|original|twin"}
_SIDE_COLUMNS = {
    side: re.compile(rf"(?:{labels})[_.]?(.+)|(.+?)_\(?(?:{labels})\)?") for side, labels in _SIDE_LABELS.items()
}
_ID = (("id", "pair_id"), ("unique_id", "problem_id", "question_id"))
_RECITED = (("recited", "recited_answer", "recitedanswer"),)
_FAMILY = (("family",), ("category",))
_ORIGINS = ("generated", "user", "model-written")
_DECIMAL_COMMA = re.compile(r"-?\d+(?:[. ]\d{3})*,(?:\d\d?|\d{4,})|-?0,\d+")
_NEEDS = "the columns question, answer, ordinary_question and ordinary_answer"


def read_pairs(path: str | Path) -> list[CounterfactualPair]:
    """The pairs of a CSV, TSV, JSON, JSONL or parquet file. Without an id column they are numbered from 1."""
    path = Path(path).expanduser()
    pairs = []
    row_of_id: dict[str, int] = {}
    row_of_question: dict[tuple[str, ...], int] = {}
    first_spelling: dict[str, str] = {}
    for position, (number, row) in enumerate(read_rows(path, _is_header, needs=_NEEDS), start=1):
        try:
            pair = _pair({snake_case(name): value for name, value in row.items()}, default_id=str(position))
            first = row_of_id.setdefault(pair.id, number)
            require(first == number, f"the id {pair.id!r} is also that of row {first}. Give each row its own.")
            first = row_of_question.setdefault((pair.changed.question, *pair.changed.choices), number)
            require(first == number, f"the changed question is also that of row {first}. Remove one of the rows.")
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
        family = unicodedata.normalize("NFKC", pair.family).casefold().rstrip(".")
        pairs.append(replace(pair, family=first_spelling.setdefault(family, pair.family)))
    require(pairs, f"{path} holds no pairs.")
    return pairs


def pair_rows(pairs: Sequence[CounterfactualPair]) -> list[dict[str, Any]]:
    """The rows from which `read_pairs` gives these pairs again."""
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
    return [grade.correct for grade in grader.grade([f"\\boxed{{{problem.answer}}}" for problem in given], wanted)]


def _same_answers(pair: CounterfactualPair) -> str:
    return (
        f"the answer {pair.changed.answer[:60]!r} is the same as the recited answer {pair.recited[:60]!r}, so reciting "
        "the ordinary rule would score as solving. Change the numbers until the rule matters, or remove the pair."
    )


def _is_header(cells: list[str]) -> bool:
    """One question column is enough, so that a file without twins is told what it lacks."""
    columns = dict.fromkeys(map(snake_case, cells))
    return len(columns) > 1 and any(_has_question(side) for side in _sides(columns))


def _has_question(row: Row) -> bool:
    return any(name in row for tier in QUESTION_NAMES for name in tier)


def _sides(row: Row) -> tuple[Row, Row]:
    """The changed problem's columns and the twin's, without their labels.

    Columns with no label go to the side whose question has none: `question` is the changed problem beside
    `ordinary_question`, and the twin beside `counterfactual_question`.
    """
    sides: dict[str, Row] = {side: {} for side in _SIDE_COLUMNS}
    unlabelled = dict(row)
    for side, pattern in _SIDE_COLUMNS.items():
        for found in filter(None, map(pattern.fullmatch, list(unlabelled))):
            _add_column(sides[side], found[1] or found[2], unlabelled.pop(found.string), side)
    if side_without_label := next((side for side in sides if not _has_question(sides[side])), None):
        for name, value in unlabelled.items():
            if name not in ("id", "level"):
                _add_column(sides[side_without_label], name, value, side_without_label)
    return sides["changed"], sides["ordinary"]


def _add_column(columns: Row, name: str, value: Any, side: str) -> None:
    require(
        columns.setdefault(name, value) == value,
        f"two columns give the {side} problem's {name}, and they differ. Rename the one that should not be read.",
    )


def _pair(row: Row, *, default_id: str) -> CounterfactualPair:
    version = text_field(row, (("format_version",),))
    require(
        re.fullmatch(rf"(?:{FORMAT_VERSION}(?:[.,]0+)?)?", version),
        f"the format_version is {version[:20]!r}, and only {FORMAT_VERSION} can be read. Upgrade grpo_jax.",
    )
    origin: Any = "-".join(text_field(row, (("origin",),)).lower().replace("_", " ").split()) or "user"
    require(
        origin in _ORIGINS,
        f"the origin {origin[:60]!r} is not one of {', '.join(_ORIGINS)}. Use one of those, or rename the column.",
    )
    pair_id = text_field(row, _ID) or default_id
    changed, ordinary = _twins(row, pair_id)
    pair = CounterfactualPair(
        id=pair_id,
        family=text_field(row, _FAMILY) or DEFAULT_FAMILY,
        changed=changed,
        ordinary=ordinary,
        recited=_recited(text_field(row, _RECITED) or ordinary.answer, changed.choices),
        level=changed.level,
        origin=origin,
    )
    require(
        changed.question.split() != ordinary.question.split(),
        "the question and its twin are the same. State the changed rule in one and the ordinary rule in the other.",
    )
    require(changed.answer != pair.recited, _same_answers(pair))
    for answer in (changed.answer, ordinary.answer, pair.recited):
        require(
            origin != "user" or not _DECIMAL_COMMA.fullmatch(answer),
            f"the answer {answer[:60]!r} could be a decimal or a list. Write a decimal as 3.5, and a list as 3, 5.",
        )
    return pair


def _twins(row: Row, pair_id: str) -> tuple[Problem, Problem]:
    """Choices that are given for one of the two are those of both."""
    sides = dict(zip(_SIDE_LABELS, _sides(row), strict=True))
    changed, ordinary = (_problem(columns, row, pair_id, side) for side, columns in sides.items())
    if changed.choices and not ordinary.choices:
        ordinary = _problem({**sides["ordinary"], "choices": changed.choices}, row, pair_id, "ordinary")
    elif ordinary.choices and not changed.choices:
        changed = _problem({**sides["changed"], "choices": ordinary.choices}, row, pair_id, "changed")
    require(changed.choices == ordinary.choices, "the twins' choices differ. Give both the same, in the same order.")
    return changed, ordinary


def _recited(answer: str, choices: tuple[str, ...]) -> str:
    if not choices:
        return answer
    letter = chosen_letter(answer, choices)
    if letter is None or letter not in ascii_uppercase[: len(choices)]:
        raise InputError(f"the recited answer {answer[:60]!r} is not one of the choices. Write its letter or its text.")
    return letter


def _problem(columns: Row, row: Row, pair_id: str, side: str) -> Problem:
    name, problem_id = "the changed problem" if side == "changed" else "the twin", f"{pair_id}/{side}"
    require(
        any(columns.get(column) not in (None, "") for tier in QUESTION_NAMES for column in tier),
        f"{name} is missing. Fill in its question or remove the row. "
        f"One row is one pair, with {_NEEDS}; this row has {', '.join(row):.200}.",
    )
    try:
        return problem_from_row({**columns, "id": problem_id, "level": row.get("level")}, default_id=problem_id)
    except InputError as error:
        raise InputError(f"in {name}, {error}") from None
