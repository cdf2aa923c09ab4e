"""The one runner: plan a study, train and score the arms that are not finished, and report."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.grading.grader import Grader
from grpo_jax.reporting.summary import Report
from grpo_jax.runs import split_files
from grpo_jax.runs.budgets import write_budgets
from grpo_jax.runs.folds import HALVES, write_halves
from grpo_jax.runs.identity import write_identity
from grpo_jax.runs.metrics import ArmTiming, write_timing
from grpo_jax.runs.problem_sets import forget_set_results
from grpo_jax.runs.records import CROSSFIT, OWN_ROLES, Manifest
from grpo_jax.runs.status import arm_lock
from grpo_jax.runs.store import arm_folder, mark_unfinished, write_designs, write_run
from grpo_jax.runtime import hosts
from grpo_jax.runtime.locks import holding
from grpo_jax.runtime.storage import locate
from grpo_jax.study import capacity, checks, external
from grpo_jax.study.arms import Worker
from grpo_jax.study.devices import study_hardware
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.dry_run import print_plan
from grpo_jax.study.estimate import print_estimate
from grpo_jax.study.folder import (
    Identities,
    Job,
    find_job,
    has_stored_work,
    identify_arms,
    is_retraining,
    require_own_folder,
)
from grpo_jax.study.jobs import choose_arms, outgrown_folders, unfinished_arms, whole_command, whole_config
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.plan import Arm, Plan
from grpo_jax.study.pool import halves
from grpo_jax.study.prepare import plan_study
from grpo_jax.study.report import write_report
from grpo_jax.study.revisions import pinned_revisions
from grpo_jax.study.scoring import Evaluator
from grpo_jax.study.settings import EvaluateSettings, OnlyConfig, Settings
from grpo_jax.study.task import BUILT_IN_SCORES, Task


def run_study(settings: Settings, task: Task, *, console: Console, command: Sequence[str] = ()) -> Report | None:
    """Returns what report.json holds, or None if this launch was not the one to finish the study.

    With `EvaluateSettings` it trains nothing.
    """
    if isinstance(settings, EvaluateSettings):
        external.check_models(settings)
    else:
        checks.check_training_settings(settings)
    display = ProgressDisplay(console)
    hardware = study_hardware(settings, display)
    with Grader() as grader:
        pinned = {} if settings.dry_run else hosts.on_first(lambda: pinned_revisions(locate(settings.run_dir)))
        loader = ModelLoader(
            hardware=hardware,
            grader=grader,
            custom_grader=task.custom_grader,
            prompt=settings.prompt,
            longest=settings.longest,
            pinned=pinned,
        )
        evaluator = Evaluator(
            loader=loader, decoding=settings.scoring_decoding, samples=settings.evaluation.samples, display=display
        )
        plan = plan_study(settings, task, evaluator)
        chosen = choose_arms(plan.arms, settings.only)
        launch = _Launch(settings=settings, task=task, command=command, evaluator=evaluator, display=display)
        if settings.dry_run or plan.study == "audit":
            print_estimate(plan, evaluator, settings.evaluation.curve_points, display)
        if settings.dry_run:
            print_plan(plan, settings, task, evaluator, display)
            jobs = choose_arms(plan.arms, replace(settings.only, job=None))
            display.say(f"As separate jobs: only.job=0 to {len(jobs) - 1}")
            display.warn(plan.splits.notes)
            return None
        if settings.splits_only:
            launch.save_splits(plan)
            return None
        launch.check_ahead(plan, chosen)
        worker = Worker(
            settings=settings,
            test=plan.splits.test,
            loader=loader,
            evaluator=evaluator,
            display=display,
            rewards=task.rewards,
        )
        return launch.run(plan, worker)


@dataclass(frozen=True, kw_only=True)
class _Launch:
    """One process's dealings with a run folder, which other launches may share."""

    settings: Settings
    task: Task
    command: Sequence[str]
    evaluator: Evaluator
    display: ProgressDisplay

    @cached_property
    def run_dir(self) -> Path:
        return locate(self.settings.run_dir)

    def save_splits(self, plan: Plan) -> None:
        require(
            not (self.run_dir / "run.json").exists(), f"{self.run_dir} already holds a run. Choose another run_dir."
        )
        with self._whole_folder():
            hosts.on_first(partial(self._write_designs, plan.finished()))
        self.display.warn(plan.splits.notes)
        self.display.say(f"Splits: {self.run_dir / 'splits'}")

    def check_ahead(self, plan: Plan, chosen: Sequence[Arm]) -> None:
        """Finishing a plan can take hours, so what would stop the run in any case stops it first."""
        model, loader, count = plan.arms[0].model, self.evaluator.loader, len(plan.splits.test)
        self.display.say(f"{model} on {loader.hardware}; {count:,} test problems; writing to {self.run_dir}")
        for each in dict.fromkeys(arm.model for arm in plan.arms):
            self.evaluator.require_room(each, plan.splits.test)
        own = [arm for arm in plan.arms if arm.entry.role in OWN_ROLES]
        require_own_folder(
            self.run_dir, own, identify_arms(own, plan.splits.test, self.evaluator, self.settings, self.task)
        )
        untrained = [arm for arm in chosen if not has_stored_work(arm_folder(self.run_dir, arm.entry.name, arm.seed))]
        to_train = hosts.on_first(lambda: [arm.training.steps for arm in untrained if arm.training])
        capacity.check_disk(self.run_dir, to_train, model, loader, self.settings)

    def run(self, plan: Plan, worker: Worker) -> Report | None:
        with ExitStack() as arm_locks:
            with self._whole_folder():
                plan = plan.finished()
                identities = self._check(plan)
                jobs = self._take_jobs(plan, arm_locks)
                self.display.warn(plan.splits.notes)
                hosts.on_first(lambda: self._begin(plan, jobs, identities))
            for job in jobs:
                self._do_and_time(job, worker, plan)
        with self._whole_folder():
            if self.settings.only != OnlyConfig():
                require_own_folder(self.run_dir, plan.arms, identities)  # Another job may have had other settings.
            if left := hosts.on_first(
                lambda: [arm.label for arm in unfinished_arms(self.run_dir, plan.arms, plan.sets)]
            ):
                self.display.say(f"Left to other jobs: {', '.join(left)}. The last to finish writes the report.")
                return None
            return hosts.on_first(
                lambda: write_report(self.run_dir, self.settings.report, self.display.console, said=[BUILT_IN_SCORES])
            )

    def _do_and_time(self, job: Job, worker: Worker, plan: Plan) -> None:
        """A dry run reads the time of an arm that was done from its start in one launch."""
        whole, started = hosts.on_first(lambda: not has_stored_work(job.folder)), time.perf_counter()
        self.evaluator.timings.clear()
        worker.do(job, partial(outgrown_folders, self.run_dir, plan.arms))
        if whole:
            scoring, responses = map(sum, zip(*self.evaluator.timings, strict=True))
            timing = ArmTiming(seconds=time.perf_counter() - started, scoring_seconds=scoring, responses=responses)
            hosts.on_first(partial(write_timing, job.folder, timing))

    def _whole_folder(self) -> AbstractContextManager[None]:
        """Launches take turns at the files that their arms share."""
        waiting = partial(self.display.say, "Waiting for another launch to finish planning or reporting.")
        return holding(self.run_dir / "locks" / "run.lock", on_wait=waiting)

    def _check(self, plan: Plan) -> Identities:
        if not any(arm.training for arm in plan.arms):
            for test, part in plan.stress.by_test.items():
                for extra in part.arms:
                    if extra.problems is not None:
                        split_files.require_same_split(self.run_dir, f"{test}-{extra.name}", extra.problems)
        for model in dict.fromkeys(arm.model for arm in plan.arms):
            for each in plan.sets:
                self.evaluator.for_set(each).require_room(model, each.problems)
        identities = identify_arms(plan.arms, plan.splits.test, self.evaluator, self.settings, self.task)
        require_own_folder(self.run_dir, plan.arms, identities)
        return identities

    def _take_jobs(self, plan: Plan, locks: ExitStack) -> list[Job]:
        run_dir, chosen = self.run_dir, choose_arms(plan.arms, self.settings.only)
        for arm in chosen:
            refusal = f"Another launch is working on {arm.label} in {run_dir}. Wait for it, or choose other only.arms."
            locks.enter_context(holding(arm_lock(run_dir, arm.entry.name, arm.seed), refusal=refusal))
        return [find_job(run_dir, arm, plan.sets, plan.splits.notes) for arm in chosen]

    def _begin(self, plan: Plan, jobs: Sequence[Job], identities: Identities) -> None:
        """Outdated results go now, or after an interruption a report would mix them with new ones."""
        for job in jobs:
            keeps_results = job.unfinished and is_retraining(job.folder)
            for problem_set in job.sets:
                if not (keeps_results and problem_set.has_result(job.folder)):
                    problem_set.forget_result(job.folder)
            if job.unfinished and not keeps_results:
                forget_set_results(job.folder)
                mark_unfinished(job.folder)
            revisions = self.evaluator.loader.source(job.arm.model).revisions
            write_identity(job.folder, job.arm.model, identities[job.arm.label], revisions)
        for folder in outgrown_folders(self.run_dir, plan.arms):  # Those left to other jobs.
            if not is_retraining(folder):
                mark_unfinished(folder)
        self._write_designs(plan)
        write_budgets(self.run_dir, {arm.entry.name: arm.training.steps for arm in plan.arms if arm.training})
        run = Manifest(
            study=plan.study,
            model=plan.arms[0].model,
            benchmark=self.settings.data.name,
            arms=tuple(dict.fromkeys(arm.entry for arm in plan.arms)),
            command=whole_command(self.command),
            config=whole_config(self.settings),
            notes=tuple(dict.fromkeys(plan.splits.notes)),
        )
        write_run(self.run_dir, run, plan.splits.train, plan.splits.test)

    def _write_designs(self, plan: Plan) -> None:
        write_designs(self.run_dir, plan.stress.designs)
        seeds = self.settings.seeds if plan.study == CROSSFIT else ()
        divided = {seed: halves(plan.splits.test, self.settings, seed) for seed in seeds}
        if divided:
            write_halves(self.run_dir, {seed: [problem.id for problem in a] for seed, (a, _) in divided.items()})
        if self.settings.study.every_test or self.settings.splits_only:
            whole = {"train": plan.splits.train, "test": plan.splits.test}
            for seed, parts in divided.items():
                whole |= {f"{CROSSFIT}-{seed}-{half}": part for half, part in zip(HALVES, parts, strict=True)}
            files = {name: split_files.problem_rows(problems) for name, problems in whole.items() if problems}
            split_files.write_splits(self.run_dir, files | plan.stress.files)
