"""The one runner: check a study, train and score the arms that are not finished, and report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.evaluation.records import Run
from grpo_jax.evaluation.store import arm_folder, mark_unfinished, write_designs, write_run
from grpo_jax.models.hardware import find_hardware
from grpo_jax.models.runtime import start_runtime
from grpo_jax.reporting.report import write_report
from grpo_jax.studies import checks, external, fit, identity, split_files
from grpo_jax.studies.arms import catch_up, has_stored_work, run_arm
from grpo_jax.studies.display import Display
from grpo_jax.studies.estimate import print_estimate
from grpo_jax.studies.folder import Job, find_jobs, require_no_training_run
from grpo_jax.studies.pair_scoring import forget_pair_result
from grpo_jax.studies.plan import Arm, Subset, plan_base, plan_training
from grpo_jax.studies.settings import EvaluateSettings, Settings
from grpo_jax.studies.stress.counterfactual import with_control_targets
from grpo_jax.studies.stress.planning import Planning
from grpo_jax.studies.stress.suite import Outlines, Suite, outline_suite, plan_suite
from grpo_jax.studies.workspace import Workspace
from grpo_jax.tasks.grading import Grader
from grpo_jax.tasks.rewards import load_reward_function
from grpo_jax.tasks.splits import Splits, load_splits

# A study's arms, from the stress tests' subsets of train and whether there are counterfactual pairs.
Planner = Callable[[Sequence[Subset], bool], list[Arm]]


def run_study(settings: Settings, command: Sequence[str], console: Console) -> None:
    checks.check_training_settings(settings)
    start_runtime(settings.hardware)
    model, hardware = str(settings.model.path), find_hardware(settings.hardware)
    reward = load_reward_function(settings.reward.function) if settings.reward.function else None
    with Grader() as grader:
        workspace = Workspace(
            settings=settings, hardware=hardware, grader=grader, display=Display(console), reward_function=reward
        )
        if settings.runs_arms:
            fit.check_fit(model, workspace, training=True)
        splits = load_splits(settings.data, grader)
        workspace = replace(workspace, settings=with_control_targets(settings, splits))
        if settings.sft.teacher:
            workspace.responder(settings.sft.teacher)  # A wrong name fails now, not after hours of other arms.
        usable = {name: checks.usable_splits(name, splits, workspace) for name in settings.study.algorithms}
        control = {"sft": checks.usable_splits("sft", splits, workspace)} if settings.adds_sft_control else {}

        def plan(subsets: Sequence[Subset], has_pairs: bool) -> list[Arm]:
            return plan_base(settings) + plan_training(settings, usable | (control if has_pairs else {}), subsets)

        planning = _planning(splits, list(usable.values()), workspace)
        _run(settings.study.name, plan, planning, outline_suite(planning, {}), command)


def run_evaluation(settings: EvaluateSettings, command: Sequence[str], console: Console) -> None:
    external.check_models(settings)
    start_runtime(settings.hardware)
    hardware, models, data = find_hardware(settings.hardware), settings.models, settings.data
    with Grader() as grader:
        workspace = Workspace(settings=settings, hardware=hardware, grader=grader, display=Display(console))
        require_no_training_run(Path(settings.run_dir).expanduser())
        for model in settings.model_paths if settings.runs_arms else ():
            fit.check_fit(model, workspace, training=False)
        # The train split serves the designs that are drawn from it, and an OPG's leakage check.
        has_train = data.name != "files" or bool(data.train)
        drawn = has_train and bool(models.specialists or models.core)
        splits = load_splits(data, grader, with_train=drawn or (has_train and bool(models.oracle)))
        usable = [checks.usable_splits(name, splits, workspace) for name in settings.study.algorithms if drawn]
        planning = _planning(splits, usable, workspace)
        outlines = outline_suite(planning, external.lacking_tests(settings))
        study = settings.study.name if settings.study.stress_tests else "evaluate"
        _run(study, lambda subsets, _: external.plan_external(settings, subsets), planning, outlines, command)


def _planning(splits: Splits, usable: Sequence[Splits], workspace: Workspace) -> Planning:
    by_algorithm = [set(each.train) for each in usable]
    return Planning(
        workspace=workspace,
        run_dir=Path(workspace.settings.run_dir).expanduser(),
        train=splits.train,
        usable=[problem for problem in splits.train if all(problem in problems for problems in by_algorithm)],
        test=splits.test,
        notes=splits.notes,
    )


def _run(study: str, plan: Planner, planning: Planning, outlines: Outlines, command: Sequence[str]) -> None:
    workspace, settings, run_dir, test = planning.workspace, planning.settings, planning.run_dir, planning.test
    display, arms = workspace.display, plan(outlines.subsets, bool(outlines.pairs))
    if settings.dry_run or study == "audit":
        print_estimate(arms, len(test), outlines, workspace)
    if settings.dry_run:
        display.warn(planning.notes)
        return
    if settings.splits_only:
        require(not (run_dir / "run.json").exists(), f"{run_dir} already holds a run. Choose another run_dir.")
        _save(plan_suite(planning, outlines), planning)
        display.warn(planning.notes)
        display.say(f"Splits: {run_dir / 'splits'}")
        return
    display.say(f"{arms[0].model} on {workspace.hardware}; {len(test):,} test problems; writing to {run_dir}")
    if outlines.tests:
        # Planning can take hours, so what would stop the run in any case stops it first.
        find_jobs(run_dir, plan((), bool(outlines.pairs)), test, (), workspace, [])
    untrained = [arm for arm in arms if not has_stored_work(arm_folder(run_dir, arm.entry.name, arm.seed))]
    fit.check_disk(run_dir, sum(arm.training is not None for arm in untrained), arms[0].model, workspace)
    suite = plan_suite(planning, outlines)
    arms = plan(list(suite.subsets.values()), bool(suite.pairs))
    if not any(arm.training for arm in arms):
        for name, subset in suite.subsets.items():
            split_files.require_same_split(run_dir, name, subset.problems)
    jobs = find_jobs(run_dir, arms, test, suite.pairs, workspace, planning.notes)
    display.warn(planning.notes)
    run = Run(
        study=study,
        model=arms[0].model,
        benchmark=settings.data.name,
        arms=tuple(dict.fromkeys(arm.entry for arm in arms)),
        command=tuple(command),
        config=asdict(settings),
        notes=tuple(dict.fromkeys(planning.notes)),
    )
    _claim(jobs)
    _save(suite, planning)
    write_run(run_dir, run, planning.train, test)
    for job in jobs:
        if job.unfinished:
            run_arm(job.arm, job.folder, test, job.pairs, workspace)
            continue
        display.say(f"{job.arm.label}: already finished")
        if job.pairs:
            catch_up(job.arm, job.folder, job.pairs, workspace)
    write_report(run_dir, settings.report, display.console)


def _claim(jobs: Sequence[Job]) -> None:
    """Outdated results go now, or after an interruption a report would mix them with new ones."""
    for job in jobs:
        if job.unfinished or job.pairs:
            forget_pair_result(job.folder)
        if job.unfinished:
            mark_unfinished(job.folder)
        identity.write_identity(job.folder, job.arm, job.identity)


def _save(suite: Suite, planning: Planning) -> None:
    write_designs(planning.run_dir, suite.designs)
    tests = planning.settings.study.stress_tests
    if tests or planning.settings.splits_only:
        whole = {"train": planning.train, "test": planning.test}
        files = {name: split_files.problem_rows(problems) for name, problems in whole.items() if problems}
        split_files.write_splits(planning.run_dir, files | suite.files, tests)
