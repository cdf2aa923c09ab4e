"""A study is data: the arms to train and score. Planners make it; they touch no model."""

import math
import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import Splits
from grpo_jax.errors import require
from grpo_jax.runs.records import ArmEntry, Role
from grpo_jax.study.settings import Settings
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.learner import TrainConfig


@dataclass(frozen=True, kw_only=True)
class Subset:
    """Train problems that a stress test trains an arm on."""

    role: Role
    problems: Sequence[Problem]
    level: int | None = None

    @property
    def name(self) -> str:
        return self.role if self.level is None else f"level{self.level}"


@dataclass(frozen=True, kw_only=True)
class Training:
    algorithm: str
    problems: Sequence[Problem]
    steps: int
    train: TrainConfig
    algo: AlgoConfig
    has_curve: bool = True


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
    def takes_pairs(self) -> bool:
        """Whether the counterfactual test scores it."""
        return self.entry.role in ("base", "standard") and self.entry.fraction == 1

    @property
    def noise(self) -> int:
        """Arms of one seed must not share noise: the intervals take their runs to be independent."""
        return zlib.crc32(f"{self.entry.name} {self.seed}".encode())


def plan_base(settings: Settings) -> list[Arm]:
    if settings.model.path is None:
        return []
    entry = ArmEntry(name="base", algorithm=None, role="base", seeds=settings.seeds[:1])
    return [Arm(entry=entry, seed=settings.seeds[0], model=settings.model.path)]


def plan_training(settings: Settings, usable: Mapping[str, Splits], subsets: Sequence[Subset] = ()) -> list[Arm]:
    """From the problems that each algorithm can use. Seed by seed, so that a study cut short has whole pairs."""
    arms = [arm for algorithm, splits in usable.items() for arm in _arms(settings, algorithm, splits, subsets)]
    names = [entry.name for entry, _ in arms]
    require(len(set(names)) == len(names), "study.fractions lists a share twice.")
    return [
        Arm(entry=entry, seed=seed, model=str(settings.model.path), training=training)
        for seed in settings.seeds
        for entry, training in arms
    ]


def _arms(
    settings: Settings, algorithm: str, splits: Splits, subsets: Sequence[Subset]
) -> Iterator[tuple[ArmEntry, Training]]:
    study, config, train, test = settings.study, settings.train, splits.train, splits.test
    if algorithm == "sft" and settings.sft.learning_rate:
        config = replace(config, learning_rate=settings.sft.learning_rate)

    def arm(subset: Subset, fraction: float = 1.0) -> tuple[ArmEntry, Training]:
        role, problems, level = subset.role, subset.problems, subset.level
        name = f"{algorithm}-{subset.name}" + (f"-{100 * fraction:g}" if fraction < 1 else "")
        epoch = len(train if study.budget == "steps" else problems)
        steps = config.steps or math.ceil(config.epochs * epoch / config.prompts_per_step)
        algo = settings.algo
        if role == "long-oracle":
            steps = math.ceil(steps * study.long_oracle_factor)
            algo = replace(algo, kl_coef=min(algo.kl_coef, study.long_oracle_kl_coef))
        entry = ArmEntry(
            name=name, algorithm=algorithm, role=role, seeds=settings.seeds, fraction=fraction, level=level
        )
        # An audit's curves are for the OPG. They would double what the stress tests' short runs cost.
        has_curve = study.name != "audit" or role not in ("specialist", "core", "random")
        training = Training(
            algorithm=algorithm, problems=problems, steps=steps, train=config, algo=algo, has_curve=has_curve
        )
        return entry, training

    if study.has_standard:
        yield arm(Subset(role="standard", problems=train))
    if algorithm not in study.algorithms:
        return  # It is only the counterfactual test's control.
    if study.has_oracle:
        yield arm(Subset(role="oracle", problems=test))
    if study.long_oracle:
        yield arm(Subset(role="long-oracle", problems=test))
    shuffled = random.Random(f"fractions {settings.data.seed}").sample(list(train), len(train))
    for fraction in sorted(study.fractions):
        if fraction < 1:
            yield arm(Subset(role="standard", problems=shuffled[: math.ceil(fraction * len(train))]), fraction)
    yield from map(arm, subsets)
