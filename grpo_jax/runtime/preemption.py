"""SIGTERM as a request to stop at the next point where the state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from grpo_jax.errors import Preempted

_requested, _ours = threading.Event(), threading.Event()


@contextmanager
def owning_signal() -> Iterator[None]:
    """For the commands. Elsewhere the process is the user's, and so are its signals."""
    _ours.set()
    try:
        yield
    finally:
        _ours.clear()


@contextmanager
def deferred() -> Iterator[None]:
    """Outside this, SIGTERM ends the process at once."""
    if not _ours.is_set() or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: _requested.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        _requested.clear()


def check() -> None:
    """Call it within `hosts.on_each`, so that a signal to one host stops all."""
    if _requested.is_set():
        raise Preempted
