"""Runs functions in other processes, which are fresh interpreters: a fork would copy JAX, and spawn reruns a script."""

import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import cloudpickle

from grpo_jax.errors import InputError, Preempted

EXIT_SECONDS = 30
_RESULT, _ERROR, _MESSAGE = "result", "error", "message"
# Is called once in a worker, with no deadline, and returns the function that the worker serves.
Setup = Callable[[], Callable[..., Any]]


class WorkerLost(Exception):
    """A worker died or missed its deadline, and has been ended with all the processes that it started."""


class Worker:
    """One process that serves a function. It ends when it is stopped, and when this process does."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._connection, theirs = Pipe()
        paths = [*filter(None, sys.path), str(Path(__file__).parents[2]), str(Path.cwd())]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(paths)},
                start_new_session=True,  # Ctrl-C is the parent's to handle, and must not look like a timeout.
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def load(self, setup: Setup) -> None:
        self._exchange(setup, None, print)

    def call(self, *arguments: object, timeout: float | None = None, hear: Callable[[Any], None] = print) -> Any:
        """Returns what the function does, or raises what it does. `hear` gets what it passes to `tell_parent`."""
        return self._exchange((arguments, timeout), timeout, hear)

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def finish(self) -> None:
        """Lets the process exit by itself, which runs the user's exit handlers, and then ends what is left of it."""
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self.stop()

    def stop(self) -> None:
        if self._process.stdin and not self._process.stdin.closed:
            with suppress(ProcessLookupError, PermissionError), self._process:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _exchange(self, request: object, timeout: float | None, hear: Callable[[Any], None]) -> Any:
        try:
            message = cloudpickle.dumps(request)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"Your function or its data cannot be sent to another process ({error}). Put the function in a "
                "module of its own, and give it as module:name."
            ) from None
        with suppress(EOFError, ConnectionError):
            self._connection.send_bytes(message)
            while self._connection.poll(timeout):
                kind, value = pickle.loads(self._connection.recv_bytes())
                if kind == _RESULT:
                    return value
                if kind == _ERROR:
                    raise value
                hear(value)
            self.stop()
            raise WorkerLost(f"took longer than {timeout:g} s")
        self.stop()
        status = self._process.wait()
        raise WorkerLost(f"was ended by signal {-status}" if status < 0 else f"exited with status {status}")


class WorkerPool:
    """Shares calls among up to `size` workers on the CPU, which have `timeout` seconds for each."""

    def __init__(self, setup: Setup, size: int, timeout: float) -> None:
        self._setup, self._size, self._timeout = setup, size, timeout
        self._workers: list[Worker | None] = [None] * size
        # Last in, first out, so that a running worker is used before another is started.
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()
        for place in range(size):
            self._idle.put(place)
        weakref.finalize(self, _stop_all, self._workers, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerPool, (self._setup, self._size, self._timeout)

    def call(self, *arguments: object) -> Any:
        place = self._idle.get()
        try:
            worker = self._workers[place]
            if worker is None or not worker.is_alive:
                worker = self._workers[place] = Worker({"JAX_PLATFORMS": "cpu"})
                try:
                    worker.load(self._setup)
                except BaseException as error:
                    worker.stop()
                    raise InputError(f"A worker process did not start: {error}") from error
            return worker.call(*arguments, timeout=self._timeout)
        finally:
            self._idle.put(place)

    def map(self, arguments: Iterable[object]) -> list[Any]:
        """Returns the function's result for each argument, or None where its worker was lost."""

        def result(argument: object) -> Any:
            with suppress(WorkerLost):
                return self.call(argument)

        with ThreadPoolExecutor(self._size) as threads:
            try:
                return list(threads.map(result, arguments))
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        _stop_all(self._workers, os.getpid())


def _stop_all(workers: Iterable[Worker | None], owner: int) -> None:
    for worker in filter(None, workers if os.getpid() == owner else ()):
        worker.stop()


_parent: Connection | None = None
_sending = threading.Lock()


def tell_parent(value: object, kind: str = _MESSAGE) -> None:
    assert _parent
    message = cloudpickle.dumps((kind, value))
    with _sending:
        _parent.send_bytes(message)


def serve(descriptor: int) -> None:
    """The worker's own loop."""
    global _parent
    os.set_inheritable(descriptor, False)
    _parent, lifeline, nowhere = Connection(descriptor), os.dup(0), os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    threading.Thread(target=_end_with_parent, args=[lifeline], daemon=True).start()
    function = None
    with suppress(EOFError, ConnectionError):
        while request := _parent.recv_bytes():
            try:
                if function is None:
                    function, result = pickle.loads(request)(), None
                else:
                    arguments, timeout = pickle.loads(request)
                    if timeout:  # This watchdog is a C thread, which ends even an orphan in a long integer product.
                        faulthandler.dump_traceback_later(timeout + 5, exit=True, file=nowhere)
                    result = function(*arguments)
                sys.stdout.flush()
                tell_parent(result, _RESULT)
            except (Exception, Preempted, KeyboardInterrupt) as error:
                tell_parent(_portable(error), _ERROR)
            faulthandler.cancel_dump_traceback_later()


def _portable(error: BaseException) -> BaseException:
    """Returns an error that the parent can rebuild. One that is not the user's to mend takes its traceback along."""
    if isinstance(error, InputError | OSError | Preempted | KeyboardInterrupt | MemoryError):
        return error
    portable = RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("".join(traceback.format_exception(error)))
    return portable


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
