"""From settings to a plan. It is quick and writes nothing, so that bad input is refused before any work."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from grpo_jax.data.splits import Splits
from grpo_jax.runs.records import CROSSFIT
from grpo_jax.runtime.storage import locate
from grpo_jax.stats.copies import distinct
from grpo_jax.stress.interface import StressTest
from grpo_jax.stress.planning import Draft, ExtraArm, PlanInputs, StressPlan
from grpo_jax.stress.registry import read_designs
from grpo_jax.study import capacity, checks, external
from grpo_jax.study.base_model import UntrainedModel
from grpo_jax.study.folder import require_no_training_run
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.plan import Arm, Plan, plan_base, plan_training
from grpo_jax.study.pool import pooled
from grpo_jax.study.scoring import Evaluator
from grpo_jax.study.settings import EvaluateSettings, Settings
from grpo_jax.study.stress_plans import StressPlans
from grpo_jax.study.task import Task, as_begun
from grpo_jax.training.sft import SFTConfig


def plan_study(settings: Settings, task: Task, evaluator: Evaluator) -> Plan:
    if isinstance(settings, EvaluateSettings):
        return _plan_scoring(settings, task, evaluator)
    loader, algorithms = evaluator.loader, settings.study.algorithms
    if settings.runs_arms:
        capacity.check_fit(str(settings.model.path), loader, settings, training=True)
    splits = _splits(settings, task, loader, with_train=True)
    if settings.study.name == CROSSFIT:
        splits = _trainable_pool(splits, settings, loader)
    if settings.sft.teacher:
        loader.generator(settings.sft.teacher)  # A wrong name fails now, not after hours of other arms.

    @cache
    def sft_for(algorithm: str) -> SFTConfig:
        return settings.sft if algorithm in algorithms else checks.control_sft(settings.sft, settings.prompt, splits)

    @cache
    def usable(algorithm: str) -> Splits:
        if settings.study.name == CROSSFIT:
            return replace(splits, train=splits.test, test=[])
        return checks.usable_splits(algorithm, splits, sft_for(algorithm), settings, loader)

    def cast(extras: Sequence[ExtraArm]) -> list[Arm]:
        by_algorithm = {name: usable(name) for name in (*algorithms, *(each.algorithm for each in extras)) if name}
        sft = sft_for("sft") if "sft" in by_algorithm else None
        return plan_base(settings) + plan_training(settings, by_algorithm, extras, sft)

    stress = _plan_tests(settings, evaluator, splits, [usable(name) for name in algorithms])
    return Plan(study=settings.study.name, splits=splits, stress=stress, cast=cast)


def _plan_scoring(settings: EvaluateSettings, task: Task, evaluator: Evaluator) -> Plan:
    loader, models, data = evaluator.loader, settings.models, settings.data
    require_no_training_run(locate(settings.run_dir))
    for model in settings.model_paths if settings.runs_arms else ():
        capacity.check_fit(model, loader, settings, training=False)
    # The train split serves the designs that are drawn from it, and an OPG's leakage check.
    has_train = data.name != "files" or bool(data.train)
    drawn = has_train and external.has_stress_models(models)
    splits = _splits(settings, task, loader, with_train=drawn or (has_train and bool(models.oracle)))
    usable = [
        checks.usable_splits(name, splits, settings.sft, settings, loader)
        for name in settings.study.algorithms
        if drawn
    ]
    require_models = partial(external.require_models_for, models=models, has_train=has_train)
    return Plan(
        study=settings.study.name if settings.study.stress_tests else "evaluate",
        splits=splits,
        stress=_plan_tests(settings, evaluator, splits, usable, require_models),
        cast=partial(external.plan_external, settings),
    )


def _splits(settings: Settings, task: Task, loader: ModelLoader, *, with_train: bool) -> Splits:
    is_pooled = settings.study.name == CROSSFIT
    with_train = settings.study.pool != "test" if is_pooled else with_train
    load = partial(task.splits, grader=loader.grader, with_train=with_train)
    splits = load(settings.data)
    splits.notes.extend(task.grading_notes(splits, settings.prompt, loader.grader))
    if is_pooled:
        splits = replace(splits, train=[], test=pooled(splits, settings))
    return as_begun(splits, locate(settings.run_dir))


def _trainable_pool(splits: Splits, settings: Settings, loader: ModelLoader) -> Splits:
    """A problem that some algorithm cannot train on could never be seen, so it is not scored either."""
    pool = splits.test
    for algorithm in settings.study.algorithms:
        pool = checks.usable_splits(algorithm, replace(splits, train=pool), settings.sft, settings, loader).train
    if left_out := len(splits.test) - len(pool):
        splits.notes.append(f"Those {left_out:,} problems are left out of the pool, and are not scored.")
    return replace(splits, test=pool)


def _plan_tests(
    settings: Settings,
    evaluator: Evaluator,
    splits: Splits,
    usable: Sequence[Splits],
    require_means: Callable[[StressTest], None] = lambda _: None,
) -> StressPlans:
    """`usable` has the problems that each algorithm of the study can train on."""
    model, run_dir = str(settings.model.path), locate(settings.run_dir)
    by_algorithm = [set(each.train) for each in usable]
    common = [problem for problem in splits.train if all(problem in problems for problems in by_algorithm)]
    check_fit = partial(capacity.check_fit, model, evaluator.loader, settings, training=False)

    def plan(test: StressTest) -> StressPlan | Draft:
        require_means(test)
        inputs = PlanInputs(
            data=settings.data,
            prompt=settings.prompt,
            controls=settings.study.controls,
            trains=not isinstance(settings, EvaluateSettings),
            train=splits.train,
            usable=common,
            test=distinct(splits.test),
            base=UntrainedModel(model=model, sampling=settings.sampling, evaluator=evaluator, check_fit=check_fit),
            grader=evaluator.loader.grader,
            custom_grader=evaluator.loader.custom_grader,
            judge=settings.judge,
            run_dir=run_dir,
            stored_design=lambda: read_designs(run_dir).by_test[test.name],
            progress=evaluator.display,
            notes=splits.notes,
        )
        return test.plan(settings.of_test(test), inputs)

    plans = StressPlans(may_leave_out=settings.study.name == "audit", progress=evaluator.display)
    for test in settings.study.every_test:
        plans = plans.with_test(test.name, partial(plan, test))
    for problem_set in plans.sets if settings.model.path else ():
        evaluator.for_set(problem_set).require_room(model, problem_set.problems)
    return plans
