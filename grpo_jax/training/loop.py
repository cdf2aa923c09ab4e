"""The training loop that every algorithm shares."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from grpo_jax.training.checkpoints import Checkpoints, Progress
from grpo_jax.training.learner import Learner
from grpo_jax.training.logs import Logs
from grpo_jax.training.step import Algorithm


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
    """Train on from `progress` to `steps`. `after_step` runs before the step's checkpoint, so a kill cannot skip it."""
    with closing(Logs(folder, progress.step)) as logs, closing(checkpoints):
        for step in range(progress.step + 1, steps + 1):
            started = time.perf_counter()
            with jax.profiler.trace(str(folder / "profile")) if step == profile_step else nullcontext():
                result = algorithm(learner, step, progress.cursor)
            seconds, tokens = time.perf_counter() - started, result.metrics["completion_tokens"]
            metrics = (
                result.metrics | learner.meter.read() | {"step_seconds": seconds, "tokens_per_second": tokens / seconds}
            )
            progress = replace(
                progress,
                step=step,
                cursor=progress.cursor + result.drawn,
                tokens=progress.tokens + tokens,
                seconds=progress.seconds + seconds,
                learning_rates=[*progress.learning_rates, metrics["learning_rate"]],
            )
            logs.write(step, metrics, result.samples)
            after_step(step, metrics)
            if step % checkpoint_every == 0 or step == steps:
                checkpoints.save(learner.state, progress)
    return progress
