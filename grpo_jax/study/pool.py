"""The problems of a cross-fitted study, and their random halves."""

import random
from collections.abc import Sequence
from dataclasses import replace

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import Splits
from grpo_jax.errors import require
from grpo_jax.stats.copies import distinct
from grpo_jax.stats.crossfit import LEAST_HALF
from grpo_jax.study.settings import Settings


def pooled(splits: Splits, settings: Settings) -> list[Problem]:
    """A copy of a problem could fall in the other half, so only the first is kept."""
    pool = settings.study.pool
    require(not settings.data.leak, "data.leak is for a train and a test split, and study=crossfit has one pool.")
    if pool == "test" and settings.data.train:
        splits.notes.append(
            f"The pool is the test split, so {settings.data.train} is not used. study.pool=both adds it."
        )
    test = [] if pool == "train" else splits.test
    taken, listed = {problem.id for problem in test}, list(test)
    for problem in splits.train:
        while problem.id in taken:
            problem = replace(problem, id=f"train-{problem.id}")
        taken.add(problem.id)
        listed.append(problem)
    problems = distinct(listed)
    if len(problems) < len(listed):
        splits.notes.append(f"{len(listed) - len(problems):,} further copies of problems are left out of the pool.")
    return problems


def halves(pool: Sequence[Problem], settings: Settings, seed: int) -> tuple[list[Problem], list[Problem]]:
    """Each in the pool's order. Where the pool is odd, the first is the larger."""
    require(len(pool) >= 2 * LEAST_HALF, f"study=crossfit needs at least {2 * LEAST_HALF} problems, not {len(pool)}.")
    second = set(random.Random(f"crossfit {settings.data.seed} {seed}").sample(range(len(pool)), len(pool) // 2))
    return [one for index, one in enumerate(pool) if index not in second], [pool[index] for index in sorted(second)]
