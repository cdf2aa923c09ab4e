"""Finds copies of a problem within a test split. Counted apart, they would narrow every interval."""

from collections.abc import Hashable, Sequence
from string import ascii_uppercase

from grpo_jax.data.problem import Problem


def first_copies(problems: Sequence[Problem]) -> dict[str, Problem]:
    """Maps each problem's id to the first problem with the same question, choices and right answer."""
    first: dict[Hashable, Problem] = {}
    return {problem.id: first.setdefault(_content(problem), problem) for problem in problems}


def distinct(problems: Sequence[Problem]) -> list[Problem]:
    first = first_copies(problems)
    return [problem for problem in problems if first[problem.id] is problem]


def _content(problem: Problem) -> Hashable:
    if not problem.question.strip():  # Predictions from elsewhere may name their problems by id alone.
        return problem.columns.get("copy_of", problem.id)
    answer = dict(zip(ascii_uppercase, problem.choices, strict=False)).get(problem.answer, problem.answer)
    return tuple(" ".join(text.split()) for text in (problem.question, answer, *sorted(problem.choices)))
