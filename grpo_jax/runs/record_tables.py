"""A file of records as arrays. The responses stay on the disk until one is asked for, as a run can have millions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import numpy as np
from jaxtyping import Float, Int

from grpo_jax.errors import InputError
from grpo_jax.runs import store
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.records import Record

FLAGS = ("correct", "lenient", "cut_off", "recited", "timed_out")
UNFILLED = -1


@dataclass(kw_only=True)
class RecordTable:
    """The records of one step, by problem and then by sample. A flag that a record leaves open is NaN."""

    path: Path
    offsets: Int[np.ndarray, "problems samples"]
    flags: Float[np.ndarray, "problems samples flags"] = field(init=False)
    step: int = 0

    def __post_init__(self) -> None:
        self.flags = np.zeros((*self.offsets.shape, len(FLAGS)), dtype=np.float64)

    def flag(self, name: str) -> Float[np.ndarray, "problems samples"]:
        return self.flags[..., FLAGS.index(name)]

    def record(self, problem: int, sample: int = 0) -> Record:
        return next(store.records_at(self.path, [self.offsets[problem, sample]]))

    def __iter__(self) -> Iterator[Record]:
        return store.records_at(self.path, self.offsets.ravel().tolist())


def read_record_tables(folder: ResultDir, ids: Sequence[str]) -> tuple[RecordTable, dict[int, RecordTable]]:
    """Reads a finished arm's last step, and its earlier ones by step, with the problems in this order."""
    summary = folder.read_summary()
    samples, columns = summary.scoring.samples, {id: column for column, id in enumerate(ids)}
    last = _read(folder.path / "predictions.jsonl", columns, samples, by_step=False)
    curve = _read(folder.path / "curve.jsonl", columns, samples, by_step=True)
    if not last or not set(summary.curve_steps) <= set(curve):
        _refuse(folder.path)
    return last[0], curve


def _read(path: Path, columns: Mapping[str, int], samples: int, *, by_step: bool) -> dict[int, RecordTable]:
    tables: dict[int, RecordTable] = defaultdict(
        lambda: RecordTable(path=path, offsets=np.full((len(columns), samples), UNFILLED))
    )
    for _, offset, record in store.scan_lines(Record, path):
        if record.id not in columns:
            raise InputError(f"{path} holds other problems than the run's, such as id {record.id!r}.")
        table, place = tables[record.step * by_step], (columns[record.id], record.sample)
        if not 0 <= record.sample < samples or table.offsets[place] != UNFILLED:
            _refuse(path.parent)
        table.offsets[place], table.step = offset, record.step
        table.flags[place] = [getattr(record, name) for name in FLAGS]
    if any((table.offsets == UNFILLED).any() for table in tables.values()):
        _refuse(path.parent)
    return dict(tables)


def _refuse(folder: Path) -> NoReturn:
    ResultDir(folder).read_result()  # It says which record is repeated or missing.
    raise InputError(f"The records in {folder} do not match its result.json.")
