"""Submits a study's jobs through Hydra's submitit launcher, each with the resources that it needs."""

import math
import os
import re
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from rich.console import Console

from grpo_jax.errors import InputError, Preempted, listed, require
from grpo_jax.grading.grader import Grader, usable_cores
from grpo_jax.runtime.machines import GIB, parse_machine
from grpo_jax.runtime.preemption import stop_on_sigterm
from grpo_jax.runtime.storage import fingerprint, in_bucket, locate
from grpo_jax.study.dry_run import print_schedule
from grpo_jax.study.launch import Launch
from grpo_jax.study.report import write_report
from grpo_jax.study.schedule import ScheduledJob
from grpo_jax.study.settings import OnlyConfig, Settings
from grpo_jax.study.task import UserInputs
from grpo_jax.training.display import ProgressDisplay

CORES_A_DEVICE = 8
# A job that runs out of time is requeued, so these need only make that rare.
TIME_FACTOR, SPARE_MINUTES, MEMORY_FACTOR = 1.5, 15, 1.25
LAUNCHERS_OWN_MINUTES = 60
POLL_SECONDS = 5
# Slurm takes a moment to list a new job, and the launcher to notice that its last has ended.
PATIENCE_SECONDS = 90


def is_submitting() -> bool:
    """Whether the command names a submitit launcher, and is not itself a sweep or one of its jobs."""
    hydra = HydraConfig.get()
    return hydra.mode != RunMode.MULTIRUN and "submitit" in hydra.launcher._target_


def submit_study(settings: Settings, command: Sequence[str], console: Console) -> None:
    """Starts one sweep for each set of resources, waits for all, and prints the report."""
    launcher, display, run_dir = HydraConfig.get().launcher, ProgressDisplay(console), locate(settings.run_dir)
    require(not settings.splits_only, "splits_only has no jobs to submit. Leave out hydra/launcher.")
    with Grader() as grader:
        launch = Launch(replace(settings, dry_run=True), UserInputs.load(settings), grader, display, command)
        schedule = launch.scheduler().on_a_cluster()
        is_slurm, has_gpus = "Slurm" in launcher._target_, bool(settings.hardware.machine)
        require(
            schedule.platform == ("gpu" if has_gpus else "cpu") and settings.hardware.hosts == 1,
            "A job is submitted to the GPUs or the cores of one node. Name a node's GPUs, as in hardware=h100-8.",
        )
        require(is_slurm or not has_gpus, "submitit_local would put all jobs on one GPU. Leave out hydra/launcher.")
        if settings.dry_run:
            launch.dry_run(schedule)
            return
        launch.check_fit()
        print_schedule(schedule, display)
        # Only a job can tell whether it has a stress test's sets left, and one has to check the folder in any case.
        left = launch.unfinished
        jobs = [job for job in schedule.jobs if job.label in left or settings.study.every_test] or schedule.jobs[:1]
        jobs = jobs if settings.only.job is None else [schedule.jobs[settings.only.job]]

        where = settings.run_dir if in_bucket(run_dir) else str(run_dir.resolve())
        name = f"grpo-jax-{fingerprint(where)[:8]}" if is_slurm else None
        require(not _queued(name), f"{run_dir} has jobs in the queue. Wait for them, or run: scancel --name={name}")
        logs = (Path("multirun") if in_bucket(run_dir) else run_dir / "jobs") / time.strftime("%Y-%m-%d_%H-%M-%S")
        logs.mkdir(parents=True, exist_ok=True)
        display.say(f"Submitting {len(jobs)} jobs{'' if has_gpus else ' with no GPUs'}, whose output goes to {logs}.")
        if name:
            display.say(f"They go on, and write the report, if this command ends. To stop them: scancel --name={name}")
        if not _submit_and_wait(jobs, settings, command, logs, name):
            lacking = f" Not finished: {listed(launch.unfinished)}." * bool(launch.unfinished)
            summary = f"A job failed or was cancelled.{lacking} The same command goes on."
            raise InputError("\n".join([summary, *_last_words(logs)]))
        if settings.only == OnlyConfig():
            write_report(run_dir, settings.report, console)


@contextmanager
def requeued_when_told() -> Iterator[None]:
    """In a job of submitit's, saves before the job is requeued.

    submitit ignores SIGTERM, and requeues as soon as SIGUSR2 warns that time is running out or that the job is
    preempted. Slurm would then kill the job amid its checkpoint.
    """
    requeue, warned = signal.getsignal(signal.SIGUSR2), []
    if "SUBMITIT_EXECUTOR" not in os.environ or not callable(requeue):
        yield
        return

    def warn(*_: object) -> None:
        warned.append(True)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGUSR2, warn)
    stop_on_sigterm()
    try:
        yield
    except Preempted:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if warned:
            requeue(signal.SIGUSR2, None)
        raise


def _submit_and_wait(
    jobs: Sequence[ScheduledJob], settings: Settings, command: Sequence[str], logs: Path, name: str | None
) -> bool:
    """Returns whether every job succeeded."""
    hydra = HydraConfig.get()
    overrides = [word for word in command[3:] if word in (*hydra.overrides.task, *hydra.overrides.hydra)]
    flags = [word for word in command[3:] if word not in overrides]
    kept = [word for word in overrides if not word.startswith(("only.job=", "hardware.machine=", "hardware.devices="))]
    typed = {word.partition("=")[0].removeprefix("hydra.launcher.") for word in overrides}
    given = typed | {key for key, value in hydra.launcher.items() if value not in (None, LAUNCHERS_OWN_MINUTES)}
    by_request = defaultdict[tuple[str, ...], list[str]](list)
    for job in sorted(jobs, key=lambda job: -job.seconds):
        words = [
            f"hydra.launcher.{key}={value}" for key, value in _resources(job, settings).items() if key not in given
        ]
        by_request[*words, *_hardware(job, settings)].append(str(job.number))
    with ExitStack() as stack:
        sweeps = []
        for number, (request, numbers) in enumerate(by_request.items()):
            folder = f"hydra.sweep.dir={str(logs)!r}", "hydra.launcher.submitit_folder=${hydra.sweep.dir}"
            own = [*request, f"only.job={','.join(numbers)}", *folder, *[f"hydra.launcher.name={name}"] * bool(name)]
            output = stack.enter_context((logs / f"submission-{number}.err").open("w"))
            sweep = subprocess.Popen(
                [sys.executable, *command[1:3], *flags, "-m", *kept, *own], stdout=output, stderr=output
            )
            stack.callback(sweep.wait)
            stack.callback(sweep.kill)
            sweeps.append(sweep)
        # Without Slurm's accounting, the launcher would wait for ever for a job that was cancelled.
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < PATIENCE_SECONDS:
            try:
                is_queued = _queued(name)
            except InputError:  # A busy controller says nothing about the jobs.
                is_queued = True
            if not is_queued and all(sweep.poll() is not None for sweep in sweeps):
                break
            last_seen = time.monotonic() if is_queued or not name else last_seen
            time.sleep(POLL_SECONDS if name else POLL_SECONDS / 10)
        return all(sweep.poll() == 0 for sweep in sweeps)


def _resources(job: ScheduledJob, settings: Settings) -> dict[str, int]:
    has_gpus = bool(settings.hardware.machine)
    return {
        "timeout_min": math.ceil(TIME_FACTOR * job.seconds / 60) + SPARE_MINUTES,
        "mem_gb": math.ceil(MEMORY_FACTOR * job.host_bytes / GIB),
        "cpus_per_task": CORES_A_DEVICE * job.devices if has_gpus else min(CORES_A_DEVICE, usable_cores()),
    } | ({"gpus_per_node": job.devices} if has_gpus else {})


def _hardware(job: ScheduledJob, settings: Settings) -> list[str]:
    machine = settings.hardware.machine and f"hardware.machine={parse_machine(settings.hardware.machine).name}"
    return [f"hardware.devices={job.devices}", *([f"{machine}-{job.devices}"] if machine else [])]


def _queued(name: str | None) -> bool:
    """Whether Slurm has jobs of this name."""
    if name is None:
        return False
    try:
        found = subprocess.run(["squeue", "--me", "--noheader", f"--name={name}"], capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError("Slurm's squeue is not here. Run this on a cluster's login node.") from None
    require(not found.returncode, f"Slurm does not answer: {found.stderr.strip()}")
    return bool(found.stdout.strip())


def _last_words(logs: Path) -> list[str]:
    """Returns the message that each failed job or submission ended with."""
    logged = {path: path.read_text(errors="replace") for path in sorted(logs.glob("*.err"))}
    errors = {
        path: re.findall(r"^(?:\S*Error: |Stopped by |sbatch: error).*", text, re.M) for path, text in logged.items()
    }
    return [f"{path}: {lines[-1]}" for path, lines in errors.items() if lines]
