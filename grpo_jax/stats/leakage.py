"""Finds test problems that repeat a training problem. This cannot see what a model met in pretraining."""

from collections.abc import Sequence
from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.data.repeats import Kind, closest_twins, plain


@dataclass(frozen=True, kw_only=True)
class RepeatedProblem:
    """A test problem and the training problem that it repeats.

    A `stem` is a question asked again with other choices and another right answer: listed, but not a leak.
    """

    test: Problem
    train: Problem
    kind: Kind


def find_repeats(train: Sequence[Problem], test: Sequence[Problem]) -> list[RepeatedProblem]:
    """Finds the closest repeat, if any, of each test problem, in the order of the test set."""
    twins = closest_twins(train, test)
    return [RepeatedProblem(test=test[place], train=train[twin], kind=kind) for place, (twin, kind) in twins.items()]


def repeats_within(problems: Sequence[Problem]) -> list[Problem]:
    """Finds the problems that have the question and the choices of an earlier one."""
    first: dict[tuple[str, ...], Problem] = {}
    keys = ((plain(problem.question), *sorted(map(plain, problem.choices))) for problem in problems)
    return [
        problem for key, problem in zip(keys, problems, strict=True) if first.setdefault(key, problem) is not problem
    ]
