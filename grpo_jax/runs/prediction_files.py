"""Per-problem predictions made elsewhere: our records, a plain table, or lm-evaluation-harness's logged samples."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from grpo_jax.data.tables import Row, read_rows
from grpo_jax.errors import InputError, require
from grpo_jax.runs import store
from grpo_jax.runs.records import Record, Scoring

ID_COLUMNS = ("id", "problem_id", "question_id", "doc_id")
CORRECT_COLUMNS = ("correct", "is_correct")
TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "right", "correct"), True),
    **dict.fromkeys(("false", "no", "n", "f", "wrong", "incorrect"), False),
}
HARNESS_FIELDS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}


@dataclass(frozen=True, kw_only=True)
class PredictionFile:
    """`traits[name][id]` is what the file tells of how a problem was posed and graded, to compare with other files."""

    path: Path
    records: list[Record]
    traits: dict[str, dict[str, Any]]
    questions: dict[str, str] = field(default_factory=dict)
    scoring: Scoring | None = None

    @property
    def samples(self) -> int:
        return 1 + max(record.sample for record in self.records)


def read_predictions(path: Path, *, metric: str | None = None, filter: str | None = None) -> PredictionFile:
    rows = read_rows(path, _is_header, needs="an id column and a correct column")
    require(rows, f"{path} has no predictions.")
    if "filtered_resps" in rows[0][1]:
        return _from_harness(path, rows, metric, filter)
    require(
        metric is None and filter is None,
        f"{path} is not an lm-evaluation-harness log, so predictions.metric and predictions.filter do not apply to it.",
    )
    if "format_version" in rows[0][1] and path.suffix == ".jsonl":
        return _from_records(path)
    return _from_table(path, rows)


def _is_header(names: list[str]) -> bool:
    spelt = {name.replace(" ", "_") for name in names}
    return not spelt.isdisjoint(ID_COLUMNS) and not spelt.isdisjoint(CORRECT_COLUMNS)


def _from_records(path: Path) -> PredictionFile:
    in_run = path.name == "predictions.jsonl" and store.is_finished(path.parent)
    result = store.read_result(path.parent) if in_run else None
    records = result.predictions if result else store.read_records(path)
    require(len({record.step for record in records}) == 1, f"{path} holds several steps. Give a predictions.jsonl.")
    return PredictionFile(
        path=path,
        records=_number_samples(path, [(line, str(r.sample), r) for line, r in enumerate(records, start=1)]),
        traits={"gold answer": {record.id: record.gold for record in records if record.gold}},
        scoring=result.scoring if result else None,
    )


def _from_table(path: Path, rows: Sequence[tuple[int, Row]]) -> PredictionFile:
    found, questions = [], {}
    for number, typed in rows:
        row = {name.replace(" ", "_"): value for name, value in typed.items()}
        where = f"{path}, row {number}"
        problem_id = _first(row, ID_COLUMNS)
        require(problem_id, f"{where} has no id. Name it in a column called {' or '.join(ID_COLUMNS)}.")
        correct = _truth(_first(row, CORRECT_COLUMNS), f"{where}: correct")
        record = _record(problem_id, correct, response=_first(row, ("response",)), gold=_first(row, ("gold",)))
        found.append((number, _first(row, ("sample",)), record))
        if question := _first(row, ("question",)):
            questions[problem_id] = question
    records = _number_samples(path, found)
    traits = {"gold answer": {record.id: record.gold for record in records if record.gold}, "question": questions}
    return PredictionFile(path=path, records=records, traits=traits, questions=questions)


def _from_harness(
    path: Path, rows: Sequence[tuple[int, Row]], metric: str | None, filter: str | None
) -> PredictionFile:
    """The harness logs one row for each problem and filter, with one field for each metric."""
    filter = _choose(path, "filter", filter, {str(row.get("filter", "none")) for _, row in rows})
    rows = [(number, row) for number, row in rows if str(row.get("filter", "none")) == filter]
    first = rows[0][1]
    unlisted = [name for name in first if name not in HARNESS_FIELDS and not name.endswith("_hash")]
    metric = _choose(path, "metric", metric, [str(name) for name in first.get("metrics") or unlisted])

    found, questions = [], {}
    traits: dict[str, dict[str, Any]] = defaultdict(dict)
    for number, row in rows:
        problem_id = _first(row, ("doc_id",))
        require(problem_id, f"{path}, row {number} has no doc_id.")
        correct = _truth(_first(row, (metric.lower(),)), f"{path}, row {number}: {metric}")
        request = _inside(row, "arguments", "gen_args_0")
        response, settings = _inside(row, "resps", 0, 0), _inside(request, "arg_1")
        # A multiple-choice task logs log-likelihoods in place of a response, and a choice in place of settings.
        response = response if isinstance(response, str) else ""
        found.append((number, "", _record(problem_id, correct, response=response, gold=_first(row, ("target",)))))
        question = _inside(row, "doc", "question") or _inside(row, "doc", "problem") or _inside(request, "arg_0")
        questions[problem_id] = str(question or "")
        for name, value in {
            "problem": row.get("doc_hash"),
            "prompt": row.get("prompt_hash"),
            "gold answer": row.get("target_hash"),
            "decoding": settings if isinstance(settings, dict) else None,
            "grader": f"{metric}, {filter}",
        }.items():
            if value is not None:
                traits[f"logged {name}"][problem_id] = value
    return PredictionFile(path=path, records=_number_samples(path, found), traits=dict(traits), questions=questions)


def _choose(path: Path, kind: str, wanted: str | None, offered: Collection[str]) -> str:
    require(offered, f"{path} has no {kind}. It was logged without scores.")
    names = ", ".join(map(repr, sorted(offered)))
    if wanted is None:
        require(len(offered) == 1, f"{path} has several {kind}s: {names}. Choose one with predictions.{kind}=NAME.")
        return next(iter(offered))
    require(wanted in offered, f"{path} has no {kind} {wanted!r}. It has {names}.")
    return wanted


def _inside(value: Any, *keys: str | int) -> Any:
    for key in keys:
        if isinstance(key, str):
            value = value.get(key) if isinstance(value, dict) else None
        else:
            value = value[key] if isinstance(value, list) and len(value) > key else None
    return value


def _first(row: Row, names: Sequence[str]) -> str:
    return next((str(row[name]).strip() for name in names if row.get(name) is not None), "")


def _truth(text: str, where: str) -> bool:
    if text.lower() in TRUTH:
        return TRUTH[text.lower()]
    with suppress(ValueError):
        if (number := float(text.replace(",", "."))) in (0, 1):
            return number == 1
    raise InputError(f"{where} is {repr(text[:40]) if text else 'empty'}. It must be 1 or 0, or true or false.")


def _record(problem_id: str, correct: bool, *, response: str, gold: str) -> Record:
    return Record(set="test", step=0, id=problem_id, sample=0, response=response, gold=gold, correct=correct)


def _number_samples(path: Path, found: Sequence[tuple[int, str, Record]]) -> list[Record]:
    """Takes (row, sample label, record), and numbers each problem's samples from 0."""
    first_row: dict[tuple[str, str], int] = {}
    counts: Counter[str] = Counter()
    records = []
    for number, label, record in found:
        if (record.id, label) in first_row:
            raise InputError(
                f"{path}, row {number}: id {record.id!r} repeats row {first_row[record.id, label]}. "
                "Give each seed its own file, and number several samples of a problem in a column called sample."
            )
        first_row[record.id, label] = number
        records.append(replace(record, sample=counts[record.id]))
        counts[record.id] += 1
    (_, most), *_ = ranked = counts.most_common()
    short_id, fewest = ranked[-1]
    require(
        fewest == most, f"{path} is cut short: id {short_id!r} has {fewest} of the {most} samples that others have."
    )
    return records
