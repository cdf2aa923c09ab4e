"""Launches a study from the command line, which alone may set JAX's cache and start its distributed runtime."""

from collections.abc import Sequence

from rich.console import Console

from grpo_jax.cli.cluster import is_submitting, submit_study
from grpo_jax.runtime import hosts
from grpo_jax.runtime.start import start_runtime
from grpo_jax.study.runner import run_study
from grpo_jax.study.settings import Settings


def launch_study(settings: Settings, command: Sequence[str], console: Console) -> None:
    if is_submitting():
        submit_study(settings, command, console)
        return
    if not settings.dry_run:
        start_runtime(settings.hardware)
    console.quiet = console.quiet or not hosts.is_first()
    run_study(settings, None, console=console, command=command)
