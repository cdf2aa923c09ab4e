"""Runs the algebra workers, as fresh interpreters: a fork would copy JAX, and spawn reruns the user's script."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from grpo_jax.grading.comparison import SymbolicCheck


class _Worker:
    """Runs one worker process, which starts when first asked and again after a deadline has ended it."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None

    def decide(self, comparison: SymbolicCheck) -> bool | None:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = self._start()
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(comparison).encode() + b"\n")
        process.stdin.flush()
        if reply := process.stdout.readline():
            return json.loads(reply)
        self.stop()
        return None

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        import_path = os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[2])])
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grpo_jax.grading.algebra", str(self._timeout)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**os.environ, "PYTHONPATH": import_path},
                start_new_session=True,  # Ctrl-C is the parent's to handle, and must not look like a timeout.
            )
            assert process.stdout
            if b"ready" not in map(bytes.strip, process.stdout):
                process.communicate()
                errors.seek(0)
                raise RuntimeError(f"The algebra worker did not start:\n{errors.read().decode(errors='replace')}")
        return process


class WorkerPool:
    """Shares comparisons among `size` workers, which have `timeout` seconds for each."""

    def __init__(self, *, size: int, timeout: float) -> None:
        self._workers = [_Worker(timeout) for _ in range(size)]
        # Last in, first out, so that a running worker is used before another is started.
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def decide(self, comparisons: Sequence[SymbolicCheck]) -> list[bool | None]:
        """Returns a verdict for each comparison, or None where the deadline passed."""
        if not comparisons:
            return []
        with ThreadPoolExecutor(len(self._workers)) as threads:
            return list(threads.map(self._decide_one, comparisons))

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _decide_one(self, comparison: SymbolicCheck) -> bool | None:
        worker = self._idle.get()
        try:
            return worker.decide(comparison)
        finally:
            self._idle.put(worker)
