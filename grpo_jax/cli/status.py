"""The status command: what is done, running and left, and where the disk went."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from grpo_jax.errors import require
from grpo_jax.reporting.text import duration
from grpo_jax.runs.arm_dir import CHECKPOINTS, DAMAGED
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runs.status import ArmStatus, read_statuses
from grpo_jax.runtime.locks import holding
from grpo_jax.runtime.storage import in_units, remove_folder, size_of
from grpo_jax.runtime.terminal import visible

ALL_FINISHED = "finished"


@dataclass(frozen=True, kw_only=True)
class StatusConfig:
    """`free` names those whose checkpoints are to be deleted: an arm, one seed as arm/seed0, or `finished`."""

    run_dir: str = "runs/default"
    free: tuple[str, ...] = ()


def show_status(config: StatusConfig, _command: Sequence[str], console: Console) -> None:
    given = RunDir.at(config.run_dir)
    within = [] if given.exists else [run for path in sorted(given.path.glob("*")) if (run := RunDir.at(path)).exists]
    require(not (within and config.free), f"{given} holds several runs. Give free= with the run_dir of one.")
    for run_dir in within or [given]:
        if config.free:
            _say(console, f"Freed {in_units(_free(run_dir, config.free))}. Those arms can no longer be exported.")
        _show(run_dir, console)


def _show(run_dir: RunDir, console: Console) -> None:
    run, arms = run_dir.read_manifest(), read_statuses(run_dir)
    table = Table("Arm", "State", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Steps", "To go", "Checkpoints"):
        table.add_column(heading, justify="right", no_wrap=True)
    sizes = [sum(map(size_of, _checkpoint_folders(arm))) for arm in arms]
    for arm, size in zip(arms, sizes, strict=True):
        steps = "" if arm.steps == 0 else f"{arm.done:,}/{'?' if arm.steps is None else format(arm.steps, ',')}"
        to_go = duration(arm.seconds_left) if arm.seconds_left else "?" * (arm.seconds_left is None)
        table.add_row(Text(visible(arm.name)), arm.state, steps, to_go, in_units(size) if size else "")
    _say(console, f"{run_dir}: study={run.study} of {run.model}")
    console.print(table)
    _say(console, _summary(arms))
    exports = size_of(run_dir.path / "export")
    of_arms = size_of(run_dir.path) - exports if run_dir.flat else size_of(run_dir.path / "arms")
    parts = {CHECKPOINTS: sum(sizes), "records and logs": of_arms - sum(sizes), "exports": exports}
    parts["the rest"] = size_of(run_dir.path) - sum(parts.values())
    listed = ", ".join(f"{name} {in_units(size)}" for name, size in parts.items() if size > 0)
    _say(console, f"Disk: {in_units(sum(parts.values()))} ({listed}).")
    if spare := sum(size for arm, size in zip(arms, sizes, strict=True) if arm.state == "finished"):
        _say(console, f"free=[{ALL_FINISHED}] deletes the finished arms' checkpoints, {in_units(spare)}.")


def _summary(arms: Sequence[ArmStatus]) -> str:
    left = [arm.seconds_left for arm in arms if arm.state != "finished"]
    if not left:
        return "Every arm is finished."
    known = [seconds for seconds in left if seconds is not None]
    summary = f"{len(arms) - len(left)} of {len(arms)} finished."
    if sum(known):
        bound = "about" if len(known) == len(left) else "over"
        summary += f" One after another, the rest need {bound} {duration(sum(known))} of training, and their scoring."
    if not any(arm.state in ("running", "waiting") for arm in arms):
        summary += " No launch is at work: the command that began the run goes on with it."
    return summary


def _free(run_dir: RunDir, names: Sequence[str]) -> int:
    """Deletes the checkpoints of all the named arms, or of none. Returns the bytes."""
    arms, chosen = read_statuses(run_dir), dict[str, ArmStatus]()
    for name in names:
        named = [arm for arm in arms if name in (arm.name, arm.entry.name)]
        require(
            named or name == ALL_FINISHED,
            f"{run_dir} has no arm {name}. Give {ALL_FINISHED}, or any of {', '.join(arm.name for arm in arms)}.",
        )
        chosen |= {arm.name: arm for arm in named or arms if named or arm.state == "finished"}
    with ExitStack() as locks:
        for arm in chosen.values():
            refusal = f"A launch holds {arm.name}, and may need its checkpoint. Nothing was deleted."
            locks.enter_context(holding(run_dir.arm_lock(arm.entry.name, arm.seed), refusal=refusal))
        unfinished = [arm.name for arm in read_statuses(run_dir) if arm.name in chosen and arm.state != "finished"]
        require(not unfinished, f"{', '.join(unfinished)} would lose steps, being unfinished. Nothing was deleted.")
        folders = [folder for arm in chosen.values() for folder in _checkpoint_folders(arm)]
        freed = sum(map(size_of, folders))
        for folder in folders:
            remove_folder(folder)
    return freed


def _checkpoint_folders(arm: ArmStatus) -> list[Path]:
    return [folder for name in (CHECKPOINTS, DAMAGED) if (folder := arm.folder.path / name).exists()]


def _say(console: Console, message: str) -> None:
    console.print(Text(visible(message)), soft_wrap=True)
