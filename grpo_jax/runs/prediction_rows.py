"""Holds what was read from a prediction file of any kind, and reads the cells that all kinds have."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import Row
from grpo_jax.errors import InputError
from grpo_jax.runs.records import Record, ScoringSetup, TrainingStats

TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "right", "correct"), True),
    **dict.fromkeys(("false", "no", "n", "f", "wrong", "incorrect"), False),
}


@dataclass(frozen=True, kw_only=True)
class PredictionFile:
    """One model's replies at one step, which is None where the file does not say. `earlier` has its other steps.

    `traits[name][id]` is what the file tells of how a problem was posed and graded, to compare with other files.
    `described[id]` is what it holds of the problem itself. `answers` has each (id, text) that may be a gold answer.
    In a file that is not `graded`, no record is correct yet. `columns` is a plain table's column map.
    """

    path: Path
    records: list[Record]
    traits: dict[str, dict[str, Any]]
    described: dict[str, Row | Problem] = field(default_factory=dict)
    answers: set[tuple[str, str]] = field(default_factory=set)
    columns: dict[str, list[str]] = field(default_factory=dict)
    graded: bool = True
    step: int | None = None
    earlier: tuple["PredictionFile", ...] = ()
    scoring: ScoringSetup | None = None
    effort: TrainingStats | None = None

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(record.id for record in self.records)

    @property
    def samples(self) -> int:
        return max(self.counts.values())

    @property
    def has_responses(self) -> bool:
        return not self.graded or any(record.response for record in self.records)

    @property
    def name(self) -> str:
        return f"{self.path} (step {self.step})" if self.step else str(self.path)


def as_series(steps: Iterable[PredictionFile]) -> PredictionFile:
    """Returns the last step, with the others as its `earlier`."""
    *earlier, last = sorted(steps, key=lambda file: file.step or 0)
    return replace(last, earlier=tuple(earlier))


def numbered(records: Iterable[Record]) -> list[Record]:
    """Numbers each problem's samples from 0."""
    counts: Counter[str] = Counter()
    result = []
    for record in records:
        result.append(record if record.sample == counts[record.id] else replace(record, sample=counts[record.id]))
        counts[record.id] += 1
    return result


def text_of(value: Any) -> str:
    return "" if value is None else str(value).strip()


def flag(text: str) -> bool | None:
    """Reads a yes or a no in any usual spelling, and returns None for anything else."""
    if (word := text.strip().lower()) in TRUTH:
        return TRUTH[word]
    with suppress(ValueError):
        if (number := float(text.replace(",", "."))) in (0, 1):
            return number == 1
    return None


def truth(text: str, where: str) -> bool:
    if (value := flag(text)) is None:
        raise InputError(f"{where} is {repr(text[:40]) if text else 'empty'}. It must be 1 or 0, or true or false.")
    return value
