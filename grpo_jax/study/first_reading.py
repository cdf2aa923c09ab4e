"""A run that release 0.1.0 began goes on with the problems that it read, where today's readers give others."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import DataConfig, Splits
from grpo_jax.errors import InputError
from grpo_jax.runs.split_files import split_path
from grpo_jax.runs.store import problems_path, read_problem_file

AS_FIRST_READ = (
    "This run began with its problems as release 0.1.0 read them, and goes on so. That release could lose a question's "
    "context or choices, misread a numbered answer, and hold out repeats of DeepScaleR's train problems. A new run_dir "
    "reads them rightly."
)


def read_as_begun(load: Callable[[DataConfig], Splits], data: DataConfig, run_dir: Path) -> Splits:
    """The data is read again the old way, and not taken from the folder, so that changed data is still refused."""
    earlier = data.as_first_release()
    if earlier is None or not (stored := _stored(run_dir)):
        return load(data)
    with suppress(InputError):
        if _are_stored(today := load(data), stored):
            return today
    with suppress(InputError):
        if _are_stored(begun := load(earlier), stored):
            begun.notes.append(AS_FIRST_READ)
            return begun
    return load(data)


def _stored(run_dir: Path) -> dict[str, list[Problem]]:
    """A run's problems, or else the splits that were written for another trainer."""
    stored = {}
    for split in ("train", "test"):
        paths = (path for path in (problems_path(run_dir, split), split_path(run_dir, split)) if path.exists())
        with suppress(InputError, StopIteration):
            stored[split] = read_problem_file(next(paths))
    return stored


def _are_stored(splits: Splits, stored: Mapping[str, Sequence[Problem]]) -> bool:
    def content(problems: Sequence[Problem]) -> list[tuple[object, ...]]:
        return [(one.id, one.question, one.answer, one.choices) for one in problems]

    both = [(getattr(splits, name), problems) for name, problems in stored.items() if getattr(splits, name)]
    return all(content(read) == content(kept) for read, kept in both if kept)
