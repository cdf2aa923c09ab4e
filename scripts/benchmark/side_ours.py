"""The training of `python -m grpo_jax.train`, with no scoring and no checkpoint. Options are its config keys."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from io import StringIO
from unittest.mock import patch

from jax_meters import CompileClock, peak_device_bytes
from rich.console import Console
from workload import Step, read_workload, varying_reward, write_result

from grpo_jax import Trainer
from grpo_jax.cli.command import run_command
from grpo_jax.data.problem import Problem
from grpo_jax.runtime.start import start_runtime
from grpo_jax.study.presets import flattened
from grpo_jax.study.settings import Settings, with_stress_tests


def train(settings: Settings, _command: Sequence[str], _console: Console) -> None:
    start_runtime(settings.hardware)
    problems = [Problem(id=str(index), question=question, answer="0") for index, question in enumerate(work.questions)]
    given = {
        key: value for key, value in flattened(settings.as_stored()).items() if not key.startswith(("data.", "run_dir"))
    }
    with redirect_stdout(StringIO()):
        logged = Trainer(problems=problems, rewards=varying_reward, settings=given).steps()
        record(logged)


def record(logged: Iterable[Step]) -> None:
    for metrics in logged:
        # The metrics hold no longest length. Where nothing was cut off, the mean is a floor for it.
        longest = work.max_new_tokens if metrics["cut_off"] else metrics["completion_length"]
        compilation = clock.within(metrics["step_seconds"], metrics["sample_seconds"])
        steps.append({**metrics, **compilation, "longest_completion": longest})


if __name__ == "__main__":
    work, clock = read_workload(), CompileClock()
    steps: list[Step] = []
    overrides = {
        "model.path": f"'{work.model}'",
        "data": "files",
        "data.train": "questions",
        "hardware.check_fit": False,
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
        run_command("train", Settings, train, extend=with_stress_tests)
    write_result(steps, work.options, peak_device_bytes())
