"""The studies' own arms, as plans. Each stress test adds a plan of its own to these."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import Splits
from grpo_jax.errors import require
from grpo_jax.runs.plan import Arm, Plan, problem_rows
from grpo_jax.runs.records import CROSSFIT, HALVES
from grpo_jax.stats.copies import distinct
from grpo_jax.stats.crossfit import LEAST_HALF
from grpo_jax.study.methods import methods_of
from grpo_jax.study.settings import Settings


def plan_opg(settings: Settings) -> Plan:
    """A standard arm on the train split and an oracle on the test split, or as much of that as the study has."""
    study, arms = settings.study, []
    if study.has_standard:
        arms.append(Arm(role="standard", name="standard"))
    if study.has_oracle:
        arms.append(Arm(role="oracle", name="oracle", problems="test"))
    for name, method in methods_of(settings).items() if study.long_oracle else ():
        weaker_kl = {"algo.kl_coef": min(method.settings(settings).algo.kl_coef, study.long_oracle_kl_coef)}
        long = Arm(role="long-oracle", name="long-oracle", problems="test", algorithm=name, overrides=weaker_kl)
        arms.append(replace(long, steps_factor=study.long_oracle_factor))
    shares = [share for share in sorted(study.fractions) if share < 1]
    arms += [Arm(role="standard", name=f"standard-{100 * share:g}", fraction=share) for share in shares]
    require(len({(arm.name, arm.algorithm) for arm in arms}) == len(arms), "study.fractions lists a share twice.")
    return Plan(arms=arms)


def plan_crossfit(settings: Settings, pool: Sequence[Problem]) -> Plan:
    """With each seed, an arm on each of two random halves of the pool. Where the pool is odd, half a is the larger."""
    require(len(pool) >= 2 * LEAST_HALF, f"study=crossfit needs at least {2 * LEAST_HALF} problems, not {len(pool)}.")
    half_a, files = {}, dict[str, Any]()
    for seed in settings.seeds:
        in_b = set(random.Random(f"crossfit {settings.data.seed} {seed}").sample(range(len(pool)), len(pool) // 2))
        halves = [[one for index, one in enumerate(pool) if (index in in_b) == is_b] for is_b in (False, True)]
        half_a[seed] = [problem.id for problem in halves[0]]
        if settings.study.every_test or settings.splits_only:
            files |= {
                f"{CROSSFIT}-{seed}-{name}": problem_rows(half) for name, half in zip(HALVES, halves, strict=True)
            }
    arms = [
        Arm(role=CROSSFIT, name="half-a", problems="train"),
        Arm(role=CROSSFIT, name="half-b", problems="test", equal_steps=True),
    ]
    return Plan(arms=arms, half_a=half_a, files=files)


def pooled(splits: Splits, settings: Settings) -> Splits:
    """Returns the problems that a cross-fitted study divides, as a test split.

    A copy of a problem could fall in the other half, so only the first is kept.
    """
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
    return replace(splits, train=[], test=problems)
