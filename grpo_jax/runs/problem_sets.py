"""Problems that arms are scored on besides the test split, and where an arm keeps its result on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.runs.records import ArmEntry, ArmResult, Record
from grpo_jax.runs.store import is_finished, mark_unfinished, problems_fingerprint, write_result
from grpo_jax.runtime.storage import fingerprint, write_json

FORMAT_VERSION = 1


def share_right(records: Sequence[Record]) -> float:
    return sum(record.correct for record in records) / len(records)


@dataclass(frozen=True, kw_only=True)
class GenerationOverrides:
    """How a set is asked where that is not as the test split is. `decoding` holds the fields that differ.

    With `as_text`, a question is the start of a text to go on with: it gets no chat template and no instruction.
    """

    samples: int | None = None
    decoding: Mapping[str, Any] = field(default_factory=dict)
    as_text: bool = False


@dataclass(frozen=True, kw_only=True)
class ProblemSet:
    """The arms in `roles` that train on the whole of their split are scored on it, after their last step.

    `recited` gives, by id, the answer of a better-known problem that a model may give instead. `unit` is what the
    set's members are called, in messages and in the name of its key's file. `outcome` words one arm's records.
    With `built_in_grading`, it is asked and graded as if the user had brought no grader.
    """

    name: str
    problems: Sequence[Problem]
    roles: tuple[str, ...] = ("base", "standard")
    recited: Mapping[str, str] = field(default_factory=dict)
    unit: str = "problems"
    built_in_grading: bool = False
    asking: GenerationOverrides = field(default_factory=GenerationOverrides)
    outcome: Callable[[Sequence[Record]], str] | None = None

    @property
    def title(self) -> str:
        return f"{self.name} {self.unit}"

    @cached_property
    def key(self) -> str:
        """A result's own fingerprint covers the problems, but not the recited answers."""
        asking = [] if self.asking == GenerationOverrides() else [asdict(self.asking)]
        return fingerprint([problems_fingerprint(self.problems), sorted(self.recited.items()), *asking])

    def takes(self, entry: ArmEntry) -> bool:
        return entry.role in self.roles and entry.fraction == 1

    def has_any_result(self, arm_folder: Path) -> bool:
        """On these problems, or on others that once went by this name."""
        return is_finished(set_folder(arm_folder, self.name))

    def has_result(self, arm_folder: Path) -> bool:
        path = self._key_path(arm_folder)
        return self.has_any_result(arm_folder) and path.exists() and self.key in path.read_text(encoding="utf-8")

    def write_result(self, arm_folder: Path, result: ArmResult) -> None:
        write_json(self._key_path(arm_folder), {"format_version": FORMAT_VERSION, "key": self.key})
        write_result(set_folder(arm_folder, self.name), result)

    def forget_result(self, arm_folder: Path) -> None:
        mark_unfinished(set_folder(arm_folder, self.name))

    def _key_path(self, arm_folder: Path) -> Path:
        return set_folder(arm_folder, self.name) / f"{self.unit}.json"


def set_folder(arm_folder: Path, name: str) -> Path:
    return arm_folder / "sets" / name


def forget_set_results(arm_folder: Path) -> None:
    """Those on every set, whether or not this study has it: they are of weights that are about to change."""
    for result in sorted(arm_folder.glob("sets/*/result.json")):
        mark_unfinished(result.parent)
