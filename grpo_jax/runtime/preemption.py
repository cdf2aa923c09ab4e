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
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from grpo_jax.errors import Preempted

# How long a user's function has to give way after a signal.
GRACE_SECONDS = 5.0

Result = TypeVar("Result")
# Says what the error means, and ends the process from any thread.
Leave = Callable[[BaseException], NoReturn]


@dataclass(kw_only=True)
class _Deferral:
    """A signal that is put off. Whoever holds `turn` saves: the main thread by leaving the user's code, or a rescue."""

    leave: Leave
    rescue: Callable[[], None]
    signal: int | None = None
    in_users_code: bool = False
    turn: threading.Lock = field(default_factory=threading.Lock)

    def handle(self, number: int, _frame: object) -> None:
        is_first, self.signal = self.signal is None, self.signal or number
        if is_first and self.in_users_code:
            global _broken_off_by
            _broken_off_by = number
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
# The signal that has broken off a user's function, if one has.
_broken_off_by: int | None = None


@contextmanager
def owning_signals(leave: Leave) -> Iterator[None]:
    """Lets `deferred` handle signals. It is for a command, whose process ends once it has been stopped."""
    global _leave
    _leave = leave
    os.register_at_fork(after_in_child=_forget_in_child)
    try:
        yield
    finally:
        _leave = None
        if _broken_off_by:
            # An exit waits for the threads that the function left behind, and they may hang as it did.
            deadline = threading.Timer(GRACE_SECONDS, os._exit, [128 + _broken_off_by])
            deadline.daemon = True
            deadline.start()


def stop_on_sigterm() -> None:
    """Has SIGTERM unwind a job that is not training, so that it frees its locks and does not look like a crash."""

    def stop(number: int, _frame: object) -> NoReturn:
        signal.signal(number, signal.SIG_IGN)
        raise Preempted(number)

    signal.signal(signal.SIGTERM, stop)


@contextmanager
def deferred(rescue: Callable[[], None]) -> Iterator[None]:
    """Puts signals off until `check`. `rescue` saves from another thread, if a user's function never gives way."""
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
    """Raises for a signal that has come. Call it within `hosts.on_each`, so that it stops all hosts."""
    if _deferral and _deferral.signal:
        raise Preempted(_deferral.signal)


def interruptible(action: Callable[[], Result]) -> Result:
    """Runs a user's function so that a signal breaks it off. Like `check`, it belongs within `hosts.on_each`."""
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
    except Preempted:
        deferral.come_back()  # The stop may have cut the first call short.
        raise
    return result


@contextmanager
def uninterrupted(once: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Holds a KeyboardInterrupt back until the block ends, from when `once` is true. A second one does not wait."""
    previous, held = signal.getsignal(signal.SIGINT), list[Any]()
    if _deferral or not _on_main_thread() or sys.is_finalizing() or not callable(previous):
        yield
        return

    def hold(*interrupt: Any) -> None:
        if held or not once():
            held.clear()
            previous(*interrupt)
        else:
            held.append(interrupt)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        for interrupt in held:
            previous(*interrupt)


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
