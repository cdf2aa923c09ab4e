"""SIGTERM and Ctrl-C as requests to stop at the next point where the state is whole.

Only the commands handle signals. Elsewhere the process is the user's, and Ctrl-C is a KeyboardInterrupt.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NoReturn, TypeVar

from grpo_jax.errors import Preempted

# How long a user's function has to give way after a signal.
GRACE_SECONDS = 5.0

Result = TypeVar("Result")
# Says what the error means, and ends the process from any thread.
Leave = Callable[[BaseException], NoReturn]


@dataclass(kw_only=True)
class _Deferral:
    """Whoever holds `turn` decides who saves: the main thread by leaving the user's code, or a rescue."""

    leave: Leave
    rescue: Callable[[], None]
    signal: int | None = None
    in_users_code: bool = False
    turn: threading.Lock = field(default_factory=threading.Lock)

    def handle(self, number: int, _frame: object) -> None:
        is_first, self.signal = self.signal is None, self.signal or number
        if is_first and self.in_users_code:
            raise Preempted(number)

    def watch(self, signals: socket.socket) -> None:
        """Python runs a handler only when the main thread is back from native code. This hears of a signal at once."""
        interrupted = False
        while heard := signals.recv(1):
            if heard[0] == signal.SIGINT:
                if interrupted:
                    self.leave(KeyboardInterrupt())
                interrupted = True
                print("Saving the last whole step. A second Ctrl-C leaves at once.", file=sys.stderr)
            if heard[0] in (signal.SIGINT, signal.SIGTERM):
                _in_background(self._rescue_if_stuck, heard[0])

    def come_back(self) -> None:
        with self.turn:
            self.in_users_code = False

    def leave_despite_threads(self, stop: Preempted) -> None:
        """An exit waits for the threads that a user's function left behind, and they may hang as it did."""
        while not getattr(threading, "_SHUTTING_DOWN", False):
            time.sleep(1)
        time.sleep(GRACE_SECONDS)
        os._exit(128 + stop.args[0])

    def _rescue_if_stuck(self, number: int) -> None:
        time.sleep(GRACE_SECONDS)
        with self.turn:
            if self.in_users_code:
                self.signal = self.signal or number
                try:
                    self.rescue()
                except BaseException as error:
                    self.leave(error)
                self.leave(Preempted(self.signal))


_leave: Leave | None = None
_deferral: _Deferral | None = None


@contextmanager
def owning_signals(leave: Leave) -> Iterator[None]:
    global _leave
    _leave = leave
    os.register_at_fork(after_in_child=_forget_in_child)
    try:
        yield
    finally:
        _leave = None


@contextmanager
def deferred(rescue: Callable[[], None]) -> Iterator[None]:
    """Outside this, a signal acts at once. `rescue` saves from another thread, if a user's function never gives way."""
    global _deferral
    if _leave is None or not _on_main_thread():
        yield
        return
    deferral = _Deferral(leave=_leave, rescue=rescue)
    heard, told = socket.socketpair()
    told.setblocking(False)
    with ExitStack() as undo:
        undo.enter_context(heard)
        undo.callback(_in_background(deferral.watch, heard).join)
        undo.enter_context(told)
        undo.callback(told.shutdown, socket.SHUT_WR)  # A forked process may still hold it open.
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(told.fileno()))
        for number in (signal.SIGTERM, signal.SIGINT):
            # A shell has its background jobs ignore the Ctrl-C that is meant for another.
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, deferral.handle))
        _deferral = deferral
        try:
            yield
        finally:
            _deferral = None


def check() -> None:
    """Call it within `hosts.on_each`, so that a signal to one host stops all."""
    if _deferral and _deferral.signal:
        raise Preempted(_deferral.signal)


def interruptible(action: Callable[[], Result]) -> Result:
    """For a user's function, which may never return. Like `check`, it belongs within `hosts.on_each`."""
    deferral = _deferral
    if deferral is None:
        return action()
    try:
        try:
            deferral.in_users_code = True
            check()
            result = action()
        finally:
            deferral.come_back()
        check()  # A function that caught the stop may have made up its result.
    except Preempted as stop:
        deferral.come_back()  # The stop may have cut the first call short.
        _in_background(deferral.leave_despite_threads, stop)
        raise
    return result


def unbroken(action: Callable[[], Result]) -> Result:
    """A KeyboardInterrupt, which only the main thread gets, is raised once `action` is done. A second does not wait."""
    if _deferral or not _on_main_thread() or sys.is_finalizing():
        return action()
    with ThreadPoolExecutor(1, thread_name_prefix="grpo_jax step") as thread:
        return thread.submit(action).result()


def _forget_in_child() -> None:
    """A reward may fork workers and end them with SIGTERM, which must stop them and not the run."""
    global _deferral
    if _deferral:
        _deferral = None
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _in_background(action: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=action, args=arguments, daemon=True)
    thread.start()
    return thread
