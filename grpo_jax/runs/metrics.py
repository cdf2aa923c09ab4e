"""Reading what an arm logged as it trained, and how long its work took."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo_jax.runs.store import read_value, write_value


@dataclass(frozen=True, kw_only=True)
class ArmTiming:
    """An arm's work in one launch, from loading its model to its last record."""

    seconds: float
    scoring_seconds: float
    responses: int


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """No score rests on these rows, so one that is damaged, or still being written, is passed over."""
    path, rows = folder / "metrics.jsonl", []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)]


def was_idle(folder: Path) -> bool:
    """Whether no step had anything to learn from. Rounding in the KL term can give such a step a gradient."""
    rows = read_metrics(folder)
    return bool(rows) and all(row.get("flat_groups") == 1 or row.get("grad_norm") == 0 for row in rows)


def write_timing(folder: Path, timing: ArmTiming) -> None:
    write_value(folder / "timing.json", timing)


def read_timing(folder: Path) -> ArmTiming | None:
    path = folder / "timing.json"
    return read_value(ArmTiming, path) if path.is_file() else None
