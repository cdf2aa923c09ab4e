"""run_dir/splits: a study's problem sets as JSONL, for other trainers."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import digits
from typing import Any

from grpo_jax.data.columns import stored_row
from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs.store import read_problem_file
from grpo_jax.runtime.storage import remove_file, write_jsonl

FORMAT_VERSION = 1

SplitRows = Sequence[Mapping[str, Any]]


def split_path(run_dir: Path, name: str) -> Path:
    return run_dir / "splits" / f"{name}.jsonl"


def problem_rows(problems: Iterable[Problem]) -> SplitRows:
    return [stored_row(problem) for problem in problems]


def write_splits(run_dir: Path, files: Mapping[str, SplitRows]) -> None:
    """Where `files` has a numbered series, the numbers that only an earlier design had are removed."""
    for name, rows in files.items():
        write_jsonl(split_path(run_dir, name), ({**row, "format_version": FORMAT_VERSION} for row in rows))
    for series in {name.rstrip(digits) for name in files} - files.keys():
        for path in sorted((run_dir / "splits").glob(f"{series}*.jsonl")):
            if path.stem not in files and path.stem.removeprefix(series).isdigit():
                remove_file(path)


def require_same_split(run_dir: Path, name: str, problems: Sequence[Problem]) -> None:
    """Models trained elsewhere on a saved split must not be scored under a design with another."""

    def content(split: Sequence[Problem]) -> set[tuple[str, str]]:
        return {(problem.id, "".join(problem.question.split())) for problem in split}

    path = split_path(run_dir, name)
    require(
        not path.exists() or content(read_problem_file(path)) == content(problems),
        f"{path} holds other problems than these settings give. Use the settings that wrote it, or another run_dir.",
    )
