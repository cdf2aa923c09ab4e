"""Reads a plain table of predictions: a row for each response, or for each problem with its responses in a list."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from grpo_jax.data.cells import look_up, plain_name
from grpo_jax.data.column_map import NAMES, QUESTION_NAMES, ColumnFinder, ColumnMap, is_column_name
from grpo_jax.data.gold_answers import answer_in_solution, gold_text, require_plain_numbers
from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import FileRows, Row
from grpo_jax.errors import InputError, require
from grpo_jax.runs.prediction_rows import PredictionFile, as_series, flag, numbered, text_of, truth
from grpo_jax.runs.records import Record
from grpo_jax.runtime.storage import fingerprint

_REPLY = ("response", "completion", "model_response", "model_output", "generation", "output", "prediction")
_REPLY_NAMES = {
    "correct": ("correct", "is_correct"),
    "response": (*(name + plural for name in _REPLY for plural in ("", "s")), "generated_text"),
    "lenient": ("lenient",),
    "cut_off": ("cut_off", "truncated", "is_truncated"),
    "finish_reason": ("finish_reason", "finish_reasons", "stop_reason", "done_reason"),
    "sample": ("sample",),
    "step": ("step", "global_step"),
}
# These may be graded in degrees, so they are verdicts only where every value is 0 or 1.
_SCORE_NAMES = ("acc", "accuracy", "exact_match", "score")
# Beside a response, a column called answer may hold the model's own, so the surer names come before it.
_GOLD_NAMES = ("gold", "gold_answer", "ground_truth", "correct_answer", "gt", "gts", "reference", "target")
# Rows that differ in one of these come from several models, and are no copies of a problem.
_MODEL_NAMES = ("seed", "model", "model_name", "run", "arm", "checkpoint", "epoch")
# In a row that has all of these, the seed is that of sampling.
_REQUEST_NAMES = ("max_tokens", "temperature", "top_p", "seed")
_KNOWN = {*_SCORE_NAMES, *(name for names in _REPLY_NAMES.values() for name in names)}
_OUT_OF_TOKENS = re.compile(r"(model_|max_)?length|max_(new_|output_)?tokens", re.I)
_OWN_IDS = "Give each problem its own id."
_OWN_FILES = (
    "Give each trained model its own file. Number its checkpoints in a column called step, and several samples of a "
    "problem in one called sample."
)

_Rows = Sequence[tuple[int, Row]]


def is_prediction_column(name: str) -> bool:
    return is_column_name(name) or plain_name(name) in _KNOWN


def read_prediction_table(table: FileRows) -> PredictionFile:
    """Reads the table's last step, with any earlier ones."""
    rows = table.all_good()
    reader = _PredictionReader(table, ColumnFinder([row for _, row in rows]))
    return as_series(replace(reader.read(of_step), step=step) for step, of_step in reader.by_step(rows).items())


def _prediction_columns(finder: ColumnFinder) -> ColumnMap:
    """Maps a table's columns to the fields of a prediction. Of a field's names, the first that it has is read."""

    def first(entries: Sequence[str]) -> tuple[str, ...]:
        return finder.first(" ".join(entries).split())

    def is_verdict(column: str) -> bool:
        cells = (row.get(column) for row in finder.rows)
        return all(flag(text) is not None for cell in cells for text in _per_sample(cell))

    names = _REPLY_NAMES | {"id": NAMES["id"], "answer": (*_GOLD_NAMES, *NAMES["answer"], "solution")}
    columns = {field: first(entries) for field, entries in names.items()}
    scores = (found for name in _SCORE_NAMES if (found := first([name])) and is_verdict(found[0]))
    columns["correct"] = columns["correct"] or next(scores, ())
    # Every response may be empty.
    empty = tuple(name for name in finder.present if plain_name(name) in _REPLY_NAMES["response"])
    columns["response"] = columns["response"] or empty[:1]
    questions = [column for name in QUESTION_NAMES for column in finder.spelt(name)]
    if columns["id"] and _varies(finder, columns["id"][0]):
        # A prompt that never varies names a template. As a question it would make all problems one.
        columns["template"] = tuple(
            name for name in questions if plain_name(name) != "question" and not _varies(finder, name)
        )
    columns["question"] = tuple(name for name in questions if name not in columns.get("template", ()))[:1]
    is_request = all(any(plain_name(column) == name for column in finder.present) for name in _REQUEST_NAMES)
    models = [name for name in _MODEL_NAMES if not (is_request and name == "seed")]
    columns["model"] = tuple(column for name in models for column in finder.spelt(name))
    require(
        (columns["correct"] or columns["response"]) and (columns["id"] or columns["question"]),
        "a table of predictions needs a column named id or question, and one named correct (with 1 or 0) or response.",
    )
    return ColumnMap(columns)


def _varies(finder: ColumnFinder, column: str) -> bool:
    return any(row.get(column) != finder.rows[0].get(column) for row in finder.rows)


class _PredictionReader:
    """Reads the rows of one table by its column map."""

    def __init__(self, table: FileRows, finder: ColumnFinder) -> None:
        self._path, self._separator = table.path, table.separator
        try:
            self._columns = _prediction_columns(finder)
        except InputError as error:
            raise InputError(f"{self._path}: {error}\n{finder.listing()}") from None
        of_reply = {column for field in (*_REPLY_NAMES, "id", "model", "template") for column in self._columns[field]}
        self._of_problem = [name for name in finder.present if name not in of_reply]
        # Under these names a column is surely the problem's own, so all rows with one id must agree on it.
        self._traits = {
            trait: column
            for trait, names in (("gold answer", ["gold"]), ("question", ["question", "problem"]))
            for column in finder.first(names)[:1]
            if column in self._of_problem
        }

    def by_step(self, rows: _Rows) -> Mapping[int | None, _Rows]:
        """Groups the rows by step. A word that never varies is none, nor is a number where no problem comes twice."""
        texts = [self._text(row, "step") for _, row in rows]
        if len(set(texts)) == 1 and not texts[0][:1].isdigit():
            return {None: rows}
        steps = list(map(_whole_number, texts))
        if len(set(steps)) > 1 and len({self._key(number, row) for number, row in rows}) == len(rows):
            return {None: rows}
        by_step: dict[int | None, list[tuple[int, Row]]] = defaultdict(list)
        for step, text, (number, row) in zip(steps, texts, rows, strict=True):
            require(
                step is not None,
                f"{self._path}, row {number}: {self._columns['step'][0]} is {text[:40]!r}. It must be a whole number "
                "of training steps, with no separators.",
            )
            by_step[step].append((number, row))
        return dict(by_step)

    def read(self, rows: _Rows) -> PredictionFile:
        records: list[Record] = []
        golds: dict[int, tuple[str, str]] = {}
        described: dict[str, Row | Problem] = {}
        traits: dict[str, dict[str, Any]] = {"gold answer": {}, "question": {}}
        first_of_id: dict[str, tuple[int, Row]] = {}
        first_of_key: dict[tuple[str, str], tuple[int, Row]] = {}
        for number, row in rows:
            problem_id, _ = key = self._key(number, row)
            try:
                if problem_id not in first_of_id and self._of_problem:
                    described[problem_id] = self._description(row)
                same_id = first_of_id.setdefault(problem_id, (number, row))
                same_sample = first_of_key.setdefault(key, (number, row))
                _require_same(row, same_id, self._traits.values(), problem_id, _OWN_IDS)
                _require_same(row, same_sample, self._columns["model"], problem_id, _OWN_FILES)
                if gold := self._gold(row):
                    golds[number] = problem_id, gold
                records += self._records(problem_id, row)
            except InputError as error:
                raise InputError(f"{self._path}, row {number}: {error}") from None
            for trait, column in self._traits.items():
                if text := text_of(row.get(column)):
                    traits[trait][problem_id] = text
        if not self._columns["correct"]:
            require_plain_numbers({number: gold for number, (_, gold) in golds.items()}, self._separator, self._path)
        return PredictionFile(
            path=self._path,
            records=numbered(records),
            traits=traits,
            described=described,
            answers=set(golds.values()),
            columns=self._columns.as_lists(),
            graded=bool(self._columns["correct"]),
        )

    def _text(self, row: Row, field: str) -> str:
        return text_of(self._columns.cell(row, field))

    def _key(self, number: int, row: Row) -> tuple[str, str]:
        """Returns a row's problem and its sample's label. Without ids, a problem is its question and its choices."""
        problem_id = self._text(row, "id")
        if not self._columns["id"] and (question := self._text(row, "question")):
            choices = look_up(row, "choices") or look_up(row, "options")
            problem_id = fingerprint([question.split(), text_of(choices)])
        if not problem_id:
            raise InputError(f"{self._path}, row {number} has no id. Fill it in, or remove the row.")
        return problem_id, self._text(row, "sample")

    def _description(self, row: Row) -> Row:
        description = {name: row[name] for name in self._of_problem if name in row}
        gold = self._columns.cell(row, "answer")
        return description if gold is None else description | {"answer": gold}

    def _gold(self, row: Row) -> str:
        """Returns the gold answer as text. A damaged one is refused if the responses still have to be graded."""
        if (cell := self._columns.cell(row, "answer")) is None:
            return ""
        try:
            text = gold_text(cell)
        except InputError:
            if isinstance(cell, str) and not self._columns["correct"]:
                raise
            return text_of(cell)
        return answer_in_solution(text)[0] if plain_name(self._columns["answer"][0]) == "solution" else text

    def _records(self, problem_id: str, row: Row) -> Iterator[Record]:
        fields = [field for field in _REPLY_NAMES if self._columns[field] and field not in ("sample", "step")]
        cells = {field: _per_sample(self._columns.cell(row, field)) for field in fields}
        count = len(cells[fields[0]])
        require(count, f"{self._columns[fields[0]][0]} is an empty list.")
        if fields[0] == "response" and not self._text(row, "finish_reason"):
            has_text = any(look_up(row, name) is not None for name in self._columns["response"])
            require(has_text, 'the response is missing. Answer its prompt again, or write "" for an empty reply.')
        for sample in range(count):
            # A list of another length, such as all the responses behind one vote, is of no single sample.
            cell = {field: values[sample] for field, values in cells.items() if len(values) == count}
            finish = "" if "cut_off" in cells else cell.get("finish_reason", "").strip()
            yield Record(
                set="test",
                step=0,
                id=problem_id,
                sample=0,
                response=cell.get("response", ""),
                gold="",
                correct="correct" in cell and truth(cell["correct"], "correct"),
                lenient=flag(cell.get("lenient", "")),
                cut_off=bool(_OUT_OF_TOKENS.fullmatch(finish)) if finish else flag(cell.get("cut_off", "")),
            )


def _per_sample(value: Any) -> list[str]:
    """Returns a cell's text for each sample. A list holds one value a sample, unless it is a chat."""
    return list(map(_reply_text, value if isinstance(value, list) and not _is_chat(value) else [value]))


def _is_chat(value: list[Any]) -> bool:
    return bool(value) and all(isinstance(message, dict) and "role" in message for message in value)


def _reply_text(value: Any) -> str:
    """Returns a value's text unchanged, from a chat's last message or from the object that a server wraps it in."""
    if isinstance(value, list) and _is_chat(value):
        value = value[-1]
    if isinstance(value, dict):
        value = next((value[name] for name in ("content", "text", "type") if name in value), value)
    return "" if value is None else str(value)


def _require_same(row: Row, first: tuple[int, Row], names: Iterable[str], key: str, hint: str) -> None:
    """Raises if a row differs in one of these columns from the first row with its id."""
    for name in names:
        if text_of(row.get(name)) != text_of(first[1].get(name)):
            raise InputError(f"id {key!r} repeats row {first[0]} with another {name}. {hint}")


def _whole_number(text: str) -> int | None:
    """Reads a whole number as a spreadsheet may write it. 1.000 and 1,000 may be one or a thousand, so are neither."""
    if not re.fullmatch(r"[0-9]{1,9}(?:[.,]00?|(?:[.,][0-9]{1,9})?[eE]\+?0?[0-9])?", text):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None
