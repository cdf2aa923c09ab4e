"""A study is data: the arms to train, and the problem sets to score them on. Nothing here touches a model."""

import math
import random
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import Splits
from grpo_jax.errors import require
from grpo_jax.grading.control_reward import ControlReward
from grpo_jax.runs.problem_sets import ProblemSet
from grpo_jax.runs.records import CROSSFIT, OWN_ROLES, ArmEntry
from grpo_jax.stress.planning import ExtraArm
from grpo_jax.study.pool import halves
from grpo_jax.study.settings import Settings
from grpo_jax.study.stress_plans import StressPlans
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.learner import TrainConfig
from grpo_jax.training.sft import SFTConfig


@dataclass(frozen=True, kw_only=True)
class Training:
    algorithm: str
    problems: Sequence[Problem]
    steps: int
    train: TrainConfig
    algo: AlgoConfig
    sft: SFTConfig
    has_curve: bool = True
    reward: ControlReward | None = None


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One seed of one model to score: `model` as it is, or after `training`."""

    entry: ArmEntry
    seed: int
    model: str
    training: Training | None = None

    @property
    def label(self) -> str:
        return self.entry.name if len(self.entry.seeds) == 1 else f"{self.entry.name} seed {self.seed}"

    @property
    def rng_seed(self) -> int:
        """Arms of one seed must not share noise: the intervals take their runs to be independent."""
        return zlib.crc32(f"{self.entry.name} {self.seed}".encode())


# All the arms of a study, given those that its stress tests add.
Casting = Callable[[Sequence[ExtraArm]], list[Arm]]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`study` is what run.json calls it. Until the plan is `finished`, a stress test's part of it may be a draft."""

    study: str
    splits: Splits
    stress: StressPlans
    cast: Casting

    @cached_property
    def arms(self) -> list[Arm]:
        return self.cast(self.stress.arms)

    @property
    def sets(self) -> list[ProblemSet]:
        return self.stress.sets

    def finished(self) -> "Plan":
        """This is the slow part of planning, and the only one that writes."""
        return replace(self, stress=self.stress.finished()) if self.stress.drafts else self


def plan_base(settings: Settings) -> list[Arm]:
    if settings.model.path is None:
        return []
    entry = ArmEntry(name="base", algorithm=None, role="base", seeds=settings.seeds[:1])
    return [Arm(entry=entry, seed=settings.seeds[0], model=settings.model.path)]


def plan_training(
    settings: Settings, usable: Mapping[str, Splits], extras: Sequence[ExtraArm] = (), sft: SFTConfig | None = None
) -> list[Arm]:
    """From the problems that each algorithm can use. Seed by seed, so that a study cut short can compare its arms.

    `sft` stands in for the settings' own.
    """
    planned = []
    for seed in settings.seeds:
        arms = [
            _arm(settings, algorithm, wanted, len(splits.train), sft or settings.sft)
            for algorithm, whole in usable.items()
            for splits in [_for_seed(whole, settings, seed)]
            for wanted in _wanted(settings, algorithm, splits, extras)
        ]
        require(len({entry.name for entry, _ in arms}) == len(arms), "study.fractions lists a share twice.")
        planned += [Arm(entry=entry, seed=seed, model=str(settings.model.path), training=each) for entry, each in arms]
    return planned


def curve_steps(steps: int, points: int) -> set[int]:
    """The steps before the last at which an arm is scored."""
    return {-(-steps * point // points) for point in range(1, points)} - {steps}


def _for_seed(splits: Splits, settings: Settings, seed: int) -> Splits:
    """In a cross-fitted study each seed has its own halves of the pool, which stand where the two splits do."""
    if settings.study.name != CROSSFIT:
        return splits
    a, b = halves(splits.train, settings, seed)
    return replace(splits, train=a, test=b)


@dataclass(frozen=True)
class _Wanted:
    name: str
    role: str
    problems: Sequence[Problem]
    fraction: float = 1.0
    level: int | None = None
    reward: ControlReward | None = None


def _wanted(settings: Settings, algorithm: str, splits: Splits, extras: Sequence[ExtraArm]) -> Iterator[_Wanted]:
    study, train, asked_for = settings.study, splits.train, algorithm in settings.study.algorithms
    has_standard = asked_for and study.has_standard
    if asked_for and study.name == CROSSFIT:
        yield _Wanted("half-a", CROSSFIT, train)
        yield _Wanted("half-b", CROSSFIT, splits.test)
    if has_standard:
        yield _Wanted("standard", "standard", train)
    if asked_for and study.has_oracle:
        yield _Wanted("oracle", "oracle", splits.test)
    if asked_for and study.long_oracle:
        yield _Wanted("long-oracle", "long-oracle", splits.test)
    shuffled = random.Random(f"fractions {settings.data.seed}").sample(list(train), len(train))
    for share in sorted(study.fractions):
        if asked_for and share < 1:
            yield _Wanted(f"standard-{100 * share:g}", "standard", shuffled[: math.ceil(share * len(train))], share)
    for extra in extras:
        applies = extra.algorithm == algorithm if extra.algorithm else asked_for
        if applies and not (extra.role == "standard" and has_standard):
            yield _Wanted(
                extra.name,
                extra.role,
                train if extra.problems is None else extra.problems,
                level=extra.level,
                reward=extra.reward,
            )


def _arm(
    settings: Settings, algorithm: str, wanted: _Wanted, train_size: int, sft: SFTConfig
) -> tuple[ArmEntry, Training]:
    study, config, algo, role, problems = settings.study, settings.train, settings.algo, wanted.role, wanted.problems
    if algorithm == "sft" and sft.learning_rate:
        config = replace(config, learning_rate=sft.learning_rate)
    steps = config.steps_for(train_size if study.budget == "steps" or role == CROSSFIT else len(problems))
    if role == "long-oracle":
        steps = math.ceil(steps * study.long_oracle_factor)
        algo = replace(algo, kl_coef=min(algo.kl_coef, study.long_oracle_kl_coef))
    entry = ArmEntry(
        name=f"{algorithm}-{wanted.name}",
        algorithm=algorithm,
        role=role,
        seeds=settings.seeds,
        fraction=wanted.fraction,
        level=wanted.level,
    )
    # An audit's curves are for the OPG. They would double what the stress tests' short runs cost.
    has_curve = study.name != "audit" or role in OWN_ROLES
    return entry, Training(
        algorithm=algorithm,
        problems=problems,
        steps=steps,
        train=config,
        algo=algo,
        sft=sft,
        has_curve=has_curve,
        reward=wanted.reward,
    )
