"""The training of `python -m grpo_jax.train`, with no scoring and no checkpoint. Options are its config keys."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from jax_meters import CompileClock, peak_device_bytes
from rich.console import Console
from workload import Step, read_workload, varying_reward, write_result

from grpo_jax.cli.command import run_command
from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import Splits
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.rewards import load_rewards
from grpo_jax.runtime.hardware import find_hardware
from grpo_jax.runtime.start import start_runtime
from grpo_jax.study.display import Display
from grpo_jax.study.loader import Loader
from grpo_jax.study.models import train_arm
from grpo_jax.study.plan import plan_training
from grpo_jax.study.settings import Settings, with_stress_tests


class Timed(Exception):
    """Leaves the loop after its last step, ahead of the checkpoint."""


class Recorder(Display):
    @contextmanager
    def training(self, *_: Any, **__: Any) -> Iterator[Callable[[int, Mapping[str, Any]], None]]:
        def record(step: int, metrics: Mapping[str, Any]) -> None:
            # The metrics hold no longest length. Where nothing was cut off, the mean is a floor for it.
            longest = work.max_new_tokens if metrics["cut_off"] else metrics["completion_length"]
            compilation = clock.within(metrics["step_seconds"], metrics["sample_seconds"])
            steps.append({**metrics, **compilation, "longest_completion": longest})
            if step == work.untimed_steps + work.steps:
                raise Timed

        yield record


def train(settings: Settings, _command: Sequence[str], console: Console) -> None:
    start_runtime(settings.hardware)
    problems = [Problem(id=str(index), question=question, answer="0") for index, question in enumerate(work.questions)]
    (arm,) = plan_training(settings, {"grpo": Splits(problems, [], [])})
    assert arm.training is not None
    with tempfile.TemporaryDirectory() as folder, Grader() as grader, suppress(Timed):
        loader = Loader(hardware=find_hardware(settings.hardware), grader=grader, prompt=settings.prompt)
        train_arm(
            arm,
            arm.training,
            Path(folder),
            lambda *_: None,
            settings=settings,
            loader=loader,
            display=Recorder(console),
            reward=load_rewards(settings.reward, varying_reward),
        )


if __name__ == "__main__":
    work, clock = read_workload(), CompileClock()
    steps: list[Step] = []
    overrides = {
        "model.path": f"'{work.model}'",
        "study": "single",
        "hardware.dtype": work.dtype,
        "prompt.instruction": "''",
        "train.steps": work.untimed_steps + work.steps,
        "train.prompts_per_step": len(work.questions),
        "train.learning_rate": work.learning_rate,
        "algo.group_size": work.samples,
        "algo.kl_coef": work.kl_coef,
        "sampling.max_new_tokens": work.max_new_tokens,
        **work.options,
    }
    with patch.object(sys, "argv", ["train", *(f"{key}={value}" for key, value in overrides.items())]):
        run_command("train", with_stress_tests(Settings), train)
    write_result(steps, work.options, peak_device_bytes())
