"""Runs a user's code beside the main thread. It may hang, so no exit waits for these threads."""

import asyncio
import ctypes
import inspect
import os
import threading
import traceback
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
_Calls = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class CallThread:
    """Runs functions one after another on a thread of its own, which ends once this object is dropped."""

    def __init__(self) -> None:
        self._calls: _Calls = SimpleQueue()
        self._thread = threading.Thread(target=_serve, args=[self._calls], name="grpo_jax calls", daemon=True)
        self._thread.start()
        weakref.finalize(self, self._calls.put, None)

    def submit(self, function: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._calls.put((function, future))
        return future

    def abort(self) -> None:
        """Raises SystemExit in the running function, since an endless loop would slow all other threads for good."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(SystemExit)
        )


def _serve(calls: _Calls) -> None:
    while True:
        with suppress(SystemExit, InvalidStateError):  # An abort may come just as its call ends.
            if (call := calls.get()) is None:
                return
            try:
                call[1].set_result(call[0]())
            except BaseException as error:
                call[1].set_exception(error)
        call = None  # It may hold the last reference to this thread's owner.


def on_event_loop(awaitable: Awaitable[Result]) -> Future[Result]:
    async def awaited() -> Result:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(awaited(), _event_loop(os.getpid()))


def settled(result: Any) -> Any:
    """Returns what a function returned, after waiting for it if the function was async."""
    return on_event_loop(result).result() if inspect.isawaitable(result) else result


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """On a thread of its own, since a notebook's is busy; and one for good, since async clients bind to theirs."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # These end a loop, as well as the task that raised them.
                loop.run_forever()

    threading.Thread(target=run, name="grpo_jax event loop", daemon=True).start()
    return loop


def describe_error(error: BaseException) -> str:
    """Says what the user's code raised, and at which of its own lines."""
    frames, package = traceback.extract_tb(error.__traceback__), Path(__file__).parents[1]
    ours = [index for index, frame in enumerate(frames) if Path(frame.filename).is_relative_to(package)]
    users = frames[ours[-1] + 1 :][:1] if ours else []
    exited = isinstance(error, SystemExit)
    what = f"called sys.exit({error})" if exited else f"raised {type(error).__name__} ({error})"
    return what + "".join(f" at {frame.filename}, line {frame.lineno}" for frame in users)
