"""What a stress test is given to plan with."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.data.splits import DataConfig
from grpo_jax.errors import InputError, require
from grpo_jax.grading.judge import Judge, JudgeConfig
from grpo_jax.grading.verifier import Verifier
from grpo_jax.runs.plan import shuffle
from grpo_jax.runs.run_dir import RunDir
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


class ProgressReporter(Protocol):
    """Shows slow planning to the user."""

    def say(self, message: str, style: str = "") -> None: ...

    def working(self, label: str, total: int) -> AbstractContextManager[Callable[..., None]]: ...


class UntrainedModel(Protocol):
    """The untrained model, sampled as it is in training."""

    @property
    def max_new_tokens(self) -> int: ...

    @property
    def temperature(self) -> float: ...

    def sampling_keys(self, problems: Sequence[Problem], *more: object) -> list[object]:
        """Returns all that its responses depend on, with `more`: as today's key, and then as earlier releases' keys."""

    def count_right(
        self,
        problems: Sequence[Problem],
        rng_seeds: Sequence[tuple[int, ...]],
        samples: int,
        advance: Callable[[int], None],
    ) -> list[int]:
        """Returns how many of each problem's samples are right."""


@dataclass(frozen=True, kw_only=True)
class PlanInputs(Generic[Design]):
    """All that a stress test may use while it plans.

    For a `draft` it must be quick and write nothing. A test that needs a model, the judge or much time then returns a
    plan with stand-in problems and no design, and is asked again later. `usable` are the train problems that every
    algorithm of the study can train on. `controls` and `test_sets` are the study's, and `trains` is false where the
    models were trained elsewhere. `stored_design` reads the design of an earlier launch. `notes` end up in the report.
    """

    draft: bool
    seeds: Sequence[int]
    data: DataConfig
    prompt: PromptConfig
    controls: Sequence[str]
    test_sets: Mapping[str, DataConfig]
    trains: bool
    train: Sequence[Problem]
    usable: Sequence[Problem]
    test: Sequence[Problem]
    base: UntrainedModel
    verifier: Verifier
    judge: JudgeConfig
    run: RunDir
    stored_design: Callable[[], Design | None]
    progress: ProgressReporter
    notes: list[str]

    def with_judge(self, ask: Callable[[Judge], Item]) -> Item:
        """Runs `ask` with the judge. One host asks, and all get its result."""

        def asked() -> tuple[Item, list[str]]:
            judge = Judge(self.judge, self.run.path / "judge")
            return ask(judge), judge.notes

        result, notes = hosts.on_first(asked)
        self.notes.extend(notes)
        return result

    def draw(self, items: Sequence[Item], count: int, purpose: str, seed: int = 0) -> list[Item]:
        """Returns a random `count` of the items, in their own order. A smaller draw lies inside a larger one."""
        order = shuffle(range(len(items)), purpose, self.data.seed, seed)
        return [items[index] for index in sorted(order[:count])]

    def redraw(self, items: Sequence[Item], count: int, purpose: str) -> dict[int, list[Item]]:
        """Draws a training set anew for each seed."""
        return {seed: self.draw(items, count, purpose, seed) for seed in self.seeds}

    def shuffled(self, items: Sequence[Item], purpose: str) -> list[Item]:
        """Shuffles the items, for taking the first that will do."""
        return shuffle(items, purpose, self.data.seed)

    def require_gradable(self, problems: Sequence[Problem], path: str) -> None:
        """Refuses further problems from the user that cannot be graded as the test split is."""
        if self.verifier.custom:
            self.verifier.check_columns(problems)
            return
        for problem, fit in zip(problems, self.verifier.built_in.can_grade(problems), strict=True):
            require(
                fit,
                f"{path}: the answer {problem.answer[:60]!r} to {problem.question[:60]!r} is missing or cannot be "
                "graded. Write only the final answer, with its braces balanced.",
            )

    def custom_grader_fails_on(self, problems: Sequence[Problem], title: str) -> bool:
        """Whether the built-in grader has to score these problems instead. If so, a note says it."""
        if fails := bool(self.verifier.custom and self.verifier.grader_fails_on(problems)):
            self.notes.append(f"The built-in grader scores the {title}: your grader fails on them.")
        return fails

    def cached(self, name: str, keys: Sequence[object], compute: Callable[[], Any], *, renew: bool = False) -> Any:
        """Computes a JSON value once for the first of `keys`, so that a resumed run plans as it did at first.

        A value that an earlier release kept under one of the other keys is taken over.
        """
        path, *earlier = (self.run.path / "planning" / f"{name}-{fingerprint(key)}.json" for key in keys)
        if found := next((one for one in (path, *earlier) if one.exists() and not renew), None):
            try:
                stored = json.loads(found.read_bytes())
                version, value = stored["format_version"], stored["value"]
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{found} is damaged ({error!r}). Delete it, and it is made again.") from error
            require(version <= FORMAT_VERSION, f"{found} is of a newer format. Upgrade grpo_jax.")
            if found == path:
                return value
        else:
            value = compute()

        def keep() -> Any:
            write_json(path, {"format_version": FORMAT_VERSION, "value": value})
            return value

        return hosts.on_first(keep)  # Another host's sums may differ in their last bits.


def in_chunks(items: Sequence[Item]) -> list[Sequence[Item]]:
    """Cuts slow work into parts that are cached one by one, so that an interruption loses little."""
    return [items[start : start + PROBLEMS_A_FILE] for start in range(0, len(items), PROBLEMS_A_FILE)]
