"""The arms of models that were trained elsewhere."""

from collections.abc import Sequence

from grpo_jax.errors import require
from grpo_jax.runs.records import EXTERNAL, ArmEntry
from grpo_jax.stress.interface import StressTest
from grpo_jax.stress.planning import ExtraArm, require_support
from grpo_jax.stress.registry import every_test, stress_tests
from grpo_jax.study.plan import Arm, plan_base
from grpo_jax.study.settings import EvaluateSettings, ExternalModels


def check_models(settings: EvaluateSettings) -> None:
    models = settings.models
    require(models.standard or not models.oracle, "models.oracle needs models.standard, to be compared with.")
    for test in stress_tests().values():
        for wanted in filter(models.given, test.given_models):
            key, needed = f"models.{wanted.key}", test.given_models[0]
            require(models.given(needed), f"{key} needs models.{needed.key}, to be compared with.")
            require(all(models.given(wanted)), f"{key} has a {'level' if wanted.by_level else 'seed'} with no model.")
            require(settings.study.name in (test.name, "audit"), f"{key} needs study={test.name} or study=audit.")
            require(settings.model.path, f"{key} needs the base model to compare with: model.path=BASE.")
    _check_controls(settings)
    require(settings.model.path or models.standard, "Name the model to score: model.path=<hub id or folder>.")


def _check_controls(settings: EvaluateSettings) -> None:
    models, listed = settings.models, settings.study.controls
    for wanted in (each for test in every_test().values() if test.kind == "control" for each in test.given_models):
        key, given = f"models.{wanted.key}", models.given(wanted)
        require(not given or wanted.role in listed, f"{key} needs study.controls=[{wanted.role}].")
        require(given or wanted.role not in listed, f"Nothing is trained here: give the control's models, {key}=[M].")
        require(all(given), f"{key} has a seed with no model.")
    require(models.standard or not listed, "study.controls needs models.standard, to be compared with.")


def has_stress_models(models: ExternalModels) -> bool:
    return any(models.given(wanted) for test in stress_tests().values() for wanted in test.given_models)


def require_models_for(test: StressTest, models: ExternalModels, *, has_train: bool) -> None:
    """A test that has arms of its own can be run only on models that were trained as those would be."""
    if test.kind != "study" or not test.given_models:
        return
    examples = ", and ".join(
        f"models.{wanted.key}=" + ("[M1,M2,...], the easiest level's first" if wanted.by_level else "[M]")
        for wanted in test.given_models
    )
    require_support(models.given(test.given_models[0]), f"No models were given for its arms: {examples}.")
    require_support(has_train, "Its design is drawn from the train split: add data.train=FILE.")


def plan_external(settings: EvaluateSettings, extras: Sequence[ExtraArm]) -> list[Arm]:
    models = settings.models
    arms = plan_base(settings) + _seeds(ExtraArm(role="standard"), models.standard)
    arms += _seeds(ExtraArm(role="oracle"), models.oracle)
    for wanted in (wanted for test in settings.study.every_test for wanted in test.given_models):
        in_role, given = [extra for extra in extras if extra.role == wanted.role], models.given(wanted)
        if not (in_role and given):
            continue
        by_arm = given if wanted.by_level else [given]
        require(
            len(by_arm) == len(in_role),
            f"models.{wanted.key} has {len(given)} entries, but the levels are {[extra.level for extra in in_role]}. "
            "Give a model, or a list of one a seed, for each in order.",
        )
        for extra, paths in zip(in_role, by_arm, strict=True):
            arms += _seeds(extra, [paths] if isinstance(paths, str) else paths)
    return arms


def _seeds(like: ExtraArm, models: Sequence[str]) -> list[Arm]:
    seeds = tuple(range(len(models)))
    entry = ArmEntry(name=f"{EXTERNAL}-{like.name}", algorithm=EXTERNAL, role=like.role, seeds=seeds, level=like.level)
    return [Arm(entry=entry, seed=seed, model=model) for seed, model in enumerate(models)]
