"""A study as plain data: its arms, the problem sets that they are scored on, and the jobs that it is cut into."""

import random
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, TypeVar

from grpo_jax.data.columns import stored_row
from grpo_jax.data.problem import Problem
from grpo_jax.grading.control_reward import ControlReward
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.records import ArmEntry
from grpo_jax.runtime.storage import fingerprint

Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class Arm:
    """A model to train and score, with each seed: by `algorithm`, or else once by each algorithm of the study.

    `problems` lists what it trains on, or names a split, of which it takes a `fraction`. Where they are a random
    draw, `problems` is that of seed 0 and `redrawn` has that of each seed. With `equal_steps` it has the
    standard arm's steps however many problems it has, and `steps_factor` multiplies them. `overrides` are the settings
    in which it differs from the study, and `reward` replaces the task's own.
    """

    role: str
    name: str
    problems: Sequence[Problem] | Literal["train", "test"] = "train"
    redrawn: Mapping[int, Sequence[Problem]] = field(default_factory=dict)
    fraction: float = 1.0
    level: int | None = None
    algorithm: str | None = None
    equal_steps: bool = False
    steps_factor: float = 1.0
    overrides: Mapping[str, Any] = field(default_factory=dict)
    reward: ControlReward | None = None

    @property
    def training_sets(self) -> dict[str, Sequence[Problem]]:
        """The problems that it lists, by the name of the file that gives them to another trainer."""
        listed = {} if isinstance(self.problems, str) else {self.name: self.problems}
        return listed | {f"{self.name}-seed{seed}": problems for seed, problems in self.redrawn.items() if seed != 0}


@dataclass(frozen=True, kw_only=True)
class GenerationOverrides:
    """How a problem set is sampled where that differs from the test split. `decoding` holds sampling parameters.

    With `as_text`, a question is the start of a text to go on with: it gets no chat template and no instruction.
    """

    samples: int | None = None
    decoding: Mapping[str, Any] = field(default_factory=dict)
    as_text: bool = False


@dataclass(frozen=True, kw_only=True)
class ProblemSet:
    """Problems besides the test split, on which the arms in `roles`, or all, are scored after their last step.

    `recited` gives, by id, the answer of a better-known problem that a model may give instead. `unit` is what the
    set's members are called, in messages and in the name of its key's file. With `built_in_grading`, it is asked and
    graded as if the user had brought no grader.
    """

    name: str
    problems: Sequence[Problem]
    roles: tuple[str, ...] | None = ("base", "standard")
    recited: Mapping[str, str] = field(default_factory=dict)
    unit: str = "problems"
    built_in_grading: bool = False
    generation: GenerationOverrides = field(default_factory=GenerationOverrides)

    @property
    def title(self) -> str:
        return f"{self.name} {self.unit}"

    @cached_property
    def key(self) -> str:
        """A hash of the set. A result's own fingerprint covers the problems, but not the recited answers."""
        generation = [] if self.generation == GenerationOverrides() else [asdict(self.generation)]
        return fingerprint([problems_fingerprint(self.problems), sorted(self.recited.items()), *generation])

    def takes(self, entry: ArmEntry) -> bool:
        return self.roles is None or (entry.role in self.roles and entry.fraction == 1)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a study, or a part of one, asks for. Plans are joined with +.

    `designs` holds what each stress test needs for its analysis, and `not_run` the reason for each that is left out.
    `files` are rows to write to run_dir/splits. `half_a` cross-fits: with each seed, the test problems of these ids
    stand for the train split and the others for the test split. `pending` says what slow work a draft has left out.
    """

    arms: Sequence[Arm] = ()
    sets: Sequence[ProblemSet] = ()
    designs: Mapping[str, Any] = field(default_factory=dict)
    not_run: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    half_a: Mapping[int, Sequence[str]] = field(default_factory=dict)
    pending: Sequence[str] = ()

    def __add__(self, other: "Plan") -> "Plan":
        parts = {one.name: (getattr(self, one.name), getattr(other, one.name)) for one in fields(self)}
        joined: Any = {name: {**a, **b} if isinstance(a, Mapping) else (*a, *b) for name, (a, b) in parts.items()}
        return Plan(**joined)


@dataclass(frozen=True, kw_only=True)
class TrainingTask:
    """What one job trains on and for how long. `overrides` are the settings in which it differs from the study.

    With `is_drawn`, the arm's other seeds have other problems.
    """

    algorithm: str
    problems: Sequence[Problem]
    is_drawn: bool = False
    steps: int
    overrides: Mapping[str, Any] = field(default_factory=dict)
    reward: ControlReward | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """One seed of one arm: `model` as it is, or after `training`."""

    entry: ArmEntry
    seed: int
    model: str
    training: TrainingTask | None = None

    @property
    def label(self) -> str:
        return self.entry.name if len(self.entry.seeds) == 1 else f"{self.entry.name} seed {self.seed}"

    @property
    def steps(self) -> int:
        return self.training.steps if self.training else 0

    @property
    def rng_seed(self) -> int:
        """A seed of its own, since the intervals take the runs of different arms to be independent."""
        return zlib.crc32(f"{self.entry.name} {self.seed}".encode())


def shuffle(items: Sequence[Item], purpose: str, data_seed: int, seed: int = 0) -> list[Item]:
    """Returns the items in a random order, which differs by training seed so that intervals hold a subset's luck."""
    return random.Random(f"{purpose} {data_seed}" + f" {seed}" * (seed != 0)).sample(list(items), len(items))


def problem_rows(problems: Sequence[Problem]) -> list[dict[str, Any]]:
    return [stored_row(problem) for problem in problems]
