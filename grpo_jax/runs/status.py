"""How far each arm of a run has come. It only reads, and so is safe beside a launch."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from grpo_jax.runs.arm_dir import ArmDir
from grpo_jax.runs.records import TRAIN_ONLY, ArmEntry, Manifest
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.locks import is_held

# Steps slow down or speed up as the replies' length changes, and the first are spent compiling.
RECENT_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class ArmStatus:
    """How far one seed of an arm has come. A launch takes all its arms at once, and those not begun are `waiting`.

    `done` leaves out the steps that would have to be done again. `steps` is None where it is not known.
    """

    entry: ArmEntry
    seed: int
    folder: ArmDir
    state: Literal["finished", "running", "waiting", "stopped", "not begun"]
    done: int
    steps: int | None
    step_seconds: float | None

    @property
    def name(self) -> str:
        return f"{self.entry.name}/seed{self.seed}"

    @property
    def seconds_left(self) -> float | None:
        """The time that its training still needs, if that is known."""
        if self.state == "finished" or self.done == self.steps:
            return 0.0
        return None if self.steps is None or self.step_seconds is None else (self.steps - self.done) * self.step_seconds


def read_statuses(run: RunDir) -> list[ArmStatus]:
    manifest = run.read_manifest()
    found = [_status(run, manifest, entry, seed) for entry in manifest.arms for seed in entry.seeds]
    return [replace(one, step_seconds=one.step_seconds or _step_seconds_of_others(one, found)) for one in found]


def _status(run: RunDir, manifest: Manifest, entry: ArmEntry, seed: int) -> ArmStatus:
    folder = run.arm(entry.name, seed)
    steps = manifest.steps.get(entry.name) if entry.is_trained_here else 0
    rows = [row for row in folder.read_log() if {"step", "step_seconds"} <= row.keys()]
    logged, seconds = rows[-1]["step"] if rows else 0, [row["step_seconds"] for row in rows]
    usual = statistics.median(seconds[-RECENT_STEPS:]) if seconds else None
    known = ArmStatus(entry=entry, seed=seed, folder=folder, state="not begun", done=0, steps=steps, step_seconds=usual)
    saved, result_steps = folder.last_saved_step, folder.result_steps
    if manifest.study == TRAIN_ONLY and saved == steps:
        result_steps = saved
    if result_steps is not None and result_steps >= (steps or 0):
        return replace(known, state="finished", done=result_steps, steps=result_steps)
    if not is_held(run.arm_lock(entry.name, seed)):
        return replace(known, state="stopped" if logged else "not begun", done=saved)
    if steps == 0 or (logged and logged != result_steps):
        return replace(known, state="running", done=logged)
    return replace(known, state="waiting", done=saved)


def _step_seconds_of_others(one: ArmStatus, arms: Sequence[ArmStatus]) -> float | None:
    alike = [arm.step_seconds for arm in arms if arm.step_seconds and arm.entry.algorithm == one.entry.algorithm]
    return statistics.median(alike) if alike else None
