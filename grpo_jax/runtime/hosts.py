"""The hosts of a run. Each runs the same program, and must make these calls in the same order.

Alone, which is how a process starts, each call just runs its action.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from grpo_jax.errors import InputError, Preempted

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Hosts:
    """`exchange` gives every host every host's bytes."""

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
    """Every host's result. A fault that the user can mend is raised on all of them, so none is left waiting."""
    if _hosts.count == 1:
        return [action()]
    outcome: tuple[Any, BaseException | None]
    try:
        outcome = (action(), None)
    except (InputError, OSError, Preempted) as error:
        outcome = (None, error)
    outcomes = [pickle.loads(message) for message in _hosts.exchange(pickle.dumps(outcome))]
    for _, fault in outcomes:
        if fault is not None:
            raise fault
    return [result for result, _ in outcomes]


def on_first(action: Callable[[], Result]) -> Result:
    """The first host acts, once all have come this far, and all get its result. So files change in step.

    The others are waiting meanwhile, so `action` must not itself wait for them.
    """

    def first_only() -> Any:
        return action() if is_first() else None

    on_each(lambda: None)
    return on_each(first_only)[0]


def map_across_hosts(size: int, work: Callable[[range], list[Result]]) -> list[Result]:
    """A result for each index below `size`, of which each host works out its share."""
    shares = on_each(lambda: work(range(_hosts.index, size, _hosts.count)))
    return [shares[index % len(shares)][index // len(shares)] for index in range(size)]
