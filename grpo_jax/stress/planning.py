"""What the stress tests' planners are given, and what they hand back."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.runs.split_files import Rows
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import fingerprint, write_json
from grpo_jax.study.plan import Subset
from grpo_jax.study.settings import Settings
from grpo_jax.study.workspace import Workspace

FORMAT_VERSION = 1
PROBLEMS_A_FILE = 2048

Design = TypeVar("Design")
Item = TypeVar("Item")


class Unsupported(InputError):
    """The data cannot support a test. Its own study stops; an audit goes on without it."""


def require_support(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@dataclass(frozen=True, kw_only=True)
class Outline:
    """The most that a test can need, known with no model and no judge. Of `subsets`, only the sizes are final.

    `work` says what planning the test will itself take.
    """

    subsets: Sequence[Subset] = ()
    pairs: int = 0
    work: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Planned(Generic[Design]):
    design: Design
    subsets: Sequence[Subset] = ()
    files: Mapping[str, Rows] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Planning:
    """`usable` are the train problems that every algorithm of the study can train on."""

    workspace: Workspace
    run_dir: Path
    train: Sequence[Problem]
    usable: Sequence[Problem]
    test: Sequence[Problem]
    notes: list[str]

    @property
    def settings(self) -> Settings:
        return self.workspace.settings

    def draw(self, items: Sequence[Item], count: int, purpose: str) -> list[Item]:
        """In their own order. A smaller draw lies inside a larger one."""
        order = random.Random(f"{purpose} {self.settings.data.seed}").sample(range(len(items)), len(items))
        return [items[index] for index in sorted(order[:count])]

    def kept(self, name: str, key: object, compute: Callable[[], Any], *, renew: bool = False) -> Any:
        """A JSON value, computed once for each `key`, so that a run that is resumed plans as it did at first."""
        path = self.run_dir / "planning" / f"{name}-{fingerprint(key)}.json"
        if path.exists() and not renew:
            try:
                stored = json.loads(path.read_bytes())
                version, value = stored["format_version"], stored["value"]
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path} is damaged ({error!r}). Delete it, and it is made again.") from error
            require(version <= FORMAT_VERSION, f"{path} is of a newer format. Upgrade grpo_jax.")
            return value
        value = compute()
        write_json(path, {"format_version": FORMAT_VERSION, "value": value})
        return hosts.on_first(lambda: value)


def in_parts(items: Sequence[Item]) -> list[Sequence[Item]]:
    """Slow work is kept part by part, so that an interruption loses little."""
    return [items[start : start + PROBLEMS_A_FILE] for start in range(0, len(items), PROBLEMS_A_FILE)]
