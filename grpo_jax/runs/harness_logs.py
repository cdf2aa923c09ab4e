"""Reads the samples that lm-evaluation-harness logs: a row for each problem and filter, a field for each metric."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from grpo_jax.data.cells import look_up
from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import Row
from grpo_jax.errors import InputError, require
from grpo_jax.runs.prediction_rows import PredictionFile, numbered, text_of, truth
from grpo_jax.runs.records import Record

FIELDS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}

_Rows = Sequence[tuple[int, Row]]


def is_harness_row(row: Row) -> bool:
    return "filtered_resps" in row


def read_harness_log(path: Path, rows: _Rows, metric: str | None, filter: str | None) -> PredictionFile:
    for number, row in rows:
        require(text_of(row.get("doc_id")), f"{path}, row {number} has no doc_id.")
    filter, rows = _of_filter(path, rows, filter)
    first = rows[0][1]
    unlisted = [name for name in first if name not in FIELDS and not name.endswith("_hash")]
    metric = _choose(path, "metric", metric, [str(name) for name in first.get("metrics") or unlisted])

    records, answers = [], set()
    described: dict[str, Row | Problem] = {}
    traits: dict[str, dict[str, Any]] = defaultdict(dict)
    for number, row in rows:
        problem_id, gold = text_of(row.get("doc_id")), text_of(row.get("target"))
        correct = truth(text_of(look_up(row, metric)), f"{path}, row {number}: {metric}")
        request = _inside(row, "arguments", "gen_args_0")
        response, settings = _inside(row, "resps", 0, 0), _inside(request, "arg_1")
        # A multiple-choice task logs log-likelihoods in place of a response, and a choice in place of settings.
        response = response if isinstance(response, str) else ""
        records.append(
            Record(set="test", step=0, id=problem_id, sample=0, response=response, gold=gold, correct=correct)
        )
        description = _description(row.get("doc"), _inside(request, "arg_0"))
        require(
            described.setdefault(problem_id, description) == description,
            f"{path}, row {number}: doc_id {problem_id} is that of another problem too. Give the log of one task.",
        )
        answers |= {(problem_id, gold)} if gold else set()
        for name, value in {
            "problem": row.get("doc_hash"),
            "prompt": row.get("prompt_hash"),
            "gold answer": row.get("target_hash"),
            "decoding": settings if isinstance(settings, dict) else None,
            "grader": f"{metric}, {filter}",
        }.items():
            if value is not None:
                traits[f"logged {name}"][problem_id] = value
    return PredictionFile(
        path=path, records=numbered(records), traits=dict(traits), described=described, answers=answers
    )


def _of_filter(path: Path, rows: _Rows, wanted: str | None) -> tuple[str, _Rows]:
    """Picks one filter's rows. Older logs name none, so there a problem's k-th row is that of filter k."""
    ids = [text_of(row.get("doc_id")) for _, row in rows]
    counts = Counter(ids)
    most = max(counts.values())
    if most == 1 or any("filter" in row for _, row in rows):
        names = [str(row.get("filter", "none")) for _, row in rows]
        wanted = _choose(path, "filter", wanted, set(names))
    else:
        short = min(counts, key=counts.__getitem__)
        require(
            counts[short] == most,
            f"{path} is cut short: doc_id {short} has {counts[short]} of the {most} rows, one for each filter, "
            "that others have.",
        )
        seen: Counter[str] = Counter()
        names = []
        for problem_id in ids:
            seen[problem_id] += 1
            names.append(str(seen[problem_id]))
        if wanted is None or wanted not in names:
            raise InputError(
                f"{path} has {most} rows for each problem: this release of lm-evaluation-harness logs one unnamed row "
                "for each filter, in the order of the task's filter_list. Choose one by its place, from "
                f"predictions.filter=1 to predictions.filter={most}."
            )
    return wanted, [row for row, name in zip(rows, names, strict=True) if name == wanted]


def _description(doc: Any, prompt: Any) -> Row:
    """Returns the benchmark's own row or, where that has no question, the prompt that was made of it."""
    row = {name.lower(): value for name, value in doc.items()} if isinstance(doc, dict) else {}
    return row if row.get("question") or row.get("problem") else {"question": str(prompt or "")}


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
