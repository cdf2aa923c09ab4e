"""A study is data: the arms to train and score. Planners make it; they touch no model."""

import math
import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from grpo_jax.errors import require
from grpo_jax.evaluation.records import ArmEntry, Role
from grpo_jax.studies.settings import Settings
from grpo_jax.tasks.problem import Problem
from grpo_jax.tasks.splits import Splits
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.learner import TrainConfig


@dataclass(frozen=True, kw_only=True)
class Training:
    algorithm: str
    problems: Sequence[Problem]
    steps: int
    train: TrainConfig
    algo: AlgoConfig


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
    def noise(self) -> int:
        """Arms of one seed must not share noise: the intervals take their runs to be independent."""
        return zlib.crc32(f"{self.entry.name} {self.seed}".encode())


def plan_base(settings: Settings) -> list[Arm]:
    if settings.model.path is None:
        return []
    entry = ArmEntry(name="base", algorithm=None, role="base", seeds=settings.seeds[:1])
    return [Arm(entry=entry, seed=settings.seeds[0], model=settings.model.path)]


def plan_external(role: Role, models: Sequence[str]) -> list[Arm]:
    """Models trained elsewhere, one for each seed."""
    entry = ArmEntry(name=f"external-{role}", algorithm="external", role=role, seeds=tuple(range(len(models))))
    return [Arm(entry=entry, seed=seed, model=model) for seed, model in enumerate(models)]


def plan_training(settings: Settings, usable: Mapping[str, Splits]) -> list[Arm]:
    """From the problems that each algorithm can use. Seed by seed, so that a study cut short has whole pairs."""
    arms = [
        arm for algorithm, splits in usable.items() for arm in _arms(settings, algorithm, splits.train, splits.test)
    ]
    names = [entry.name for entry, _ in arms]
    require(len(set(names)) == len(names), "study.fractions lists a share twice.")
    return [
        Arm(entry=entry, seed=seed, model=str(settings.model.path), training=training)
        for seed in settings.seeds
        for entry, training in arms
    ]


def _arms(
    settings: Settings, algorithm: str, train: Sequence[Problem], test: Sequence[Problem]
) -> Iterator[tuple[ArmEntry, Training]]:
    study, config = settings.study, settings.train
    if algorithm == "sft" and settings.sft.learning_rate:
        config = replace(config, learning_rate=settings.sft.learning_rate)

    def arm(role: Role, problems: Sequence[Problem], fraction: float = 1.0) -> tuple[ArmEntry, Training]:
        name = f"{algorithm}-{role}" + (f"-{100 * fraction:g}" if fraction < 1 else "")
        epoch = len(train if study.budget == "steps" else problems)
        steps = config.steps or math.ceil(config.epochs * epoch / config.prompts_per_step)
        algo = settings.algo
        if role == "long-oracle":
            steps = math.ceil(steps * study.long_oracle_factor)
            algo = replace(algo, kl_coef=min(algo.kl_coef, study.long_oracle_kl_coef))
        entry = ArmEntry(name=name, algorithm=algorithm, role=role, seeds=settings.seeds, fraction=fraction)
        return entry, Training(algorithm=algorithm, problems=problems, steps=steps, train=config, algo=algo)

    yield arm("standard", train)
    if study.name != "single":
        yield arm("oracle", test)
    if study.long_oracle:
        yield arm("long-oracle", test)
    shuffled = random.Random(f"fractions {settings.data.seed}").sample(list(train), len(train))
    for fraction in sorted(study.fractions):
        if fraction < 1:
            yield arm("standard", shuffled[: math.ceil(fraction * len(train))], fraction)
