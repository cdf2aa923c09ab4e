"""The arms of models that were trained elsewhere."""

from collections.abc import Sequence

from grpo_jax.errors import require
from grpo_jax.runs.records import EXTERNAL, ArmEntry, Role
from grpo_jax.stress.settings import StressTest
from grpo_jax.study.plan import Arm, Subset, plan_base
from grpo_jax.study.settings import EvaluateSettings


def check_models(settings: EvaluateSettings) -> None:
    models, tests = settings.models, settings.study.stress_tests
    require(models.standard or not models.oracle, "models.oracle needs models.standard, to be compared with.")
    require(models.core or not models.random, "models.random needs models.core, to be compared with.")
    require(all(models.specialists), "models.specialists has a level with no model.")
    for key, test in (("specialists", "difficulty"), ("core", "distribution")):
        if getattr(models, key):
            require(test in tests, f"models.{key} needs study={test} or study=audit.")
            require(settings.model.path, f"models.{key} needs the base model to compare with: model.path=BASE.")
    require(settings.model.path or models.standard, "Name the model to score: model.path=<hub id or folder>.")


def lacking_tests(settings: EvaluateSettings) -> dict[StressTest, str]:
    """Why a test cannot be run on what was given."""
    lacking: dict[StressTest, str] = {}
    if not settings.models.specialists:
        lacking["difficulty"] = "No specialists were given: models.specialists=[M1,M2,...], the easiest level's first."
    if not settings.models.core:
        lacking["distribution"] = "No model trained on the core was given: models.core=[M], and models.random=[M]."
    if settings.data.name == "files" and not settings.data.train:
        no_train = "Its design is drawn from the train split: add data.train=FILE."
        lacking.setdefault("difficulty", no_train)
        lacking.setdefault("distribution", no_train)
    return lacking


def plan_external(settings: EvaluateSettings, subsets: Sequence[Subset]) -> list[Arm]:
    models = settings.models
    arms = plan_base(settings) + _seeds("standard", "standard", models.standard)
    arms += _seeds("oracle", "oracle", models.oracle)
    if specialists := [subset for subset in subsets if subset.role == "specialist"]:
        require(
            len(models.specialists) == len(specialists),
            f"models.specialists has {len(models.specialists)} entries, but the levels are "
            f"{[subset.level for subset in specialists]}. Give a model, or a list of one a seed, for each in order.",
        )
        for subset, paths in zip(specialists, models.specialists, strict=True):
            arms += _seeds(subset.name, subset.role, [paths] if isinstance(paths, str) else paths, subset.level)
    if any(subset.role == "core" for subset in subsets):
        arms += _seeds("core", "core", models.core) + _seeds("random", "random", models.random)
    return arms


def _seeds(name: str, role: Role, models: Sequence[str], level: int | None = None) -> list[Arm]:
    seeds = tuple(range(len(models)))
    entry = ArmEntry(name=f"{EXTERNAL}-{name}", algorithm=EXTERNAL, role=role, seeds=seeds, level=level)
    return [Arm(entry=entry, seed=seed, model=model) for seed, model in enumerate(models)]
