"""Works out which problems prediction files answer, checks that all answer the same, and finds the copies."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from grpo_jax.data.cells import look_up, plain_name
from grpo_jax.data.column_map import NAMES, PROMPT_NAMES, QUESTION_NAMES, ColumnFinder, problem_columns
from grpo_jax.data.columns import as_json, other_columns
from grpo_jax.data.problem import Problem
from grpo_jax.data.rows import RowReader
from grpo_jax.data.tables import Row
from grpo_jax.errors import InputError, require
from grpo_jax.runs.prediction_rows import PredictionFile, text_of
from grpo_jax.runs.records import COPY_OF, Record, require_same_scoring


def require_comparable(files: Sequence[PredictionFile]) -> None:
    """Raises unless all files have the same ids and counts, and agree on all that they say of each problem."""
    scored = [(file.scoring, file.path) for file in files if file.scoring]
    for scoring, path in scored[1:]:
        require_same_scoring(scoring, path, *scored[0])
    known: dict[tuple[str, str], tuple[Any, PredictionFile]] = {}
    for file in files:
        _require_same_rows(files[0], file)
        for name, values in file.traits.items():
            for problem_id, value in values.items():
                expected, source = known.setdefault((name, problem_id), (value, file))
                if expected != value:
                    raise InputError(
                        f"{file.name} cannot be compared with {source.name}: they differ in the {name} of id "
                        f"{problem_id!r} ({value!r:.100} against {expected!r:.100})."
                    )


def _require_same_rows(one: PredictionFile, other: PredictionFile) -> None:
    smaller, larger = sorted((other, one), key=lambda file: len(file.counts))
    few, many = smaller.counts.keys(), larger.counts.keys()
    if absent := many - few:
        cause = "is cut short or holds fewer problems" if few < many else "holds other problems"
        raise InputError(
            f"{smaller.name} {cause}: it lacks {len(absent)} of the {len(many)} ids in {larger.name}, "
            f"such as {min(absent)!r}."
        )
    for problem_id, count in other.counts.items():
        if count != one.counts[problem_id]:
            raise InputError(
                f"{other.name} has {count} sample{'s' * (count > 1)} of id {problem_id!r} and {one.name} has "
                f"{one.counts[problem_id]}. They must agree: one may be cut short, or hold a row twice."
            )


def answers_differ(files: Sequence[PredictionFile]) -> bool:
    """Says whether a problem's answer varies, which shows that the column holds the models' own answers."""
    answers = set().union(*(file.answers for file in files))
    return len(answers) > len(dict(answers))


def described_problems(files: Sequence[PredictionFile], *, with_columns: bool) -> list[Problem]:
    """Returns the problems, as far as the files tell of them. `with_columns` keeps what the user's grader may read."""
    golds = {} if answers_differ(files) else {key: answer for file in files for key, answer in file.answers}
    fullest = min(files, key=_vagueness)
    described = {key: fullest.described.get(key, {}) for key in files[0].counts}
    rows = {key: row for key, row in described.items() if not isinstance(row, Problem)}
    problems = described | _read(rows, golds, fullest.columns, with_columns)
    # `matched` looks for a column of the same name in the test split.
    id_columns = [name for name in map(plain_name, fullest.columns.get("id", ())) if name != "id"]
    return [
        replace(one, id=key, columns=(one.columns if with_columns else {}) | dict.fromkeys(id_columns, key))
        for key, one in problems.items()
        if isinstance(one, Problem)
    ]


def _vagueness(file: PredictionFile) -> int:
    """Ranks a file by what it tells of its problems: all, the bare question, the prompt or nothing."""
    first = next(iter(file.described.values()), {})
    if isinstance(first, Problem):
        return -1
    return next((place for place, name in enumerate(QUESTION_NAMES) if look_up(first, name)), len(QUESTION_NAMES))


def _read(
    rows: Mapping[str, Row], golds: Mapping[str, str], of_file: Mapping[str, list[str]], with_columns: bool
) -> dict[str, Problem]:
    """Reads the rows as a file of problems is read, which finds their context, choices and final answers."""
    problems = {key: Problem(id=key, question="", answer=golds.get(key, "")) for key in rows}
    if not (rows and (golds or any(rows.values()))):
        return problems
    # The bare question is what a train split would repeat. A grader in TRL's form may want the whole prompt.
    names = (*(PROMPT_NAMES if with_columns else ()), *QUESTION_NAMES)
    asked = ColumnFinder(list(rows.values())).first(names)
    ignored = {*QUESTION_NAMES, *(() if "response" in of_file else ("text",))} - {"input", *map(plain_name, asked)}
    # The reader takes no row without a question.
    cells = {
        key: {name: value for name, value in row.items() if plain_name(name) not in ignored}
        | {"answer": problems[key].answer, **({} if asked else {"question": "?"})}
        for key, row in rows.items()
    }
    named = {"answer": ("answer",), "id": ()} | ({} if golds else {"solution": ()})
    columns = problem_columns(ColumnFinder(list(cells.values())), named, needs_answers=False, prefers_prompt=True)
    reader = RowReader(columns=columns, needs_answers=False, as_written=True)
    for key, problem in problems.items():
        with suppress(InputError):
            parsed = reader.read(cells[key], key)
            problem = replace(parsed.problem, answer=parsed.problem.answer or problem.answer)
            # A number among choices could be a text or a place, so it is left as it is.
            if not problem.answer.isdigit() and parsed.keys:
                problem = parsed.lettered()
        rest = {name: value for name, value in rows[key].items() if name not in asked}
        kept = other_columns(as_json(rest), problem) if with_columns else {}
        problems[key] = replace(problem, question=problem.question.strip() if asked else "", columns=kept)
    return problems


def matched(
    described: Sequence[Problem], test: Sequence[Problem], source: str, notes: list[str], *, in_order: bool = True
) -> list[Problem]:
    """Returns the test split's problems under the predictions' ids: matched by id, by place from 0, or by question.

    A place means something only where `test` is `in_order`, as the models were scored on it.
    """
    ids = [_plain_id(problem.id) for problem in described]
    by_id = {_plain_id(problem.id): problem for problem in test}
    by_question = {(_squeezed(problem.question), problem.choices): problem for problem in test}
    by_place = {str(place): problem for place, problem in enumerate(test)} if in_order and "0" in ids else {}
    name = next((name for name in NAMES["id"] if described[0].columns.get(name) == described[0].id), "")
    if name and any(look_up(problem.columns, name) is not None for problem in test):
        by_id, by_place = _by_column(test, name), {}
    elif in_order and not any(one.question or one.answer for one in described):
        _require_known_start(ids, test, source)
    attempts = {
        "id": [by_id.get(key) for key in ids],
        "place": [by_place.get(key) for key in ids],
        "question": [by_question.get((_squeezed(one.question), one.choices)) for one in described],
    }
    faults = {way: _mismatch(described, found) for way, found in attempts.items()}
    way = next((way for way, fault in faults.items() if not fault), None)
    if way is None:
        raise InputError(f"{source} does not hold the problems that the predictions answer: {faults['id']}.")
    if way == "place":
        notes.append(f"The predictions' ids were taken as the places of the problems in {source}, counted from 0.")
    found = [replace(problem, id=one.id) for one, problem in zip(described, attempts[way], strict=True) if problem]
    if (covered := len({(_squeezed(one.question), one.choices) for one in found})) < len(by_question):
        notes.append(f"The predictions cover {covered:,} of the {len(by_question):,} problems in {source}.")
    return found


def _plain_id(key: str) -> str:
    """Returns 7 for 7.0, which is how pandas saves it in a column with a gap."""
    return key.removesuffix(".0") if key.removesuffix(".0").isdigit() else key


def _by_column(test: Sequence[Problem], name: str) -> dict[str, Problem]:
    """Keys the problems by a column, without the values that different problems share."""
    by_value: dict[str, list[Problem]] = defaultdict(list)
    for problem in test:
        by_value[_plain_id(text_of(look_up(problem.columns, name)))].append(problem)
    return {value: same[0] for value, same in by_value.items() if len({one.question for one in same}) == 1}


def _require_known_start(ids: Sequence[str], test: Sequence[Problem], source: str) -> None:
    """Raises if bare ids name only inner rows of a numbered split, where they could count from 0 or from 1."""
    numbers = [str(number) for number in range(1, len(test) + 1)]
    require(
        [problem.id for problem in test] != numbers or not set(ids) <= set(numbers[:-1]),
        f"The predictions cover a part of {source}, and their ids could count its rows from 0 or from 1. Add a "
        "question or a gold column to them, or give a test file with only their problems and an id column.",
    )


def _mismatch(described: Sequence[Problem], found: Sequence[Problem | None]) -> str | None:
    other_answers = []
    for one, other in zip(described, found, strict=True):
        if other is None:
            return f"it has no id {one.id!r}"
        # Either may have an instruction round it.
        shorter, longer = sorted((_squeezed(one.question), _squeezed(other.question)), key=len)
        if shorter not in longer:
            return f"its id {one.id!r} is {other.question!r:.100}, and theirs is {one.question!r:.100}"
        if not one.question and one.answer and other.answer and not other.choices:
            other_answers += [one.id] * (_squeezed(one.answer) != _squeezed(other.answer))
    # Some answers may be spelt in another way, but where most differ the rows are out of step.
    if 2 * len(other_answers) > len(described):
        return f"most gold answers differ, such as that of id {other_answers[0]!r}"
    return None


def _squeezed(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class EqualSampleCounts:
    """Lays records out with equally many samples of every problem, as a run has. An id with more becomes copies."""

    problems: list[Problem]
    samples: int
    copy_ids: dict[str, list[str]]

    @classmethod
    def of(cls, problems: Sequence[Problem], counts: Mapping[str, int]) -> "EqualSampleCounts":
        samples, mark = math.gcd(*counts.values()), "#"
        while any(mark in key for key in counts):
            mark += "#"
        copy_ids = {
            key: [key, *(f"{key}{mark}{copy}" for copy in range(2, count // samples + 1))]
            for key, count in counts.items()
        }
        stored = [
            one if key == one.id else replace(one, id=key, columns=one.columns | {COPY_OF: one.id})
            for one in problems
            for key in copy_ids[one.id]
        ]
        return cls(stored, samples, copy_ids)

    def place(self, file: PredictionFile) -> list[Record]:
        golds = {problem.id: problem.answer for problem in self.problems}
        return [
            replace(
                record,
                set="test",
                step=file.step or 0,
                id=self.copy_ids[record.id][record.sample // self.samples],
                sample=record.sample % self.samples,
                gold=golds[record.id],
            )
            for record in file.records
        ]
