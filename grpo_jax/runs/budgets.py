"""steps.json: how many steps the latest launch planned for each trained arm."""

from dataclasses import dataclass
from pathlib import Path

from grpo_jax.runs.store import read_value, write_value

FILE = "steps.json"


@dataclass(frozen=True)
class _Budgets:
    steps: dict[str, int]


def write_budgets(run_dir: Path, steps: dict[str, int]) -> None:
    write_value(run_dir / FILE, _Budgets(steps))


def read_budgets(run_dir: Path) -> dict[str, int]:
    """By the arm's name. Release 0.1.0 stored none."""
    return read_value(_Budgets, run_dir / FILE).steps if (run_dir / FILE).exists() else {}
