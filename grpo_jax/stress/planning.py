"""What a stress test is given to plan with, and what it asks of the study in return."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.data.splits import DataConfig
from grpo_jax.errors import InputError, require
from grpo_jax.grading.control_reward import ControlReward
from grpo_jax.grading.custom_grader import CustomGrader
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.judge.client import Judge, JudgeConfig
from grpo_jax.runs.problem_sets import ProblemSet
from grpo_jax.runs.split_files import SplitRows
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import fingerprint, write_json

FORMAT_VERSION = 1
PROBLEMS_A_FILE = 2048

Design = TypeVar("Design")
Item = TypeVar("Item")


class UnsupportedTest(InputError):
    """The data cannot support a test. Its own study stops; an audit goes on without it."""


def require_support(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedTest(reason)


@dataclass(frozen=True, kw_only=True)
class ExtraArm:
    """An arm to train besides the study's own: with `algorithm`, or else once with each algorithm of the study.

    `problems` of None are all the train problems that the algorithm can use. `reward` replaces the task's own.
    """

    role: str
    problems: Sequence[Problem] | None = None
    level: int | None = None
    algorithm: str | None = None
    reward: ControlReward | None = None

    @property
    def name(self) -> str:
        return self.role if self.level is None else f"level{self.level}"


@dataclass(frozen=True, kw_only=True)
class StressPlan(Generic[Design]):
    """`design` is stored for the analysis. `files` go to run_dir/splits, each named after the test and its key."""

    design: Design
    arms: Sequence[ExtraArm] = ()
    sets: Sequence[ProblemSet] = ()
    files: Mapping[str, SplitRows] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Draft(Generic[Design]):
    """Stands in for a plan that takes a model, a judge or a file in run_dir to make, which `finish` then does.

    A dry run stops at the draft. Its arms and sets have stand-in problems, as many as they can come to need, and
    `work` says what finishing will take.
    """

    finish: Callable[[], StressPlan[Design]]
    arms: Sequence[ExtraArm] = ()
    sets: Sequence[ProblemSet] = ()
    work: Sequence[str] = ()


class ProgressReporter(Protocol):
    def say(self, message: str, style: str = "") -> None: ...

    def working(self, label: str, total: int) -> AbstractContextManager[Callable[..., None]]: ...


class RightCounter(Protocol):
    def __call__(
        self,
        problems: Sequence[Problem],
        rng_seed: Sequence[tuple[int, ...]],
        samples: int,
        advance: Callable[[int], None],
    ) -> list[int]: ...


class BaseModel(Protocol):
    """The untrained model, sampled as it is in training."""

    @property
    def max_new_tokens(self) -> int: ...

    @property
    def temperature(self) -> float: ...

    def sampling_key(self, problems: Sequence[Problem], *more: object) -> object:
        """Everything that its responses to these problems depend on, with `more` of the caller's own."""

    def right_counter(self) -> RightCounter:
        """Counts each problem's right samples. It loads the weights when it is first called, and holds them."""


@dataclass(frozen=True, kw_only=True)
class PlanInputs(Generic[Design]):
    """`usable` are the train problems that every algorithm of the study can train on.

    `grader` is the built-in one, and `custom_grader` the user's, which scores the arms in its place.
    `controls` are those that the study lists, and `trains` is false where the models were trained elsewhere.
    `stored_design` reads the design that the folder has from an earlier launch. `notes` end up in the report.
    """

    data: DataConfig
    prompt: PromptConfig
    controls: Sequence[str]
    trains: bool
    train: Sequence[Problem]
    usable: Sequence[Problem]
    test: Sequence[Problem]
    base: BaseModel
    grader: Grader
    custom_grader: CustomGrader | None
    judge: JudgeConfig
    run_dir: Path
    stored_design: Callable[[], Design | None]
    progress: ProgressReporter
    notes: list[str]

    def with_judge(self, ask: Callable[[Judge], Item]) -> Item:
        """One host asks, and all get its result."""

        def asked() -> tuple[Item, list[str]]:
            judge = Judge(self.judge, self.run_dir / "judge")
            return ask(judge), judge.notes

        result, notes = hosts.on_first(asked)
        self.notes.extend(notes)
        return result

    def draw(self, items: Sequence[Item], count: int, purpose: str) -> list[Item]:
        """In their own order. A smaller draw lies inside a larger one."""
        order = random.Random(f"{purpose} {self.data.seed}").sample(range(len(items)), len(items))
        return [items[index] for index in sorted(order[:count])]

    def in_drawn_order(self, items: Sequence[Item], purpose: str) -> list[Item]:
        """For taking the first that will do."""
        return random.Random(f"{purpose} {self.data.seed}").sample(list(items), len(items))

    def require_gradable(self, problems: Sequence[Problem], path: str) -> None:
        """For more problems from the user, which are graded as the test split is."""
        if self.custom_grader:
            self.custom_grader.function.check_arguments(problems)
            return
        for problem, fit in zip(problems, self.grader.can_grade(problems), strict=True):
            require(
                fit,
                f"{path}: the answer {problem.answer[:60]!r} to {problem.question[:60]!r} is missing or cannot be "
                "graded. Write only the final answer, with its braces balanced.",
            )

    def own_grader_fails_on(self, problems: Sequence[Problem], title: str) -> bool:
        """Then the built-in grader is to score them, and a note says so."""
        if fails := bool(self.custom_grader and self.custom_grader.fails_on(problems)):
            self.notes.append(f"The built-in grader scores the {title}: your grader fails on them.")
        return fails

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

        def keep() -> Any:
            write_json(path, {"format_version": FORMAT_VERSION, "value": value})
            return value

        return hosts.on_first(keep)  # Another host's sums may differ in their last bits.


def in_parts(items: Sequence[Item]) -> list[Sequence[Item]]:
    """Slow work is kept part by part, so that an interruption loses little."""
    return [items[start : start + PROBLEMS_A_FILE] for start in range(0, len(items), PROBLEMS_A_FILE)]
