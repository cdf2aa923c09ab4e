"""How far each arm of a run has come. It only reads, and so is safe beside a launch."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from grpo_jax.runs.budgets import read_budgets
from grpo_jax.runs.checkpoint_files import last_saved_step
from grpo_jax.runs.metrics import read_metrics
from grpo_jax.runs.records import ArmEntry
from grpo_jax.runs.store import arm_folder, is_finished, read_effort, read_run
from grpo_jax.runtime.locks import is_held

# Steps slow down or speed up as the replies' length changes, and the first are spent compiling.
RECENT_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class ArmStatus:
    """Of one seed of an arm. A launch takes all its arms at once, and those that it has not begun are `waiting`.

    `done` leaves out the steps that would have to be done again. `steps` is None where it is not known.
    """

    entry: ArmEntry
    seed: int
    folder: Path
    state: Literal["finished", "running", "waiting", "stopped", "not begun"]
    done: int
    steps: int | None
    step_seconds: float | None

    @property
    def name(self) -> str:
        return f"{self.entry.name}/seed{self.seed}"

    @property
    def seconds_left(self) -> float | None:
        """Of training."""
        if self.state == "finished" or self.done == self.steps:
            return 0.0
        return None if self.steps is None or self.step_seconds is None else (self.steps - self.done) * self.step_seconds


def arm_lock(run_dir: Path, arm: str, seed: int) -> Path:
    return run_dir / "locks" / f"{arm}-seed{seed}.lock"


def read_statuses(run_dir: Path) -> list[ArmStatus]:
    budgets = read_budgets(run_dir)
    found = [_standing(run_dir, entry, seed, budgets) for entry in read_run(run_dir).arms for seed in entry.seeds]
    return [replace(one, step_seconds=one.step_seconds or _pace_of_others(one, found)) for one in found]


def _standing(run_dir: Path, entry: ArmEntry, seed: int, budgets: dict[str, int]) -> ArmStatus:
    folder = arm_folder(run_dir, entry.name, seed)
    steps = budgets.get(entry.name) if entry.algorithm in ("grpo", "sft") else 0
    rows = [row for row in read_metrics(folder) if {"step", "step_seconds"} <= row.keys()]
    logged, seconds = rows[-1]["step"] if rows else 0, [row["step_seconds"] for row in rows]
    pace = statistics.median(seconds[-RECENT_STEPS:]) if seconds else None
    known = ArmStatus(entry=entry, seed=seed, folder=folder, state="not begun", done=0, steps=steps, step_seconds=pace)
    result_steps = None
    if is_finished(folder):
        effort = read_effort(folder)
        result_steps = effort.steps if effort else 0
        if result_steps >= (steps or 0):
            return replace(known, state="finished", done=result_steps, steps=result_steps)
    saved = last_saved_step(folder)
    if not is_held(arm_lock(run_dir, entry.name, seed)):
        return replace(known, state="stopped" if logged else "not begun", done=saved)
    if steps == 0 or (logged and logged != result_steps):
        return replace(known, state="running", done=logged)
    return replace(known, state="waiting", done=saved)


def _pace_of_others(one: ArmStatus, arms: Sequence[ArmStatus]) -> float | None:
    alike = [arm.step_seconds for arm in arms if arm.step_seconds and arm.entry.algorithm == one.entry.algorithm]
    return statistics.median(alike) if alike else None
