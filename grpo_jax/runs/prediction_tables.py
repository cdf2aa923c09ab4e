"""A plain table of predictions: a row for each response, or for each problem with its responses in a list."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import Row
from grpo_jax.errors import InputError, require
from grpo_jax.runs.prediction_rows import PredictionFile, as_series, first_text, flag, numbered, text_of, truth
from grpo_jax.runs.records import Record
from grpo_jax.runtime.storage import fingerprint

# In each of these, the first name that a table has is the one that is read.
ID = ("id", "problem_id", "question_id", "doc_id", "unique_id", "idx")
QUESTION = ("question", "problem", "prompt", "input", "query")
CORRECT = ("correct", "is_correct")
_REPLY = ("response", "completion", "model_response", "model_output", "generation", "output", "prediction")
RESPONSE = (*(name + plural for name in _REPLY for plural in ("", "s")), "generated_text")
# Any but the first may turn out to hold the model's own answer, which shows when the files disagree.
GOLD = ("gold", "gold_answer", "ground_truth", "correct_answer", "gt", "gts", "reference", "target", "answer")
CUT_OFF = ("cut_off", "truncated", "is_truncated")
FINISH = ("finish_reason", "finish_reasons", "stop_reason", "done_reason")
STEP = ("step", "global_step")
# Rows that differ in one of these come from several models, and are no copies of a problem.
MODEL = ("seed", "model", "model_name", "run", "arm", "checkpoint", "epoch")

OUT_OF_TOKENS = re.compile(r"(model_|max_)?length|max_(new_|output_)?tokens", re.I)
NEEDS = "an id or question column, and a correct or response column"

_Rows = Sequence[tuple[int, Row]]


def is_header(names: list[str]) -> bool:
    spelt = set(map(_spelt, names))
    return not spelt.isdisjoint((*ID, *QUESTION)) and not spelt.isdisjoint((*CORRECT, *RESPONSE))


def read_prediction_table(path: Path, typed: _Rows) -> PredictionFile:
    rows = [(number, {_spelt(name): value for name, value in row.items()}) for number, row in typed]
    filled = {name for _, row in rows for name, value in row.items() if value not in (None, "")}
    require(
        not filled.isdisjoint((*CORRECT, *RESPONSE)),
        f"{path} holds neither verdicts nor responses. It needs {NEEDS}; it has {', '.join(rows[0][1]):.200}.",
    )
    if templates := _template_names(rows, filled):
        rows = [(number, {name: row[name] for name in row if name not in templates}) for number, row in rows]
    table = _Table(path, filled - templates)
    by_step = table.by_step(rows)
    return as_series(replace(table.read(of_step), step=step) for step, of_step in by_step.items())


def _template_names(rows: _Rows, filled: set[str]) -> set[str]:
    """Beside ids, a prompt column that never varies names a template. As a question it would make all one problem."""
    names = filled.intersection(QUESTION[1:])
    if not names or len({first_text(row, ID) for _, row in rows}) == 1:
        return set()
    return {name for name in names if all(row.get(name) == rows[0][1].get(name) for _, row in rows)}


class _Table:
    def __init__(self, path: Path, filled: set[str]) -> None:
        def column(names: Sequence[str]) -> str:
            return next((name for name in names if name in filled), "")

        self.path, self.ids = path, [name for name in ID if name in filled]
        self.question, self.gold, self.step = column(QUESTION), column(GOLD), column(STEP)
        self.correct, self.response = column(CORRECT), column(RESPONSE)
        self.cut_off, self.finish = column(CUT_OFF), column(FINISH)
        self.of_reply = {
            *ID,
            *STEP,
            *MODEL,
            "sample",
            "lenient",
            self.correct,
            self.response,
            self.cut_off,
            self.finish,
        }

    def by_step(self, rows: _Rows) -> Mapping[int | None, _Rows]:
        """A step column that varies while no problem comes twice counts something other than training."""
        if not self.step:
            return {None: rows}
        steps = [_whole_number(text_of(row.get(self.step))) for _, row in rows]
        if len(set(steps)) == 1 and (
            steps[0] is not None or len({text_of(row.get(self.step)) for _, row in rows}) == 1
        ):
            return {steps[0]: rows}
        if len({self._key(number, row) for number, row in rows}) == len(rows):
            return {None: rows}
        by_step: dict[int | None, list[tuple[int, Row]]] = defaultdict(list)
        for step, (number, row) in zip(steps, rows, strict=True):
            if step is None:
                raise InputError(
                    f"{self.path}, row {number}: {self.step} is {text_of(row.get(self.step))[:40]!r}. "
                    "It must be a whole number of training steps, with no separators."
                )
            by_step[step].append((number, row))
        return dict(by_step)

    def read(self, rows: _Rows) -> PredictionFile:
        records: list[Record] = []
        answers: set[tuple[str, str]] = set()
        described: dict[str, Row | Problem] = {}
        traits: dict[str, dict[str, Any]] = {"gold answer": {}, "question": {}}
        first_of_id: dict[str, tuple[int, Row]] = {}
        first_of_key: dict[tuple[str, str], tuple[int, Row]] = {}
        for number, row in rows:
            problem_id, _ = key = self._key(number, row)
            if problem_id not in first_of_id and (description := self._description(row)):
                described[problem_id] = description
            self._require_copy(problem_id, (number, row), first_of_id.setdefault(problem_id, (number, row)))
            self._require_one_model(problem_id, (number, row), first_of_key.setdefault(key, (number, row)))
            for trait, name in (("gold answer", "gold"), ("question", "question")):
                if text := text_of(row.get(name)):
                    traits[trait][problem_id] = text
            if answer := text_of(row.get(self.gold or "solution")):
                answers.add((problem_id, answer))
            records += self._records(problem_id, number, row)
        return PredictionFile(
            path=self.path,
            records=numbered(records),
            traits=traits,
            described=described,
            answers=answers,
            graded=bool(self.correct),
        )

    def _key(self, number: int, row: Row) -> tuple[str, str]:
        """A row's problem and its sample's label. Without ids, a problem is known by its question and choices."""
        problem_id = first_text(row, self.ids)
        if not self.ids and self.question and (question := text_of(row.get(self.question))):
            problem_id = fingerprint([question.split(), first_text(row, ("choices", "options"))])
        if not problem_id:
            raise InputError(f"{self.path}, row {number} has no id. Name it in a column called {' or '.join(ID[:4])}.")
        return problem_id, text_of(row.get("sample"))

    def _description(self, row: Row) -> Row:
        description = {name: value for name, value in row.items() if name not in self.of_reply}
        gold = row.get(self.gold) if self.gold else None
        return description if gold is None else description | {"answer": gold}

    def _require_copy(self, problem_id: str, later: tuple[int, Row], first: tuple[int, Row]) -> None:
        if later[0] != first[0] and (name := _difference(later[1], first[1], ("question", "problem", "gold"))):
            raise InputError(
                f"{self.path}, row {later[0]}: id {problem_id!r} repeats row {first[0]} with another {name}. "
                "Give each problem its own id."
            )

    def _require_one_model(self, problem_id: str, later: tuple[int, Row], first: tuple[int, Row]) -> None:
        if later[0] != first[0] and (name := _difference(later[1], first[1], MODEL)):
            raise InputError(
                f"{self.path}, row {later[0]}: id {problem_id!r} repeats row {first[0]} with another {name}. "
                "Give each trained model its own file. Number its checkpoints in a column called step, and several "
                "samples of a problem in one called sample."
            )

    def _records(self, problem_id: str, number: int, row: Row) -> Iterator[Record]:
        names = filter(None, (self.correct, self.response, self.cut_off, self.finish, "lenient"))
        cells = {name: _per_sample(row.get(name)) for name in names}
        count = len(cells[self.correct or self.response])
        where = f"{self.path}, row {number}"
        require(count, f"{where}: {self.correct or self.response} is an empty list.")
        for sample in range(count):
            # A list of another length, such as all the responses behind one vote, is of no single sample.
            cell = {name: values[sample] for name, values in cells.items() if len(values) == count}
            finish = cell.get(self.finish)
            yield Record(
                set="test",
                step=0,
                id=problem_id,
                sample=0,
                response=cell.get(self.response, ""),
                gold="",
                correct=bool(self.correct) and truth(cell[self.correct], f"{where}: correct"),
                lenient=flag(cell.get("lenient", "")),
                cut_off=bool(OUT_OF_TOKENS.fullmatch(finish))
                if finish and not self.cut_off
                else flag(cell.get(self.cut_off, "")),
            )


def _per_sample(value: Any) -> list[str]:
    """A list holds one value a sample, unless it is a chat."""
    return list(map(_reply_text, value if isinstance(value, list) and not _is_chat(value) else [value]))


def _is_chat(value: list[Any]) -> bool:
    return bool(value) and all(isinstance(message, dict) and "role" in message for message in value)


def _reply_text(value: Any) -> str:
    """Of a chat, its last message. Servers also wrap a text, or the reason for stopping, in an object."""
    if isinstance(value, list) and _is_chat(value):
        value = value[-1]
    if isinstance(value, dict):
        value = next((value[name] for name in ("content", "text", "type") if name in value), value)
    return text_of(value)


def _difference(row: Row, other: Row, names: Sequence[str]) -> str | None:
    return next((name for name in names if text_of(row.get(name)) != text_of(other.get(name))), None)


def _whole_number(text: str) -> int | None:
    """1.000 and 1,000 may be one or a thousand, so they are neither."""
    if not re.fullmatch(r"[0-9]{1,9}(?:[.,]00?|(?:[.,][0-9]{1,9})?[eE]\+?0?[0-9])?", text):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None


def _spelt(name: str) -> str:
    return name.replace(" ", "_").replace("-", "_")
