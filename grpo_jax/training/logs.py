"""Writes metrics.jsonl, samples.jsonl and TensorBoard events during training. Only the first host writes."""

import json
import operator
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar, text

from grpo_jax.errors import require
from grpo_jax.runs.arm_dir import METRICS, SAMPLES
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import in_bucket, unwritable, write_bytes
from grpo_jax.training.step import StepLog

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class LogConfig:
    """The `log.*` settings.

    Completions go to the terminal, TensorBoard and W&B at the first step, the last and every so many. 0 is off.
    """

    completions_every: int = 10

    def __post_init__(self) -> None:
        require(self.completions_every >= 0, "log.completions_every must be 0 or more.")

    def shows_completions(self, step: int, steps: int) -> bool:
        return self.completions_every > 0 and (step in (1, steps) or step % self.completions_every == 0)


def stored_row(step: int, values: Mapping[str, Any]) -> dict[str, Any]:
    return {"step": step, **values, "format_version": FORMAT_VERSION}


class LogWriter:
    """Appends each step to the logs. In a bucket they grow in a temporary folder, until `publish` copies them."""

    def __init__(self, folder: Path, resumed_step: int) -> None:
        self._folder, self._open = folder, ExitStack()
        self._local = Path(self._open.enter_context(TemporaryDirectory())) if in_bucket(folder) else folder
        self._on_first(lambda: self._start(resumed_step))

    def write(self, step: StepLog) -> None:
        def append() -> None:
            for name, rows in ((METRICS, [step.metrics]), (SAMPLES, step.samples)):
                with (self._local / name).open("a", encoding="utf-8") as file:
                    file.writelines(json.dumps(stored_row(step.number, row)) + "\n" for row in rows)
            summaries = [scalar(name, value) for name, value in step.metrics.items() if value is not None]
            for summary in summaries + ([text("completions", _as_code_block(step.shown))] if step.shown else []):
                self._board.write_event(Event(wall_time=time.time(), step=step.number, summary=summary))
            self._board.flush()

        self._on_first(append)

    def publish(self) -> None:
        def copy() -> None:
            for path in filter(Path.is_file, self._local.rglob("*")):
                write_bytes(self._folder / path.relative_to(self._local).as_posix(), path.read_bytes())

        if in_bucket(self._folder):
            self._on_first(copy)

    def close(self) -> None:
        with suppress(OSError):  # Every row was flushed, so this would only repeat a fault that has been raised.
            self._open.close()

    def _start(self, resumed_step: int) -> None:
        """Opens the logs. Rows past the checkpoint are dropped, since those steps will run again."""
        for name in (METRICS, SAMPLES):
            stored = self._folder / name
            write_bytes(self._local / name, b"".join(_rows_until(resumed_step, stored)) if stored.exists() else b"")
        (self._local / "tensorboard").mkdir(exist_ok=True)
        # SummaryWriter writes from a thread, which a full disk would kill in silence.
        self._board = self._open.enter_context(closing(EventsWriter(str(self._local / "tensorboard" / "events"))))
        self._board.write_event(Event(step=resumed_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def _on_first(self, action: Callable[[], None]) -> None:
        try:
            hosts.on_first(action)
        except OSError as error:
            raise unwritable(self._folder, error.strerror or error) from error


def _rows_until(last_step: int, path: Path) -> Iterator[bytes]:
    """Yields a log's lines up to `last_step`. A kill may have garbled those of later steps, which does not matter."""
    step = 0
    for number, line in enumerate(path.read_bytes().removeprefix(BOM_UTF8).splitlines(), start=1):
        if not line.strip():
            continue
        try:
            step = operator.index(json.loads(line)["step"])
        except (ValueError, TypeError, KeyError):
            require(
                step >= last_step,
                f"{path}, line {number}, is damaged. Mend or delete that line, which training does not depend on, "
                "and run the same command.",
            )
            continue
        if step <= last_step:
            yield line + b"\n"


def _as_code_block(samples: Sequence[Mapping[str, Any]]) -> str:
    """Formats completions as an indented Markdown code block for TensorBoard, which no text in them can end."""
    replies = (
        f"\n[reward {'none' if one['reward'] is None else format(one['reward'], 'g')}]\n{one['response']}"
        for one in samples
    )
    return "\n".join(f"    {line}" for line in "\n".join([samples[0]["question"], *replies]).splitlines())
