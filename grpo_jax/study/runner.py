"""The one runner: check a study, train and score the arms that are not finished, and report."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

from rich.console import Console

from grpo_jax.data.splits import Splits, load_splits
from grpo_jax.errors import require
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.rewards import load_rewards
from grpo_jax.reporting.report import write_report
from grpo_jax.runs import identity, split_files
from grpo_jax.runs.records import Run
from grpo_jax.runs.store import arm_folder, mark_unfinished, write_designs, write_run
from grpo_jax.runtime import hosts
from grpo_jax.runtime.hardware import find_hardware
from grpo_jax.runtime.locks import holding
from grpo_jax.runtime.start import start_runtime
from grpo_jax.runtime.storage import locate
from grpo_jax.stress.counterfactual.pair_scoring import forget_pair_result
from grpo_jax.stress.counterfactual.plan import with_control_targets
from grpo_jax.stress.planning import Planning
from grpo_jax.stress.suite import Outlines, Suite, outline_suite, plan_suite
from grpo_jax.study import capacity, checks, external
from grpo_jax.study.arms import catch_up, has_stored_work, run_arm
from grpo_jax.study.display import Display
from grpo_jax.study.estimate import print_estimate
from grpo_jax.study.folder import Job, check_arms, find_job, require_no_training_run
from grpo_jax.study.jobs import choose_arms, outgrown_folders, unfinished_arms, whole_command, whole_config
from grpo_jax.study.plan import Arm, Subset, plan_base, plan_training
from grpo_jax.study.settings import EvaluateSettings, OnlyConfig, Settings
from grpo_jax.study.workspace import Workspace

# A study's arms, from the stress tests' subsets of train and whether there are counterfactual pairs.
Planner = Callable[[Sequence[Subset], bool], list[Arm]]


def run_study(settings: Settings, command: Sequence[str], console: Console) -> None:
    checks.check_training_settings(settings)
    _start(settings, console)
    model, hardware = str(settings.model.path), find_hardware(settings.hardware)
    reward = load_rewards(settings.reward)
    with Grader() as grader:
        workspace = Workspace(
            settings=settings, hardware=hardware, grader=grader, display=Display(console), reward_function=reward
        )
        if settings.runs_arms:
            capacity.check_fit(model, workspace, training=True)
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
    _start(settings, console)
    hardware, models, data = find_hardware(settings.hardware), settings.models, settings.data
    with Grader() as grader:
        workspace = Workspace(settings=settings, hardware=hardware, grader=grader, display=Display(console))
        require_no_training_run(locate(settings.run_dir))
        for model in settings.model_paths if settings.runs_arms else ():
            capacity.check_fit(model, workspace, training=False)
        # The train split serves the designs that are drawn from it, and an OPG's leakage check.
        has_train = data.name != "files" or bool(data.train)
        drawn = has_train and bool(models.specialists or models.core)
        splits = load_splits(data, grader, with_train=drawn or (has_train and bool(models.oracle)))
        usable = [checks.usable_splits(name, splits, workspace) for name in settings.study.algorithms if drawn]
        planning = _planning(splits, usable, workspace)
        outlines = outline_suite(planning, external.lacking_tests(settings))
        study = settings.study.name if settings.study.stress_tests else "evaluate"
        _run(study, lambda subsets, _: external.plan_external(settings, subsets), planning, outlines, command)


def _start(settings: Settings, console: Console) -> None:
    start_runtime(settings.hardware)
    console.quiet = console.quiet or not hosts.is_first()


def _planning(splits: Splits, usable: Sequence[Splits], workspace: Workspace) -> Planning:
    by_algorithm = [set(each.train) for each in usable]
    return Planning(
        workspace=workspace,
        run_dir=locate(workspace.settings.run_dir),
        train=splits.train,
        usable=[problem for problem in splits.train if all(problem in problems for problems in by_algorithm)],
        test=splits.test,
        notes=splits.notes,
    )


def _run(study: str, plan: Planner, planning: Planning, outlines: Outlines, command: Sequence[str]) -> None:
    workspace, settings, run_dir, test = planning.workspace, planning.settings, planning.run_dir, planning.test
    display, arms = workspace.display, plan(outlines.subsets, bool(outlines.pairs))
    chosen = choose_arms(arms, settings.only)
    if settings.dry_run or study == "audit":
        print_estimate(arms, len(test), outlines, workspace)
    if settings.dry_run:
        display.say(f"As separate jobs: only.job=0 to {len(choose_arms(arms, replace(settings.only, job=None))) - 1}")
        display.warn(planning.notes)
        return
    if settings.splits_only:
        require(not (run_dir / "run.json").exists(), f"{run_dir} already holds a run. Choose another run_dir.")
        with _whole_folder(planning):
            _save(plan_suite(planning, outlines), planning)
        display.warn(planning.notes)
        display.say(f"Splits: {run_dir / 'splits'}")
        return
    display.say(f"{arms[0].model} on {workspace.hardware}; {len(test):,} test problems; writing to {run_dir}")
    # Planning can take hours, so what would stop the run in any case stops it first.
    check_arms(run_dir, plan((), bool(outlines.pairs)) or arms, test, (), workspace)
    untrained = [arm for arm in chosen if not has_stored_work(arm_folder(run_dir, arm.entry.name, arm.seed))]
    to_train = hosts.on_first(lambda: [arm.training.steps for arm in untrained if arm.training])
    capacity.check_disk(run_dir, to_train, arms[0].model, workspace)
    with ExitStack() as arm_locks:
        with _whole_folder(planning):
            suite = plan_suite(planning, outlines)
            arms = plan(list(suite.subsets.values()), bool(suite.pairs))
            jobs = _take_jobs(arms, suite, planning, arm_locks)
            _begin(study, arms, jobs, suite, planning, command)
        for job in jobs:
            _do(job, planning)
    with _whole_folder(planning):
        if settings.only != OnlyConfig():
            check_arms(run_dir, arms, test, suite.pairs, workspace)  # Another job may have had other settings.
        if left := hosts.on_first(lambda: [arm.label for arm in unfinished_arms(run_dir, arms, suite.pairs)]):
            display.say(f"Left to other jobs: {', '.join(left)}. The last to finish writes the report.")
        else:
            hosts.on_first(lambda: write_report(run_dir, settings.report, display.console))


def _whole_folder(planning: Planning) -> AbstractContextManager[None]:
    """Launches take turns at the files that their arms share."""
    waiting = partial(planning.workspace.display.say, "Waiting for another launch to finish planning or reporting.")
    return holding(planning.run_dir / "locks" / "run.lock", on_wait=waiting)


def _take_jobs(arms: Sequence[Arm], suite: Suite, planning: Planning, locks: ExitStack) -> list[Job]:
    run_dir, workspace = planning.run_dir, planning.workspace
    if not any(arm.training for arm in arms):
        for name, subset in suite.subsets.items():
            split_files.require_same_split(run_dir, name, subset.problems)
    identities = check_arms(run_dir, arms, planning.test, suite.pairs, workspace)
    chosen = choose_arms(arms, planning.settings.only)
    for arm in chosen:
        refusal = f"Another launch is working on {arm.label} in {run_dir}. Wait for it, or choose other only.arms."
        locks.enter_context(holding(run_dir / "locks" / f"{arm.entry.name}-seed{arm.seed}.lock", refusal=refusal))
    return [find_job(run_dir, arm, identities[arm.label], suite.pairs, planning.notes) for arm in chosen]


def _begin(
    study: str, arms: Sequence[Arm], jobs: Sequence[Job], suite: Suite, planning: Planning, command: Sequence[str]
) -> None:
    planning.workspace.display.warn(planning.notes)
    run = Run(
        study=study,
        model=arms[0].model,
        benchmark=planning.settings.data.name,
        arms=tuple(dict.fromkeys(arm.entry for arm in arms)),
        command=whole_command(command),
        config=whole_config(planning.settings),
        notes=tuple(dict.fromkeys(planning.notes)),
    )
    _claim(jobs)
    for folder in hosts.on_first(lambda: outgrown_folders(planning.run_dir, arms)):  # Those left to other jobs.
        mark_unfinished(folder)
    _save(suite, planning)
    write_run(planning.run_dir, run, planning.train, planning.test)


def _do(job: Job, planning: Planning) -> None:
    if job.unfinished:
        run_arm(job.arm, job.folder, planning.test, job.pairs, planning.workspace)
        return
    planning.workspace.display.say(f"{job.arm.label}: already finished")
    if job.pairs:
        catch_up(job.arm, job.folder, job.pairs, planning.workspace)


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
