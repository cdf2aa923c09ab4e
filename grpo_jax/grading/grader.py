"""Grading responses: the last closed box is the answer. docs/grading.md has the rules."""

import functools
import math
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from grpo_jax.data.boxes import last_box
from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.grading.comparison import Algebra, compare, is_numeric
from grpo_jax.grading.extraction import unboxed_answer
from grpo_jax.grading.workers import WorkerPool

# Records carry this, and scores of different versions are not compared: raise it when any verdict can change.
GRADER_VERSION = "1"

_MOST_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Grade:
    """`lenient` also accepts a right answer in a response with no box. `answer` is the last box's content, if any."""

    correct: bool
    lenient: bool
    timed_out: bool
    answer: str | None


class Grader:
    """Decides plain cases at once, and algebra in worker processes that have `timeout` seconds for each answer."""

    def __init__(self, *, timeout: float = 5.0, workers: int | None = None) -> None:
        require(0 < timeout < math.inf, f"The grader's timeout must be a positive number of seconds, not {timeout}.")
        require(workers is None or workers >= 1, f"The grader needs at least one worker, not {workers}.")
        self._pool = WorkerPool(size=workers or min(_usable_cores(), _MOST_DEFAULT_WORKERS), timeout=timeout)
        weakref.finalize(self, self._pool.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def grade(self, responses: Sequence[str], problems: Sequence[Problem]) -> list[Grade]:
        require(
            len(responses) == len(problems),
            f"Got {len(responses)} responses and {len(problems)} answers. Give one answer for each response.",
        )
        boxes = [last_box(response) for response in responses]
        outcomes = [
            compare(unboxed_answer(response, numeric=is_numeric(problem.answer)) if box is None else box, problem)
            for response, box, problem in zip(responses, boxes, problems, strict=True)
        ]
        pending = list(dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, Algebra)))
        decided = dict(zip(pending, self._pool.decide(pending), strict=True))
        verdicts = [decided[outcome] if isinstance(outcome, Algebra) else outcome for outcome in outcomes]
        return [
            Grade(
                correct=bool(verdict) and box is not None, lenient=bool(verdict), timed_out=verdict is None, answer=box
            )
            for verdict, box in zip(verdicts, boxes, strict=True)
        ]

    def can_grade(self, problems: Sequence[Problem]) -> list[bool]:
        """Whether each gold answer is right against itself."""
        return [one.correct for one in self.grade([f"\\boxed{{{problem.answer}}}" for problem in problems], problems)]


def grade(responses: Sequence[str], answers: Sequence[str | Problem]) -> list[Grade]:
    """Grades each response against its gold answer. Pass a Problem to have a choice's text count as its letter."""
    require(not isinstance(responses, str) and not isinstance(answers, str), "grade takes two lists, not strings.")
    problems = [a if isinstance(a, Problem) else Problem(id="", question="", answer=str(a)) for a in answers]
    return _shared_grader(os.getpid()).grade(responses, problems)


@functools.cache
def _shared_grader(process_id: int) -> Grader:
    """Keeps workers warm between calls. A forked child gets its own, and not its parent's pipes."""
    return Grader()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
