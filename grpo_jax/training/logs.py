"""What training writes as it goes: metrics.jsonl, samples.jsonl and TensorBoard events."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from grpo_jax.storage import write_text

FORMAT_VERSION = 1


class Logs:
    def __init__(self, folder: Path, resumed_step: int) -> None:
        """Rows past the checkpoint are dropped, since those steps will run again."""
        self._metrics, self._samples = folder / "metrics.jsonl", folder / "samples.jsonl"
        for path in (self._metrics, self._samples):
            # What follows the last line end is empty, or a row that a kill cut short.
            lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
            write_text(path, "".join(f"{line}\n" for line in lines if json.loads(line)["step"] <= resumed_step))
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_step + 1)

    def write(self, step: int, metrics: Mapping[str, Any], samples: Iterable[Mapping[str, Any]]) -> None:
        for path, rows in ((self._metrics, [metrics]), (self._samples, samples)):
            with path.open("a", encoding="utf-8") as file:
                file.writelines(
                    json.dumps({"step": step, **row, "format_version": FORMAT_VERSION}) + "\n" for row in rows
                )
        for name, value in metrics.items():
            if value is not None:
                self._board.add_scalar(name, value, step)
        self._board.flush()

    def close(self) -> None:
        self._board.close()
