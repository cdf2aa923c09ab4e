"""Coordinates the hosts of a run. Each runs the same program, and must make these calls in the same order.

With one host, which is how a process starts, each call just runs its action.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from grpo_jax.errors import InputError, Preempted

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Hosts:
    """This host's index among the run's hosts. `exchange` is an all-gather of bytes."""

    index: int = 0
    count: int = 1
    exchange: Callable[[bytes], list[bytes]] = lambda own: [own]


_hosts = Hosts()


def join(hosts: Hosts) -> None:
    global _hosts
    _hosts = hosts


def count() -> int:
    return _hosts.count


def is_first() -> bool:
    return _hosts.index == 0


def on_each(action: Callable[[], Result]) -> list[Result]:
    """Runs `action` on every host and gathers the results. A user's error is raised on all, so none is left waiting."""
    if _hosts.count == 1:
        return [action()]
    outcome: tuple[Any, BaseException | None]
    try:
        outcome = (action(), None)
    except (InputError, OSError, Preempted) as error:
        outcome = (None, error)
    messages = enumerate(_hosts.exchange(pickle.dumps(outcome)))
    outcomes: Any = [outcome if index == _hosts.index else pickle.loads(message) for index, message in messages]
    for _, fault in outcomes:
        if fault is not None:
            raise fault
    return [result for result, _ in outcomes]


def on_first(action: Callable[[], Result]) -> Result:
    """Runs `action` on the first host, after a barrier, and gives its result to all. So files change in step.

    The others are waiting meanwhile, so `action` must not itself wait for them.
    """

    def first_only() -> Any:
        return action() if is_first() else None

    on_each(lambda: None)
    return on_each(first_only)[0]


def map_across_hosts(size: int, work: Callable[[range], list[Result]]) -> list[Result]:
    """Splits the indices below `size` among the hosts, and gives every host all the results in order."""
    shares = on_each(lambda: work(range(_hosts.index, size, _hosts.count)))
    return [shares[index % len(shares)][index // len(shares)] for index in range(size)]
