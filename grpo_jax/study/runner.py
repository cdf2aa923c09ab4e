"""The one runner: plan a study, do the jobs that are not finished, and report."""

from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console

from grpo_jax.grading.grader import Grader
from grpo_jax.reporting.summary import Report
from grpo_jax.study.launch import Launch
from grpo_jax.study.parallel import run_side_by_side, runs_side_by_side
from grpo_jax.study.settings import OnlyConfig, Settings
from grpo_jax.study.task import UserInputs
from grpo_jax.training.display import ProgressDisplay


def run_study(
    settings: Settings, task: UserInputs | None, *, console: Console, command: Sequence[str] = ()
) -> Report | None:
    """Runs a study, or with `EvaluateSettings` only scores one.

    A `task` of None is what the settings name, which each process then loads for itself.
    Returns what report.json holds, or None if this launch was not the one to finish the study.
    """
    if runs_side_by_side(settings):
        return run_side_by_side(settings, task, console, command)
    with Grader() as grader:
        launch = Launch(settings, task or UserInputs.load(settings), grader, ProgressDisplay(console), command)
        if settings.dry_run:
            launch.dry_run()
            return None
        if settings.splits_only:
            launch.save_splits()
            return None
        with ExitStack() as job_locks:
            works = launch.begin(job_locks)
            done = [launch.do(work) for work in works or ()]
        if works is None or not all(done):
            return None
        return launch.report(shares_folder=settings.only != OnlyConfig())
