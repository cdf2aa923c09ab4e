"""What a training keeps in its folder as it goes: a row of logs for each step, and now and then a checkpoint."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from grpo_jax.errors import InputError
from grpo_jax.runtime import hosts
from grpo_jax.training.checkpoints import Checkpoints, TrainingProgress
from grpo_jax.training.logs import LogWriter
from grpo_jax.training.step import StepLog
from grpo_jax.training.update import TrainState


class CheckpointWriter:
    """Once a write has `failed` nothing more should be saved, since the logs may lack a step."""

    def __init__(self, logs: LogWriter, checkpoints: Checkpoints) -> None:
        self._logs, self._checkpoints, self.failed = logs, checkpoints, False

    def log(self, step: StepLog) -> None:
        with self._writing():
            self._logs.write(step)

    def save(self, state: TrainState, progress: TrainingProgress) -> None:
        with self._writing():
            self._logs.publish()
            self._checkpoints.save(state, progress)

    def check(self) -> None:
        with self._writing():
            hosts.on_each(self._checkpoints.check)

    def close(self) -> None:
        with closing(self._logs):
            self._checkpoints.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            self.failed = True
            raise
