"""Orbax checkpoints: weights, Adam's moments, how far the run has come, and checksums of all three."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import jax
import orbax.checkpoint as ocp
from etils.epath.backend import fsspec_backend
from jax.sharding import Mesh
from orbax.checkpoint import checkpoint_managers as keeping

from grpo_jax.errors import InputError, require
from grpo_jax.models.lora import Trainable
from grpo_jax.runs.arm_dir import CHECKPOINTS, DAMAGED, ArmDir
from grpo_jax.runtime import hosts
from grpo_jax.runtime.sharding import weight_name, weight_shardings
from grpo_jax.runtime.storage import fingerprint, in_bucket, move_folder, remove_folder, unwritable
from grpo_jax.training.checksums import checksums
from grpo_jax.training.early_stopping import StallCounters
from grpo_jax.training.update import TrainState, zero_moments

FORMAT_VERSION = 2
Tree = TypeVar("Tree")


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    """When checkpoints are written, and which stay: the last `keep`, and those at multiples of `keep_every`."""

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
        latest = [*range(self.every, steps, self.every)[-self.keep :], steps][-self.keep :]
        periodic = range(self.keep_every, steps, self.keep_every) if self.keep_every else range(0)
        return len(periodic) + sum(step not in periodic for step in latest)


@dataclass(frozen=True, kw_only=True)
class TrainingProgress:
    """How far a training has come. The micro-batch size is kept because it sets the last bits of the weights.

    `offset_seed` is None where the master weights began without offsets, as all of format 1 did. `tally` is None
    where the first steps were not counted, as in format 1, and such a run is never stopped early. `earlier_updates`
    were made by the run that this one started from.
    """

    micro_batch_tokens: int
    offset_seed: int | None = None
    step: int = 0
    cursor: int = 0
    tokens: int = 0
    seconds: float = 0.0
    learning_rates: list[float] = field(default_factory=list)
    tally: StallCounters | None = None
    earlier_updates: int = 0


class DamagedCheckpoint(InputError):
    """A checkpoint cannot be used. `known_to_all` is false where other hosts may have met no fault."""

    def __init__(self, message: str, *, known_to_all: bool = True) -> None:
        super().__init__(message)
        self.known_to_all = known_to_all


class Checkpoints:
    """An arm's checkpoints. Saving goes on in the background, and `close` waits for it. Every host makes every call.

    With no `config` it only reads, and so is safe beside a launch that is saving. It never deletes the `milestones`,
    and until `drop_spare` it keeps at least two checkpoints, in case one is damaged.
    """

    def __init__(
        self, arm_folder: Path, config: CheckpointConfig | None = None, milestones: Sequence[int] = ()
    ) -> None:
        self._config, self._milestones = config, milestones
        self._arm_folder = arm_folder if in_bucket(arm_folder) else arm_folder.resolve()
        self._folder = self._arm_folder / CHECKPOINTS
        _forget_listings(self._folder)
        options = ocp.CheckpointManagerOptions(create=False, lightweight_initialize=True)
        if config:
            policies = [keeping.LatestN(max(2, config.keep)), keeping.CustomSteps(milestones)]
            policies += [keeping.EveryNSteps(config.keep_every)] if config.keep_every else []
            options = ocp.CheckpointManagerOptions(
                preservation_policy=keeping.AnyPreservationPolicy(policies),
                cleanup_tmp_directories=True,
                lightweight_initialize=True,
            )
        # Float32 weights hardly compress.
        handlers = {name: ocp.PyTreeCheckpointHandler(use_compression=False) for name in ("weights", "moments")}
        self._manager = ocp.CheckpointManager(
            str(self._folder), options=options, item_handlers={**handlers, "progress": ocp.JsonCheckpointHandler()}
        )
        self._steps = ArmDir(self._arm_folder).saved_steps

    def progress(self) -> TrainingProgress | None:
        """Returns the progress of the latest checkpoint."""
        return self._read_progress(self._steps[-1])[0] if self._steps else None

    def weights(self, abstract: Trainable, mesh: Mesh) -> Trainable:
        """Loads the weights of the latest checkpoint."""
        return self._restore_tree(self._steps[-1], "weights", abstract, mesh)

    def at(self, step: int, abstract: Trainable, mesh: Mesh) -> tuple[TrainState, TrainingProgress]:
        weights = self._restore_tree(step, "weights", abstract, mesh)
        moments = self._restore_tree(step, "moments", zero_moments.eval_shape(weights, mesh), mesh)
        return TrainState(weights, moments), self._read_progress(step)[0]

    def latest_whole(
        self, abstract: Trainable, mesh: Mesh, *, may_restart: bool = False
    ) -> tuple[TrainState, TrainingProgress] | None:
        """Loads the latest checkpoint that is not damaged. If all are, that is an error, unless it `may_restart`."""
        faults = []
        for step in reversed(self._steps):
            try:
                return self.at(step, abstract, mesh)
            except DamagedCheckpoint as fault:
                faults.append(str(fault))
                if hosts.count() > 1 and not fault.known_to_all:
                    may_restart = False
                    break
        if faults and not may_restart:
            raise InputError(
                f"{faults[0]} Put back a copy of it, or delete that folder to train on from an earlier checkpoint or "
                "from the start."
            )
        return None

    def drop_spare(self) -> None:
        """Deletes what was kept only in case the latest checkpoint is damaged. Training is over, and all is written."""
        assert self._config
        every = self._config.keep_every
        for step in ArmDir(self._arm_folder).saved_steps[: -self._config.keep]:
            if step not in self._milestones and not (every and step % every == 0):
                remove_folder(self._folder / str(step))

    def set_aside_after(self, step: int) -> list[Path]:
        """Moves later checkpoints out of the way of the steps that are done again, and returns where they went."""
        moves = {self._folder / str(n): self._arm_folder / DAMAGED / str(n) for n in self._steps if n > step}

        def move_all() -> None:
            for folder, target in moves.items():
                move_folder(folder, target)

        hosts.on_first(move_all)
        return list(moves.values())

    def save(self, state: TrainState, progress: TrainingProgress) -> None:
        trees = {"weights": _by_name(state.weights), "moments": _by_name(state.moments)}
        stored = {"format_version": FORMAT_VERSION, **asdict(progress)}
        stored["checksums"] = {item: checksums(tree) for item, tree in trees.items()}
        items = ocp.args.Composite(
            **{item: ocp.args.PyTreeSave(tree) for item, tree in trees.items()},
            progress=ocp.args.JsonSave(stored | {"own_checksum": fingerprint(stored)}),
        )
        with self._saving():
            saved = self._manager.save(progress.step, args=items, force=True)
        require(saved, f"Step {progress.step} was not saved in {self._folder}.")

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
        except Exception as error:  # Orbax raises a bare Exception from some of TensorStore's.
            reason = _system_reason(error)
            if not (reason or isinstance(error, OSError | ValueError)):
                raise
            raise unwritable(self._folder, reason or error) from error

    def _read_progress(self, step: int) -> tuple[TrainingProgress, dict[str, dict[str, int]]]:
        """Returns the progress, and the checksums of the other items. Format 1 has none."""
        with self._reading(step, "progress"):
            stored = json.loads((self._folder / str(step) / "progress" / "metadata").read_bytes())
            version, own_checksum = int(stored["format_version"]), stored.pop("own_checksum", None)
        require(version <= FORMAT_VERSION, f"{self._folder} has format version {version}. Upgrade grpo_jax.")
        if own_checksum not in (None, fingerprint(stored)):
            raise DamagedCheckpoint(
                f"The checkpoint {self._folder / str(step)} is damaged: its progress is not as it was saved."
            )
        with self._reading(step, "progress"):
            del stored["format_version"]
            expected, tally = stored.pop("checksums", {}), stored.pop("tally", None)
            return TrainingProgress(**stored, tally=tally and StallCounters(**tally)), expected

    def _restore_tree(self, step: int, item: str, abstract: Tree, mesh: Mesh) -> Tree:
        wanted, shardings = _by_name(abstract), _by_name(weight_shardings(abstract, mesh))
        placement = {name: ocp.ArrayRestoreArgs(sharding=sharding) for name, sharding in shardings.items()}
        expected = self._read_progress(step)[1].get(item)
        with self._reading(step, item):
            asked = ocp.args.Composite(**{item: ocp.args.PyTreeRestore(restore_args=placement)})
            restored = self._manager.restore(step, args=asked)[item]
            found = {name: restored[name] for name in wanted}
        for name, leaf in wanted.items():
            same = (found[name].shape, found[name].dtype) == (leaf.shape, leaf.dtype)
            require(same, f"{self._folder}: {name} has another shape or type than this model's.")
        if expected and (changed := [name for name, value in checksums(found).items() if value != expected[name]]):
            raise DamagedCheckpoint(
                f"The checkpoint {self._folder / str(step)} is damaged: {changed[0]} in its {item} is not as it was "
                "saved."
            )
        return jax.tree.unflatten(jax.tree.structure(abstract), list(found.values()))

    @contextmanager
    def _reading(self, step: int, item: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax raises a bare Exception for a file that is cut short.
            if isinstance(error, MemoryError | jax.errors.JaxRuntimeError):
                raise
            reason = _system_reason(error) or "a file is cut short, missing or overwritten"
            message = f"The checkpoint {self._folder / str(step)} is damaged: its {item} cannot be read ({reason})."
            raise DamagedCheckpoint(message, known_to_all=item == "progress") from error


def _forget_listings(folder: Path) -> None:
    """Orbax reaches a bucket through a client of its own, which remembers folders that have since been moved."""
    if in_bucket(folder):
        fsspec_backend.fs(str(folder)).invalidate_cache()


def _system_reason(error: BaseException | None) -> str | None:
    """What the operating system said. TensorStore's faults are long ValueErrors that hold its code."""
    if error is None:
        return None
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return getattr(error, "strerror", None) or _system_reason(error.__cause__)


def _by_name(tree: Any) -> dict[str, Any]:
    """Flat and named, so that the stored form does not depend on how Flax and Optax nest their values."""
    return {weight_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
