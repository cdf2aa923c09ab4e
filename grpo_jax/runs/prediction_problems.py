"""The problems that prediction files answer: that all answer the same ones, what they are, and which are copies."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from grpo_jax.data.files import read_problems
from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import NumberText, Row
from grpo_jax.errors import InputError
from grpo_jax.runs.prediction_rows import PredictionFile, text_of
from grpo_jax.runs.prediction_tables import GOLD, QUESTION
from grpo_jax.runs.records import COPY_OF, Record, require_same_scoring


def require_comparable(files: Sequence[PredictionFile]) -> None:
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
    """A column whose answer to a problem varies holds the models' answers, and not the gold ones."""
    answers = set().union(*(file.answers for file in files))
    return len(answers) > len(dict(answers))


def described_problems(files: Sequence[PredictionFile], *, with_columns: bool) -> list[Problem]:
    """As far as the files tell of them. `with_columns` keeps what only the user's own grader reads."""
    golds = {} if answers_differ(files) else {key: answer for file in files for key, answer in file.answers}
    problems = []
    for key in files[0].counts:
        fullest = min((file.described[key] for file in files if key in file.described), key=_vagueness, default={})
        problem = fullest if isinstance(fullest, Problem) else _read(fullest, golds.get(key, ""), with_columns)
        problems.append(replace(problem, id=key, columns=problem.columns if with_columns else {}))
    return problems


def _vagueness(description: Row | Problem) -> int:
    if isinstance(description, Problem):
        return -1
    return next((place for place, name in enumerate(QUESTION) if description.get(name)), len(QUESTION))


def _read(description: Row, gold: str, with_columns: bool) -> Problem:
    """A row is read as it would be in a file of problems, which finds its choices and its final answer."""
    question = text_of(next(filter(None, map(description.get, QUESTION)), ""))
    problem = Problem(id="", question=question, answer=gold)
    if not (description or gold):
        return problem
    unread = set() if gold else {*GOLD, "solution"}
    # The bare question is what a train split would repeat. A grader in TRL's form may want the whole prompt.
    if (description.get("question") or description.get("problem")) and not with_columns:
        unread |= {"prompt", "messages"}
    row = {
        name: str(value) if isinstance(value, NumberText) and not with_columns else value
        for name, value in description.items()
        if name not in unread
    }
    if gold and row.keys().isdisjoint((*GOLD, "solution", "answerkey")):
        row["answer"] = gold
    with suppress(InputError):
        # The reader takes no row without a question.
        table = read_problems([row if question else row | {"question": "?"}], name="", needs_answers=False)
        problem = table.rows[0][1]
    # One row cannot show whether a number is a choice's text or its place, so it is left as it is.
    answer = gold if problem.choices and gold.isdigit() else problem.answer or gold
    return replace(problem, question=problem.question.strip() if question else "", answer=answer)


def matched(
    described: Sequence[Problem], test: Sequence[Problem], source: str, notes: list[str], *, in_order: bool = True
) -> list[Problem]:
    """The test split's problems under the predictions' ids: matched by id, by place from 0, or by question.

    A place means something only where `test` is `in_order`, as the models were scored on it.
    """
    ids = [problem.id for problem in described]
    by_id = {problem.id: problem for problem in test}
    by_question = {(_squeezed(problem.question), problem.choices): problem for problem in test}
    by_place = {str(place): problem for place, problem in enumerate(test)} if in_order and "0" in ids else {}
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
    found = [replace(problem, id=key) for key, problem in zip(ids, attempts[way], strict=True) if problem]
    if (covered := len({(_squeezed(one.question), one.choices) for one in found})) < len(by_question):
        notes.append(f"The predictions cover {covered:,} of the {len(by_question):,} problems in {source}.")
    return found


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
class SampleLayout:
    """A run has equally many samples of every problem. An id with more than that is stored as several copies."""

    problems: list[Problem]
    samples: int
    copy_ids: dict[str, list[str]]

    @classmethod
    def of(cls, problems: Sequence[Problem], counts: Mapping[str, int]) -> "SampleLayout":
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
