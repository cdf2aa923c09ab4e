"""Cutting a plan into jobs, one for each seed of each arm, and choosing those that one launch takes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs.plan import Arm, Job, Plan, TrainingTask, shuffle
from grpo_jax.runs.records import COMPARE, CROSSFIT, EXTERNAL, OWN_ROLES, ArmEntry
from grpo_jax.stress.interface import StressTest
from grpo_jax.stress.planning import require_support
from grpo_jax.stress.registry import every_test, stress_tests
from grpo_jax.study.methods import Method
from grpo_jax.study.settings import EvaluateSettings, ExternalModels, OnlyConfig, Settings

# Takes the names of a method and of a split, and returns the problems of that split which the method can train on.
Usable = Callable[[str, str], Sequence[Problem]]
# Takes an arm and a seed, and says whether it has already begun to train on these problems.
Began = Callable[[str, int, Sequence[Problem]], bool]


def base_job(settings: Settings) -> list[Job]:
    if settings.model.path is None:
        return []
    entry = ArmEntry(name="base", algorithm=None, role="base", seeds=settings.seeds[:1])
    return [Job(entry=entry, seed=settings.seeds[0], model=settings.model.path)]


def training_jobs(
    plan: Plan, settings: Settings, usable: Usable, methods: Mapping[str, Method], began: Began = lambda *_: False
) -> list[Job]:
    """Cuts a plan into jobs that train, seed by seed, so that a study cut short can compare its arms.

    `methods` are the study's own, and any other that an arm of the plan asks for.
    """
    own, jobs = settings.study.method_names, dict[tuple[str, int], Job]()
    for seed in settings.seeds:
        for name, method in methods.items():
            for arm in plan.arms:
                if name == arm.algorithm or (arm.algorithm is None and name in own):
                    splits, entry = _splits(plan, seed, name, usable), _entry(arm, name, settings.seeds)
                    task = _task(arm, method, splits, settings, 0)
                    # Earlier releases gave every seed the first draw.
                    if task.is_drawn and not began(entry.name, seed, task.problems):
                        task = _task(arm, method, splits, settings, seed)
                    job = Job(entry=entry, seed=seed, model=str(method.settings(settings).model.path), training=task)
                    # Where a stress test asks for an arm that the study has anyway, the first stands.
                    first = jobs.setdefault((entry.name, seed), job)
                    require(first.entry.algorithm == name, f"Two arms would be named {entry.name}. Rename a method.")
    return list(jobs.values())


def external_jobs(plan: Plan, settings: EvaluateSettings) -> list[Job]:
    """Cuts a plan into jobs that score the models which the user trained for its arms."""
    models = settings.models
    jobs = [job for role in ("standard", "oracle") for job in _given(Arm(role=role, name=role), getattr(models, role))]
    for name, given in (models.methods or {}).items():
        jobs += _given(Arm(role="standard", name="standard"), given, algorithm=f"{EXTERNAL}-{name}")
    for side, arm in enumerate(arm for arm in plan.arms if arm.role == CROSSFIT):
        jobs += _given(arm, models.crossfit[side::2], settings.seeds)
    for wanted in (wanted for test in settings.study.every_test for wanted in test.given_models):
        in_role, given = [arm for arm in plan.arms if arm.role == wanted.role], models.given(wanted)
        if not (in_role and given):
            continue
        by_arm = given if wanted.by_level else [given]
        require(
            len(by_arm) == len(in_role),
            f"models.{wanted.key} has {len(given)} entries, but the levels are {[arm.level for arm in in_role]}. "
            "Give a model, or a list of one a seed, for each in order.",
        )
        for arm, names in zip(in_role, by_arm, strict=True):
            jobs += _given(arm, [names] if isinstance(names, str) else names)
    return jobs


def check_models(settings: EvaluateSettings) -> None:
    """Refuses `models` that do not make up the study."""
    models, study = settings.models, settings.study
    require(
        study.name != COMPARE or len(models.methods or ()) > 1,
        "Nothing is trained here: give two methods or more, as in 'models.methods={a:[A0,A1],b:[B0,B1]}'.",
    )
    require(models.standard or not models.oracle, "models.oracle needs models.standard, to be compared with.")
    require(
        not models.crossfit or (study.name == CROSSFIT and len(models.crossfit) == 2 * len(settings.seeds)),
        "models.crossfit needs study=crossfit, and for each of seeds the models of both halves, as in [a0,b0,a1,b1].",
    )
    for test in every_test().values():
        for wanted in test.given_models:
            key, given, needed = f"models.{wanted.key}", models.given(wanted), test.given_models[0]
            require(all(given), f"{key} has a {'level' if wanted.by_level else 'seed'} with no model.")
            if test.kind == "control":
                require(not given or wanted.role in study.controls, f"{key} needs study.controls=[{wanted.role}].")
                hint = f"Nothing is trained here: give the control's models, {key}=[M]."
                require(given or wanted.role not in study.controls, hint)
            elif given:
                require(models.given(needed), f"{key} needs models.{needed.key}, to be compared with.")
                require(study.name in (test.name, "audit"), f"{key} needs study={test.name} or study=audit.")
                require(settings.model.path, f"{key} needs the base model to compare with: model.path=BASE.")
    compared = models.standard or models.crossfit
    require(compared or not study.controls, "study.controls needs models.standard, to be compared with.")
    require(
        settings.model.path or compared or models.methods, "Name the model to score: model.path=<hub id or folder>."
    )


def has_stress_models(models: ExternalModels) -> bool:
    return any(models.given(wanted) for test in stress_tests().values() for wanted in test.given_models)


def require_models_for(test: StressTest, models: ExternalModels, *, has_train: bool) -> None:
    """Refuses a test that has arms of its own, unless the user has trained models as those would be trained."""
    if test.kind != "study" or not test.given_models:
        return
    examples = ", and ".join(
        f"models.{wanted.key}=" + ("[M1,M2,...], the easiest level's first" if wanted.by_level else "[M]")
        for wanted in test.given_models
    )
    require_support(models.given(test.given_models[0]), f"No models were given for its arms: {examples}.")
    require_support(has_train, "Its design is drawn from the train split: add data.train=FILE.")


def choose_jobs(jobs: Sequence[Job], only: OnlyConfig) -> list[Job]:
    names, seeds = list(dict.fromkeys(job.entry.name for job in jobs)), sorted({job.seed for job in jobs})
    for key, wanted, known in (("arms", only.arms, names), ("seeds", only.seeds, seeds)):
        require(set(wanted) <= set(known), f"only.{key}={list(wanted)} names what this study lacks. It has {known}.")
    chosen = [job for job in jobs if job.entry.name in (only.arms or names) and job.seed in (only.seeds or seeds)]
    require(chosen, "only.arms and only.seeds leave no arm. The base model has only the first seed.")
    if only.job is None:
        return chosen
    require(0 <= only.job < len(chosen), f"only.job must be from 0 to {len(chosen) - 1}, not {only.job}.")
    return [chosen[only.job]]


def curve_steps(steps: int, points: int) -> set[int]:
    """Returns the steps before the last at which an arm is scored."""
    return {-(-steps * point // points) for point in range(1, points)} - {steps}


def _splits(plan: Plan, seed: int, algorithm: str, usable: Usable) -> Callable[[str], Sequence[Problem]]:
    if not plan.half_a:
        return lambda split: usable(algorithm, split)
    in_a = set(plan.half_a[seed])
    return lambda split: [one for one in usable(algorithm, "test") if (one.id in in_a) == (split == "train")]


def _task(
    arm: Arm,
    method: Method,
    splits: Callable[[str], Sequence[Problem]],
    settings: Settings,
    seed: int,
) -> TrainingTask:
    problems = splits(arm.problems) if isinstance(arm.problems, str) else arm.redrawn.get(seed, arm.problems)
    if arm.fraction < 1:  # A smaller share lies inside a larger one.
        shuffled = shuffle(problems, "fractions", settings.data.seed, seed)
        problems = shuffled[: math.ceil(arm.fraction * len(problems))]
    budget = splits("train") if arm.equal_steps or settings.study.budget == "steps" else problems
    changes = {**method.overrides, **arm.overrides}
    if arm.role not in OWN_ROLES:
        changes["stop_early"] = False  # That a specialist or a control is stuck is a finding.
        if settings.study.name == "audit":
            changes["evaluation.curve_points"] = 1  # A curve would double what a stress test's short runs cost.
    steps = math.ceil(method.settings(settings).train.steps_for(len(budget)) * arm.steps_factor)
    return TrainingTask(
        algorithm=method.algorithm,
        problems=problems,
        is_drawn=arm.fraction < 1 or bool(arm.redrawn),
        steps=steps,
        overrides=changes,
        reward=arm.reward,
    )


def _entry(arm: Arm, algorithm: str, seeds: Sequence[int]) -> ArmEntry:
    name = f"{algorithm}-{arm.name}"
    return ArmEntry(
        name=name, algorithm=algorithm, role=arm.role, seeds=tuple(seeds), fraction=arm.fraction, level=arm.level
    )


def _given(
    arm: Arm, models: Sequence[str], seeds: Sequence[int] | None = None, algorithm: str = EXTERNAL
) -> Iterator[Job]:
    entry = _entry(arm, algorithm, seeds or range(len(models)))
    return (Job(entry=entry, seed=seed, model=model) for seed, model in zip(entry.seeds, models, strict=False))
