"""Locks between launches that share a run folder. None outlives its holder for long."""

import fcntl
import json
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from grpo_jax.errors import require
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import in_bucket

FORMAT_VERSION = 1
LEASE_SECONDS = 120.0
POLL_SECONDS = 1.0
# `is_held` takes a free lock for a moment, which must not turn a launch away.
GLANCE_SECONDS = 0.1


@contextmanager
def holding(path: Path, *, refusal: str | None = None, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds a lock, which the first host takes for all. If it is taken, raises `refusal` or, with none, waits."""
    with ExitStack() as held:
        take = _take_lease if in_bucket(path) else _take_file_lock
        waited = False
        while not hosts.on_first(lambda: take(path, held)):
            if refusal and in_bucket(path):
                refusal += f" If it was killed, its lock lapses within {LEASE_SECONDS:.0f} s."
            require(refusal is None, str(refusal))
            if not waited:
                on_wait()
            waited = True
            time.sleep(POLL_SECONDS)
        require(
            all(hosts.on_each(path.exists)),
            f"Not every host sees {path.parent}. Set run_dir to a bucket or a disk that all of them share.",
        )
        yield


def is_held(path: Path) -> bool:
    if in_bucket(path):
        return _read_lease(path).get("until", 0) > time.time()
    try:
        with path.open("rb") as file:  # Only read, so that a folder may be another user's.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _read_lease(path: Path) -> dict:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _take_file_lock(path: Path, held: ExitStack) -> bool:
    try:
        held.enter_context(FileLock(path, timeout=GLANCE_SECONDS, thread_local=False))
    except Timeout:
        return False
    return True


def _take_lease(path: Path, held: ExitStack) -> bool:
    """Tries to take a lease, since a bucket has no locks. The holder keeps renewing an object with its expiry time."""
    owner, released, read = uuid.uuid4().hex, threading.Event(), partial(_read_lease, path)

    def write(mode: str) -> None:
        lease = {"format_version": FORMAT_VERSION, "owner": owner, "until": time.time() + LEASE_SECONDS}
        with path.open(mode) as file:
            file.write(json.dumps(lease).encode())

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(Exception):  # A bucket's client has errors of its own. A retry comes in good time.
                if read().get("owner") != owner:
                    print(f"Error: {path} lapsed and another launch took it, so this one stops.", file=sys.stderr)
                    os._exit(1)
                write("wb")

    def release() -> None:
        released.set()
        renewer.join()
        if read().get("owner") == owner:
            path.unlink(missing_ok=True)

    found = read()
    if found.get("until", 0) > time.time():
        return False
    try:
        write("wb" if found else "xb")
    except FileExistsError:
        return False
    if found:
        time.sleep(POLL_SECONDS)  # Of two launches that take over a lapsed lease at once, the later write stands.
    if read().get("owner") != owner:
        return False
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    held.callback(release)
    return True
