"""Orbax checkpoints: weights, Adam's moments and how far the run has come."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import jax
import orbax.checkpoint as ocp
from jax.sharding import Mesh

from grpo_jax.errors import InputError, require
from grpo_jax.models.lora import Trainable
from grpo_jax.runtime.sharding import weight_name, weight_shardings
from grpo_jax.runtime.storage import in_bucket, unwritable
from grpo_jax.training.stalling import Tally
from grpo_jax.training.update import TrainState, zero_moments

FORMAT_VERSION = 2
Tree = TypeVar("Tree")


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    every: int = 50
    keep: int = 1
    keep_every: int | None = None
    keep_finished: bool = True

    def __post_init__(self) -> None:
        require(self.every >= 1 and self.keep >= 1, "checkpoint.every and checkpoint.keep must be at least 1.")
        require(
            self.keep_every is None or (self.keep_every > 0 and self.keep_every % self.every == 0),
            f"checkpoint.keep_every must be a multiple of checkpoint.every={self.every}.",
        )

    def kept_after(self, steps: int) -> int:
        """How many checkpoints an arm of this many steps leaves."""
        latest = [*range(self.every, steps, self.every), steps][-self.keep :]
        periodic = range(self.keep_every, steps, self.keep_every) if self.keep_every else ()
        return len({*latest, *periodic})


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The micro-batch size is kept because it sets the order of sums, and so the last bits of the weights.

    `offset_seed` is None where the master weights began without offsets, as all of format 1 did. `tally` is None
    where the first steps were not counted, as in format 1, and such a run is never stopped early.
    """

    micro_batch_tokens: int
    offset_seed: int | None = None
    step: int = 0
    cursor: int = 0
    tokens: int = 0
    seconds: float = 0.0
    learning_rates: list[float] = field(default_factory=list)
    tally: Tally | None = None


class Checkpoints:
    """Saving goes on in the background, and `close` waits for it. Every host takes part in every call.

    With no `config` it only reads, and so is safe beside a launch that is saving.
    """

    def __init__(self, arm_folder: Path, config: CheckpointConfig | None = None) -> None:
        self._folder = (arm_folder if in_bucket(arm_folder) else arm_folder.resolve()) / "checkpoints"
        options = ocp.CheckpointManagerOptions(create=False)
        if config:
            options = ocp.CheckpointManagerOptions(
                max_to_keep=config.keep, keep_period=config.keep_every, cleanup_tmp_directories=True
            )
        # Float32 weights hardly compress.
        handlers = {name: ocp.PyTreeCheckpointHandler(use_compression=False) for name in ("weights", "moments")}
        self._manager = ocp.CheckpointManager(
            str(self._folder), options=options, item_handlers={**handlers, "progress": ocp.JsonCheckpointHandler()}
        )

    def progress(self) -> Progress | None:
        """That of the latest checkpoint."""
        if self._manager.latest_step() is None:
            return None
        stored = dict(self._restore(progress=ocp.args.JsonRestore())["progress"])
        version = stored.pop("format_version")
        require(version <= FORMAT_VERSION, f"{self._folder} has format version {version}. Upgrade grpo_jax.")
        return Progress(**stored | {"tally": stored.get("tally") and Tally(**stored["tally"])})

    def save(self, state: TrainState, progress: Progress) -> None:
        items = ocp.args.Composite(
            weights=ocp.args.PyTreeSave(_by_name(state.weights)),
            moments=ocp.args.PyTreeSave(_by_name(state.moments)),
            progress=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **asdict(progress)}),
        )
        with self._saving():
            saved = self._manager.save(progress.step, args=items, force=True)
        require(saved, f"Step {progress.step} was not saved in {self._folder}.")

    def weights(self, abstract: Trainable, mesh: Mesh) -> Trainable:
        return self._restore_tree("weights", abstract, mesh)

    def state(self, abstract: Trainable, mesh: Mesh) -> TrainState:
        weights = self.weights(abstract, mesh)
        return TrainState(weights, self._restore_tree("moments", zero_moments.eval_shape(weights, mesh), mesh))

    def check(self) -> None:
        """Raise the fault of a save that has failed in the background."""
        # Orbax raises a fault once. If check_for_errors took it, Orbax would go on to delete the last good checkpoint.
        if not self._manager.is_saving_in_progress():
            with self._saving():
                self._manager.wait_until_finished()

    def close(self) -> None:
        with self._saving():
            self._manager.close()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore's faults are long ValueErrors that name the OS's.
            code = re.search(r"os_error_code='(\d+)'", str(error))
            raise unwritable(self._folder, os.strerror(int(code[1])) if code else error) from error

    def _restore_tree(self, item: str, abstract: Tree, mesh: Mesh) -> Tree:
        wanted, shardings = _by_name(abstract), _by_name(weight_shardings(abstract, mesh))
        placement = {name: ocp.ArrayRestoreArgs(sharding=sharding) for name, sharding in shardings.items()}
        found = self._restore(**{item: ocp.args.PyTreeRestore(restore_args=placement)})[item]
        for name, leaf in wanted.items():
            same = (found[name].shape, found[name].dtype) == (leaf.shape, leaf.dtype)
            require(same, f"{self._folder}: {name} has another shape or type than this model's.")
        return jax.tree.unflatten(jax.tree.structure(abstract), [found[name] for name in wanted])

    def _restore(self, **items: Any) -> Any:
        try:
            return self._manager.restore(self._manager.latest_step(), args=ocp.args.Composite(**items))
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"The checkpoint in {self._folder} cannot be read: {error}") from error


def saved_progress(folder: Path) -> Progress | None:
    return Checkpoints(folder).progress() if (folder / "checkpoints").exists() else None


def _by_name(tree: Any) -> dict[str, Any]:
    """Flat and named, so that the stored form does not depend on how Flax and Optax nest their values."""
    return {weight_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
