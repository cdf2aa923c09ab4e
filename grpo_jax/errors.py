"""The faults that end a launch with one message."""

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from typing import Any, TypeVar

Result = TypeVar("Result")


class InputError(ValueError):
    """Raised for any fault that the user can mend. The commands print its message alone, with no traceback."""


class RepliesNeeded(InputError):
    """A file of predictions has no reply to these prompts, so the user has to get them answered."""

    def __init__(self, prompts: list[dict[str, Any]]) -> None:
        super().__init__(prompts)
        self.prompts = prompts

    def __str__(self) -> str:
        return f"A file of predictions lacks replies to {len(self.prompts):,} prompts."


class Preempted(BaseException):
    """Training has to stop for the signal whose number it holds.

    It is no Exception, because after one Hydra would start a sweep's next job.
    """


OUT_OF_MEMORY = (
    "Out of memory. Halve hardware.micro_batch_tokens or hardware.slots, set hardware.remat=true, lower parallel, or "
    "choose a smaller model. The last checkpoint is whole."
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" in str(error))


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_extra(extra: str, modules: tuple[str, ...], needed_by: object) -> None:
    """Raises an InputError that names the extra to install, unless its modules can be imported."""
    require(
        all(map(find_spec, modules)),
        f"{needed_by} needs the extra grpo-jax[{extra}]. In the repository, run: pip install -e '.[{extra}]'",
    )


def listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def collect_missing_replies(actions: Iterable[Callable[[], Result]]) -> list[Result]:
    """Runs every action, also after one has lacked replies, so that the user is asked for all of them in one round."""
    results, prompts = [], []
    for action in actions:
        try:
            results.append(action())
        except RepliesNeeded as need:
            prompts += need.prompts
    if prompts:
        raise RepliesNeeded(prompts)
    return results
