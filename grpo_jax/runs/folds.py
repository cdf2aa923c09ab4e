"""How a cross-fitted run divided its pool. Each seed is one split, and has an arm for each half."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from grpo_jax.runs.store import read_value, write_value

HALVES = ("a", "b")


@dataclass(frozen=True)
class _Halves:
    half_a: dict[int, list[str]]


def half_name(algorithm: str, half: str) -> str:
    return f"{algorithm}-half-{half}"


def write_halves(run_dir: Path, half_a: Mapping[int, Sequence[str]]) -> None:
    """By seed, the ids in half a. The rest of the pool is half b."""
    write_value(run_dir / "halves.json", _Halves({seed: list(ids) for seed, ids in half_a.items()}))


def read_halves(run_dir: Path) -> dict[int, list[str]]:
    return read_value(_Halves, run_dir / "halves.json").half_a
