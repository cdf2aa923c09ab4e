"""The training loop that every algorithm shares."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from grpo_jax.errors import Preempted
from grpo_jax.runtime import hosts, preemption
from grpo_jax.training.checkpoints import Checkpoints, Progress
from grpo_jax.training.learner import Learner
from grpo_jax.training.logs import Logs
from grpo_jax.training.step import Algorithm, StepResult


def train(
    algorithm: Algorithm,
    learner: Learner,
    progress: Progress,
    *,
    steps: int,
    folder: Path,
    checkpoints: Checkpoints,
    checkpoint_every: int,
    profile_step: int | None,
    after_step: Callable[[int, dict[str, Any]], None],
) -> Progress:
    """Train on from `progress` to `steps`. `after_step` runs before the step's checkpoint, so a kill cannot skip it.

    SIGTERM drops a rollout that is under way, lets an update finish, and saves the last whole step.
    """
    saved = progress.step

    def save() -> None:
        nonlocal saved
        if progress.step > saved:
            logs.publish()
            checkpoints.save(learner.state, progress)
            saved = progress.step

    with preemption.deferred():
        with closing(Logs(folder, progress.step)) as logs, closing(checkpoints):
            try:
                for step in range(progress.step + 1, steps + 1):
                    started = time.perf_counter()
                    with jax.profiler.trace(str(folder / "profile")) if step == profile_step else nullcontext():
                        result = algorithm(learner, step, progress.cursor)
                    metrics = result.metrics | learner.meter.read() | _speed(result, time.perf_counter() - started)
                    progress = _advanced(progress, result.drawn, metrics)
                    logs.write(step, metrics, result.samples)
                    after_step(step, metrics)
                    hosts.on_each(checkpoints.check)
                    hosts.on_each(preemption.check)
                    if step % checkpoint_every == 0 or step == steps:
                        save()
            except Preempted:
                save()
                raise
        hosts.on_each(preemption.check)  # It may have come during the last save.
    return progress


def _speed(result: StepResult, seconds: float) -> dict[str, float]:
    return {"step_seconds": seconds, "tokens_per_second": result.metrics["completion_tokens"] / seconds}


def _advanced(progress: Progress, drawn: int, metrics: dict[str, Any]) -> Progress:
    return replace(
        progress,
        step=progress.step + 1,
        cursor=progress.cursor + drawn,
        tokens=progress.tokens + metrics["completion_tokens"],
        seconds=progress.seconds + metrics["step_seconds"],
        learning_rates=[*progress.learning_rates, metrics["learning_rate"]],
    )
