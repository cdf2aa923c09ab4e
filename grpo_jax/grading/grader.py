"""Grades responses by comparing the last marked answer with the gold one. docs/grading.md has the rules."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from grpo_jax.data.answer_forms import FORMS, MarkedFormat
from grpo_jax.data.boxes import last_box
from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.grading.comparison import SymbolicCheck, compare, is_numeric
from grpo_jax.grading.extraction import marked_answer, outside_thinking, unboxed_answer
from grpo_jax.runtime.workers import WorkerPool

# Records carry this, and scores of two versions are not compared. Raise it when any verdict can change.
GRADER_VERSION = "3"

_MOST_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Grade:
    """The verdict on a response, with the last `answer` that it marks. `lenient` also accepts one that is unmarked.

    Only the user's own grader gives partial credit, as a `correct` between 0 and 1.
    """

    correct: bool | float
    lenient: bool
    timed_out: bool
    answer: str | None


class Grader:
    """Decides plain cases at once, and algebra in worker processes that have `timeout` seconds for each answer."""

    def __init__(self, *, timeout: float = 5.0, workers: int | None = None) -> None:
        require(0 < timeout < math.inf, f"The grader's timeout must be a positive number of seconds, not {timeout}.")
        require(workers is None or workers >= 1, f"The grader needs at least one worker, not {workers}.")
        self._pool = WorkerPool(_algebra, workers or min(usable_cores(), _MOST_DEFAULT_WORKERS), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def grade(
        self,
        responses: Sequence[str],
        problems: Sequence[Problem],
        *,
        answer_format: MarkedFormat = "boxed",
        finished: Sequence[bool] | None = None,
    ) -> list[Grade]:
        """Grades each response against its problem. `finished` says which were not cut off; by default none was."""
        require(
            len(responses) == len(problems),
            f"Got {len(responses)} responses and {len(problems)} answers. Give one answer for each response.",
        )
        require(answer_format in FORMS, f"answer_format={answer_format!r} is not one of {', '.join(FORMS)}.")
        texts = list(map(self.counted, responses))
        ended = [True] * len(texts) if finished is None else finished
        marked = [marked_answer(text, answer_format, finished=end) for text, end in zip(texts, ended, strict=True)]
        outcomes = [
            compare(self._guess(text, problem, answer_format) if answer is None else answer, problem)
            for text, answer, problem in zip(texts, marked, problems, strict=True)
        ]
        pending = list(dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, SymbolicCheck)))
        decided = dict(zip(pending, self._pool.map(pending), strict=True))
        verdicts = [decided[outcome] if isinstance(outcome, SymbolicCheck) else outcome for outcome in outcomes]
        return [
            Grade(
                correct=bool(verdict) and answer is not None,
                lenient=bool(verdict),
                timed_out=verdict is None,
                answer=answer,
            )
            for verdict, answer in zip(verdicts, marked, strict=True)
        ]

    def counted(self, response: str) -> str:
        """Returns the part of a response in which its answer is looked for."""
        return outside_thinking(response)

    def can_grade(self, problems: Sequence[Problem]) -> list[bool]:
        """Says whether each gold answer is right against itself."""
        grades = self.grade([f"\\boxed{{{problem.answer}}}" for problem in problems], problems)
        return [bool(one.correct) for one in grades]

    def _guess(self, text: str, problem: Problem, answer_format: MarkedFormat) -> str:
        box = None if answer_format == "boxed" else last_box(text)
        return unboxed_answer(text, numeric=is_numeric(problem.answer)) if box is None else box


def grade(
    responses: Sequence[str], answers: Sequence[str | Problem], *, answer_format: MarkedFormat = "boxed"
) -> list[Grade]:
    """Grades each response against its gold answer, with the built-in grader.

    Args:
        responses: The model's replies.
        answers: The gold answer of each. Pass a `Problem` to have a choice's text count as its letter.
        answer_format: How the replies mark their answer: "boxed", "answer_line", "hashes" or "tags".

    Returns:
        For each response, `correct`, `lenient`, `timed_out`, and the `answer` that it marked.
    """
    require(not isinstance(responses, str) and not isinstance(answers, str), "grade takes two lists, not strings.")
    problems = [a if isinstance(a, Problem) else Problem(id="", question="", answer=str(a)) for a in answers]
    return _shared_grader(os.getpid()).grade(responses, problems, answer_format=answer_format)


@functools.cache
def _shared_grader(process_id: int) -> Grader:
    """Returns one grader for each process, so that workers stay warm and a forked child shares no pipes."""
    return Grader()


def _algebra() -> Callable[[SymbolicCheck], bool]:
    from grpo_jax.grading.algebra import prepare_worker  # SymPy is slow to import, and only a worker needs it.

    return prepare_worker()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
