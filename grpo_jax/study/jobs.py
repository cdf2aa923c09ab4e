"""A study as separate jobs: which arms one launch takes, and whether the others have finished."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from grpo_jax.errors import require
from grpo_jax.runs.problem_sets import ProblemSet
from grpo_jax.runs.store import arm_folder, is_finished, read_effort
from grpo_jax.study.plan import Arm
from grpo_jax.study.settings import OnlyConfig, Settings

# These say which process does the work, and not what the work is.
LAUNCH_KEYS = (
    "only.",
    "hardware.hosts=",
    "hardware.host=",
    "hardware.coordinator=",
    "hydra/",
    "hydra.",
)


def choose_arms(arms: Sequence[Arm], only: OnlyConfig) -> list[Arm]:
    names, seeds = list(dict.fromkeys(arm.entry.name for arm in arms)), sorted({arm.seed for arm in arms})
    for key, wanted, known in (("arms", only.arms, names), ("seeds", only.seeds, seeds)):
        require(set(wanted) <= set(known), f"only.{key}={list(wanted)} names what this study lacks. It has {known}.")
    chosen = [arm for arm in arms if arm.entry.name in (only.arms or names) and arm.seed in (only.seeds or seeds)]
    require(chosen, "only.arms and only.seeds leave no arm. The base model has only the first seed.")
    if only.job is None:
        return chosen
    require(0 <= only.job < len(chosen), f"only.job must be from 0 to {len(chosen) - 1}, not {only.job}.")
    return [chosen[only.job]]


def unfinished_arms(run_dir: Path, arms: Sequence[Arm], sets: Sequence[ProblemSet]) -> list[Arm]:
    """Those with no result, with one of another number of steps, or with one on other problems than a set now has."""

    def is_done(arm: Arm) -> bool:
        folder = arm_folder(run_dir, arm.entry.name, arm.seed)
        if not is_finished(folder) or any(each.has_any_result(folder) and not each.has_result(folder) for each in sets):
            return False
        effort = read_effort(folder)
        return (effort and effort.steps) == (arm.training and arm.training.steps)

    return [arm for arm in arms if not is_done(arm)]


def outgrown_folders(run_dir: Path, arms: Sequence[Arm]) -> list[Path]:
    """Those whose result is of fewer steps than are now asked for."""
    steps = {arm_folder(run_dir, arm.entry.name, arm.seed): arm.training.steps for arm in arms if arm.training}
    efforts = {folder: read_effort(folder) for folder in steps if is_finished(folder)}
    return [folder for folder, effort in efforts.items() if effort and effort.steps < steps[folder]]


def whole_command(command: Sequence[str]) -> tuple[str, ...]:
    """The command that would run the whole study in one process."""
    python_m_module, arguments = command[:3], command[3:]
    kept = [word for word in arguments if word not in ("-m", "--multirun") and not word.startswith(LAUNCH_KEYS)]
    return (*python_m_module, *kept)


def whole_config(settings: Settings) -> dict[str, Any]:
    config = asdict(settings)
    del config["only"]
    for key in ("hosts", "host", "coordinator"):
        del config["hardware"][key]
    return config
