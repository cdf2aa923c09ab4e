"""Run `train` with these arguments, and print its peak memory beside the estimate that the fit check makes.

    python scripts/benchmark/memory.py +exp=gsm8k_small study=single train.steps=1 run_dir=runs/memory

On a CPU the peak is of the process's own resident pages, without those of mapped files, which the system can drop.
"""

import threading
import time
from collections.abc import Sequence

import psutil
from jax_meters import peak_device_bytes
from rich.console import Console

from grpo_jax.cli.command import run_command
from grpo_jax.cli.study import launch_study
from grpo_jax.models.source import ModelFiles
from grpo_jax.runtime.hardware import find_hardware
from grpo_jax.study.settings import Settings, with_stress_tests
from grpo_jax.training.capacity import peak_bytes

SECONDS_BETWEEN_READINGS = 0.05


def measure(settings: Settings, command: Sequence[str], console: Console) -> None:
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            memory = psutil.Process().memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(SECONDS_BETWEEN_READINGS)

    threading.Thread(target=watch, daemon=True).start()
    launch_study(settings, command, console)
    hardware, architecture = find_hardware(settings.hardware), ModelFiles(str(settings.model.path)).architecture
    estimate, found = (
        peak_bytes(architecture, hardware, settings, settings.study.algorithms),
        peak_device_bytes() or peak,
    )
    print(f"Peak {found / 1e9:.1f} GB, estimate {estimate / 1e9:.1f} GB ({found / estimate:.0%}), on {hardware}.")


if __name__ == "__main__":
    run_command("train", with_stress_tests(Settings), measure)
