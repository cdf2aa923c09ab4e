"""Metrics and completions to Weights & Biases, as one run for each seed of an arm."""

import json
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.runs.arm_dir import ArmDir
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import fingerprint, write_json
from grpo_jax.training.step import StepLog

FORMAT_VERSION = 1
ID_FILE = "wandb.json"
LONGEST_NAME = 128


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    """With no project, nothing is sent. The team, the key and offline mode are set by W&B's own variables."""

    project: str | None = None

    def __post_init__(self) -> None:
        require(not self.project or find_spec("wandb"), "wandb.project needs the wandb extra: pip install wandb")


@contextmanager
def tracking(
    config: WandbConfig, *, group: str, name: str, folder: ArmDir | None, settings: Mapping[str, Any]
) -> Iterator[Callable[[StepLog], None]]:
    """Yields what sends a step to W&B. An arm that is resumed in its `folder` goes on in the same run."""
    if not config.project or not hosts.is_first():
        yield lambda step: None
        return
    import wandb

    run_id = _run_id(folder) if folder else None
    options: Any = {"group": _fitted(group), "name": _fitted(name), "id": run_id, "config": dict(settings)}
    quiet = wandb.Settings(console="off", quiet=True)
    try:
        run = wandb.init(project=config.project, resume="allow", settings=quiet, **options)
    except wandb.Error as error:
        renew = f" If you deleted this arm's run there, delete {folder.path / ID_FILE} too." if folder else ""
        raise InputError(
            f"W&B did not start ({error}). Run `wandb login`, or set WANDB_MODE=offline.{renew}"
        ) from error

    def log(step: StepLog) -> None:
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


def _run_id(folder: ArmDir) -> str:
    """Returns the id of its W&B run. An arm with other settings gets another.

    It is random, since W&B never takes the id of a deleted run again.
    """
    path, arm = folder.path / ID_FILE, fingerprint(folder.read_identity().identity)
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["format_version"] == FORMAT_VERSION and (stored["arm"] == arm or folder.has_work):
            return stored["id"]
    run_id = secrets.token_hex(8)
    write_json(path, {"format_version": FORMAT_VERSION, "arm": arm, "id": run_id})
    return run_id


def _fitted(name: str) -> str:
    """A long path keeps its end, which says most, after a hash that keeps it apart from others."""
    if len(name.encode()) <= LONGEST_NAME:
        return name
    start = f"{fingerprint(name)}..."
    return start + name.encode()[len(start) - LONGEST_NAME :].decode(errors="ignore")
