"""Process-wide settings. The commands make them; the library leaves its host's process alone."""

import ctypes
import io
import logging
import os
import platform
import sys
from pathlib import Path
from typing import Any

from grpo_jax.runtime.machines import GPU_MEMORY_SHARE, expects_accelerator

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def prepare_process() -> None:
    # The setting has two names. Given both, JAX gives up on the GPU.
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(GPU_MEMORY_SHARE))
    # As `python -m` has it, so that the console command finds the same reward modules.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    # transformers would say that it misses torch.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Where the locale is ASCII, a problem's text must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Orbax logs a failed save with hundreds of lines of tracebacks, and then raises it too.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _ignore_closed_event_loop
    if platform.libc_ver()[0] == "glibc" and not expects_accelerator():
        # glibc hands each large buffer back to the system, and a step on a CPU then spends its time on page faults.
        # An accelerator's host has many threads, which one arena would make queue.
        for setting, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


def _ignore_closed_event_loop(unraisable: Any) -> None:
    """Hides the errors that follow a failed save or restore, when each pending array reports to a closed loop."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
