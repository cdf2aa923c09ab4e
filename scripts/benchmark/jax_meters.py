"""How long a JAX side spends compiling, and the most device memory that it holds."""

import time
from collections.abc import Iterable
from typing import Any

import jax

# Tracing, lowering, and the backend's work, which includes retrieval from the persistent cache.
COMPILATION_EVENTS = "/jax/core/compile/"


class CompileClock:
    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []
        jax.monitoring.register_event_time_span_listener(self._record)

    def within(self, step_seconds: float, sample_seconds: float) -> dict[str, float]:
        """For a step that began with its sampling and has just ended."""
        start = time.time() - step_seconds
        return {
            "compile_seconds": covered(self._spans, start, start + step_seconds),
            "sample_compile_seconds": covered(self._spans, start, start + sample_seconds),
        }

    def _record(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith(COMPILATION_EVENTS):
            self._spans.append((start_time, end_time))


def covered(spans: Iterable[tuple[float, float]], start: float, end: float) -> float:
    """The time from `start` to `end` that lies in any span. Traces nest, so a sum of durations would be too large."""
    total, reached = 0.0, start
    for opened, closed in sorted(spans):
        opened, closed = max(opened, reached), min(closed, end)
        if closed > opened:
            total, reached = total + closed - opened, closed
    return total


def peak_device_bytes() -> int | None:
    if jax.default_backend() == "cpu":
        return None
    return max(device.memory_stats()["peak_bytes_in_use"] for device in jax.local_devices())
