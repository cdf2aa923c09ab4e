"""Metrics and completions to Weights & Biases, as one run for each seed of an arm."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.runtime import hosts
from grpo_jax.training.step import Step


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    """With no project, nothing is sent. The team, the key and offline mode are set by W&B's own variables."""

    project: str | None = None

    def __post_init__(self) -> None:
        require(not self.project or find_spec("wandb"), "wandb.project needs the wandb extra: pip install wandb")


@contextmanager
def tracking(
    config: WandbConfig, *, group: str, name: str, run_id: str | None, settings: Mapping[str, Any]
) -> Iterator[Callable[[Step], None]]:
    """With the same `run_id`, a resumed arm goes on in the same run."""
    if not config.project or not hosts.is_first():
        yield lambda step: None
        return
    import wandb

    options: Any = {"group": group, "name": name, "id": run_id, "config": dict(settings), "resume": "allow"}
    try:
        run = wandb.init(project=config.project, settings=wandb.Settings(console="off", quiet=True), **options)
    except wandb.Error as error:
        raise InputError(f"W&B did not start ({error}). Run `wandb login`, or set WANDB_MODE=offline.") from error

    def log(step: Step) -> None:
        row = {"step": step.number, **step.metrics}
        if step.shown:
            columns: list[Any] = list(step.shown[0])
            row["completions"] = wandb.Table(columns, [[one.get(name) for name in columns] for one in step.shown])
        run.log(row)

    failed = False
    try:
        # Our step as the axis: W&B's own may not go back, as a run does when it resumes from a checkpoint.
        run.define_metric("*", step_metric="step")
        yield log
    except BaseException as error:
        failed = not isinstance(error, GeneratorExit)
        raise
    finally:
        run.finish(exit_code=int(failed))
