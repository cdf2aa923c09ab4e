"""The one runner: plan a study, do the jobs that are not finished, and report."""

import json
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

from rich.console import Console

from grpo_jax.errors import RepliesNeeded, require
from grpo_jax.grading.grader import Grader
from grpo_jax.models.lora import abstract_trainable
from grpo_jax.models.source import ModelFiles
from grpo_jax.reporting.summary import Report
from grpo_jax.runs import store
from grpo_jax.runs.plan import Job, Plan
from grpo_jax.runs.records import COMPARE, OWN_ROLES, ArmTiming, Manifest, StressTestDesigns
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime import hosts
from grpo_jax.runtime.compile_only import abstract_hardware
from grpo_jax.runtime.hardware import Hardware, find_hardware
from grpo_jax.runtime.locks import holding
from grpo_jax.runtime.machines import parse_machine
from grpo_jax.runtime.storage import remove_file
from grpo_jax.sources.loader import is_local
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.stats.verdict import WHOLESALE_LEAK
from grpo_jax.stress.registry import stress_tests
from grpo_jax.study import resuming
from grpo_jax.study.dry_run import checkpoint_bytes, print_forecast, print_jobs
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.jobs import check_models, choose_jobs
from grpo_jax.study.methods import methods_of
from grpo_jax.study.planning import Planner
from grpo_jax.study.report import write_report
from grpo_jax.study.resuming import Identities, RemainingWork
from grpo_jax.study.settings import EvaluateSettings, OnlyConfig, Settings
from grpo_jax.study.task import BUILT_IN_SCORES, UserInputs, describe_reading
from grpo_jax.study.worker import JobRunner
from grpo_jax.training import capacity
from grpo_jax.training.checkpoints import Checkpoints
from grpo_jax.training.checks import check_training_settings
from grpo_jax.training.custom_algorithm import load_algorithm
from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.identity import GRADER, changed_functions, refuse_changed
from grpo_jax.training.trainer import open_models

# These say which process does the work, and not what the work is.
LAUNCH_KEYS = ("only.", "hardware.hosts=", "hardware.host=", "hardware.coordinator=", "hydra/", "hydra.")
UNCHECKED = "The chat templates and the precision of models that ran elsewhere are not known, and were not compared."


def run_study(settings: Settings, task: UserInputs, *, console: Console, command: Sequence[str] = ()) -> Report | None:
    """Runs a study, or with `EvaluateSettings` only scores one.

    Returns what report.json holds, or None if this launch was not the one to finish the study.
    """
    with Grader() as grader:
        launch = Launch(settings, task, grader, ProgressDisplay(console), command)
        if settings.dry_run:
            launch.dry_run()
            return None
        try:
            if settings.splits_only:
                launch.save_splits()
                return None
            launch.check_ahead()
            return launch.run_jobs()
        except RepliesNeeded as need:  # Of the base model, while planning.
            launch.ask_for_replies("planning", str(settings.model.path), need)
            return None


class Launch:
    """One process's work on a run folder, which other launches may share. Making one writes nothing."""

    def __init__(
        self, settings: Settings, task: UserInputs, grader: Grader, display: ProgressDisplay, command: Sequence[str]
    ) -> None:
        self._settings, self._display, self._command = settings, display, command
        self._run = run = RunDir.at(settings.run_dir)
        self._trains, self._changed = not isinstance(settings, EvaluateSettings), dict[str, str]()
        self._methods = methods_of(settings) if self._trains else {}
        self._task = task = task.with_methods(self._methods, settings)
        self._check_settings()
        trained = [(method.settings(settings), method.algorithm) for method in self._methods.values()]
        names = [*settings.model_names, *(str(own.model.path) for own, _ in trained)]
        local = [name for name in dict.fromkeys(names) if is_local(name)]
        hardware = self._find_hardware(local) if local else None
        longest = max([settings, *(own for own, _ in trained)], key=lambda own: own.longest)
        self._loader = loader = open_models(
            replace(settings, sampling=longest.sampling), hardware, None if settings.dry_run else run, settings.server
        )
        for own, _ in trained:
            load_algorithm(own.algo, task.functions)  # It refuses a faulty one.
        if loader.hardware and settings.runs_arms:
            for own, algorithm in trained:
                capacity.check_fit(loader.files(str(own.model.path)), loader.hardware, own, [algorithm])
            for name in local:
                capacity.check_fit(loader.files(name), loader.hardware, settings)
        # A wrong name fails now, and not after hours of other arms.
        for name in filter(
            None, [*(name for name in names if name not in local), *(o.sft.teacher for o, _ in trained)]
        ):
            loader.open(name)
        self._evaluator = Evaluator(
            verifier=task.verifier(grader, settings.prompt),
            params=settings.scoring_params,
            samples=settings.evaluation.samples,
            local=loader.local(local[0]) if local else None,
            display=display,
        )
        self._planner = Planner(settings, task, loader, self._evaluator, run)
        self._splits, self._notes = self._planner.splits, self._planner.splits.notes
        if not hosts.on_first(lambda: bool(run.arms_with_work())):
            for line in describe_reading(self._splits, self._evaluator.verifier, self._evaluator.local):
                display.say(line)
            for name, method in self._methods.items() if settings.study.methods or len(self._methods) > 1 else ():
                changes = [f"{key}={json.dumps(value)}" for key, value in method.overrides.items()]
                display.say(f"{name}: {' '.join(['SFT'] * (method.algorithm == 'sft') + changes) or 'as the study is'}")
            self._check_task()
        self._draft = self._planner.plan(draft=True)
        self._draft_jobs = self._planner.jobs(self._draft)
        self._check_sets(self._draft, self._draft_jobs[:1])
        choose_jobs(self._draft_jobs, settings.only)
        if settings.dry_run or settings.study.name == "audit":
            print_jobs(self._draft, self._draft_jobs, self._splits.test, settings, self._evaluator)

    def dry_run(self) -> None:
        settings = self._settings
        print_forecast(
            self._draft, self._draft_jobs, self._splits.test, settings, self._task, self._evaluator, self._loader
        )
        count = len(choose_jobs(self._draft_jobs, replace(settings.only, job=None)))
        self._display.say(f"As separate jobs: only.job=0 to {count - 1}")
        self._display.warn(self._notes)

    def save_splits(self) -> None:
        require(not self._run.exists, f"{self._run} already holds a run. Choose another run_dir.")
        with self._whole_folder():
            hosts.on_first(partial(self._write_plan, self._finish_plan()))
        self._display.warn(self._notes)
        self._display.say(f"Splits: {self._run.path / 'splits'}")

    def check_ahead(self) -> None:
        """Refuses what would stop the run in any case, before finishing the plan, which can take hours."""
        run, jobs, test, hardware = self._run, self._draft_jobs, self._splits.test, self._loader.hardware
        where = f" on {hardware}" if hardware else ""
        self._display.say(f"{jobs[0].model}{where}; {len(test):,} test problems; writing to {run}")
        for name in dict.fromkeys(job.model for job in jobs):
            self._evaluator.check(self._loader.open(name), test)
        if own := [job for job in jobs if job.entry.role in OWN_ROLES]:
            resuming.require_same_settings(run, self._draft, own, self._identify(own))
        self._check_functions(in_every_arm=False)
        chosen = choose_jobs(jobs, self._settings.only)
        new = hosts.on_first(lambda: [job.label for job in chosen if not run.of(job).has_work])
        needed = checkpoint_bytes([job for job in chosen if job.label in new], self._settings, self._loader)
        capacity.check_disk(run.path, needed, self._settings)

    def run_jobs(self) -> Report | None:
        run, only = self._run, self._settings.only
        with ExitStack() as job_locks:
            with self._whole_folder():
                plan = self._finish_plan()
                jobs = self._planner.jobs(plan)
                identities = self._check(plan, jobs)
                works = [self._take(job, plan, job_locks) for job in choose_jobs(jobs, only)]
                self._check_checkpoints(works)
                self._notes += hosts.on_first(partial(self._regrade, plan, jobs))
                self._display.warn(self._notes)
                hosts.on_first(partial(self._begin, plan, jobs, works, identities))
            done = [self._do(work, jobs) for work in works]
            if not all(done):
                return None
        with self._whole_folder():
            if only != OnlyConfig():  # Another job may have had other settings.
                resuming.require_same_settings(run, plan, jobs, identities)
            if left := hosts.on_first(lambda: [j.label for j in jobs if not resuming.is_done(run.of(j), j, plan.sets)]):
                self._display.say(f"Left to other jobs: {', '.join(left)}. The last to finish writes the report.")
                return None
            if only != OnlyConfig():
                self._check_functions(in_every_arm=True)
            hosts.on_first(partial(resuming.require_distinct_replies, run, jobs))
            report, console = self._settings.report, self._display.console
            return hosts.on_first(lambda: write_report(run.path, report, console, said=[BUILT_IN_SCORES]))

    def ask_for_replies(self, name: str, model: str, need: RepliesNeeded) -> None:
        path = self._run.prompts_path(name)
        hosts.on_first(partial(store.write_lines, path, need.prompts))
        self._display.say(
            f"{model} lacks {len(need.prompts):,} replies. Have its model answer {path}, put those rows into {model} "
            "with a response and a finish_reason, and run the same command again.",
            "yellow",
        )

    def _check_settings(self) -> None:
        settings, run = self._settings, self._run
        if isinstance(settings, EvaluateSettings):
            check_models(settings)
            trained = run.exists and any(arm.is_trained_here for arm in run.read_manifest().arms)
            require(not trained, f"{run} holds a training run. Choose another run_dir.")
            return
        require(settings.model.path, "Name the model to train: model.path=<hub id or folder>.")
        require(
            settings.study.name != COMPARE or len(self._methods) > 1,
            "study=compare needs two methods or more, as in study.algorithms=[grpo,dr_grpo] or in study.methods.",
        )
        for method in self._methods.values():
            own = method.settings(settings)
            require(
                is_local(str(own.model.path)) or settings.splits_only,
                "A served model or a file of predictions can be scored, but not trained. Use the evaluate command.",
            )
            check_training_settings(own, [method.algorithm])

    def _check_task(self) -> None:
        """Refuses a new run whose scores would say nothing of held-out skill."""
        settings, splits = self._settings, self._splits
        for name, method in self._methods.items():
            if settings.data.name == "files" and not method.settings(settings).reward.ignores_answer:
                own = replace(self._task, rewards=self._task.rewards_of(name))
                hosts.on_first(partial(own.require_scorable, splits.train or splits.test, self._evaluator.verifier))
        if not (
            splits.train and (leaked := sum(one.kind != "stem" for one in find_repeats(splits.train, splits.test)))
        ):
            return
        found = f"{leaked:,} of the {len(splits.test):,} test problems repeat a train problem"
        is_meant = settings.data.leak or settings.study.allow_leakage or not self._trains
        require(
            leaked < WHOLESALE_LEAK * len(splits.test) or is_meant,
            f"{found}, so the standard arm would be an oracle too. grpo-jax check lists them. Take them out of the "
            "train split or, if this is meant, set study.allow_leakage=true.",
        )
        self._display.warn([f"{found}. A verdict leaves them out."])

    def _find_hardware(self, models: Sequence[str]) -> Hardware:
        """Returns the devices, and the type that the study computes in."""
        config = self._settings.hardware
        if self._settings.dry_run:
            if config.machine:
                return abstract_hardware(config, parse_machine(config.machine))
            return find_hardware(replace(config, hosts=1, host=None, coordinator=None))
        dtype = config.dtype or hosts.on_first(self._run.stored_dtype)
        hardware = find_hardware(replace(config, dtype=dtype), self._run.path)
        if dtype is None and hardware.dtype == "bfloat16" and not self._trains:
            for source in map(ModelFiles, models):
                # The config is asked first, so that a model is not fetched before it is known to fit.
                if (source.base or source.stored_type != "bfloat16") and source.finer_than_bfloat16:
                    self._display.say(
                        f"Scoring in float32, as bfloat16 could round away the training of {source.path}."
                    )
                    return find_hardware(replace(config, dtype="float32"), self._run.path)
        return hardware

    def _whole_folder(self) -> AbstractContextManager[None]:
        """Holds the lock on the files that all arms share."""
        waiting = partial(self._display.say, "Waiting for another launch to finish planning or reporting.")
        return holding(self._run.run_lock, on_wait=waiting)

    def _finish_plan(self) -> Plan:
        plan = self._planner.plan(draft=False)
        hosts.on_first(partial(remove_file, self._run.prompts_path("planning")))
        return plan

    def _identify(self, jobs: Sequence[Job]) -> Identities:
        return resuming.identify(jobs, self._splits.test, self._settings, self._task, self._loader, self._evaluator)

    def _check_sets(self, plan: Plan, jobs: Sequence[Job]) -> None:
        for name in dict.fromkeys(job.model for job in jobs):
            for each in plan.sets:
                self._evaluator.for_set(each).check(self._loader.open(name), each.problems)

    def _check_functions(self, *, in_every_arm: bool) -> None:
        problems, verifier = [*self._splits.train, *self._splits.test], self._evaluator.verifier

        def changed() -> dict[str, str]:
            entries = self._run.read_manifest().arms if self._run.exists else ()
            own = {entry.name: entry.algorithm for entry in entries if entry.algorithm in self._task.method_rewards}
            found, folders = dict[str, str](), self._run.arms_with_work()
            for method in dict.fromkeys([None, *own.values()]):
                theirs = [folder for folder in folders if own.get(folder.path.parent.name) == method]
                rewards = self._task.rewards_of(method)
                found |= changed_functions(theirs, problems, rewards, verifier, in_every_arm=in_every_arm)
            return found

        self._changed = hosts.on_first(changed)
        if not self._settings.reward.accept_edits:
            refuse_changed(self._changed, self._run)

    def _check(self, plan: Plan, jobs: Sequence[Job]) -> Identities:
        if not self._trains and len(jobs) > 1:
            resuming.require_saved_splits(self._run, plan, self._splits.test)
        self._check_sets(plan, jobs)
        identities = self._identify(jobs)
        resuming.require_same_settings(self._run, plan, jobs, identities)
        if not all(is_local(job.model) for job in jobs):
            self._notes.append(UNCHECKED)
        if others := list(dict.fromkeys(job.entry.name for job in jobs if job.training and job.model != jobs[0].model)):
            self._notes.append(f"Gains are over {jobs[0].model}, also for arms of another model: {', '.join(others)}.")
        starts = (method.settings(self._settings).train.start_from for method in self._methods.values())
        for start in dict.fromkeys(filter(None, starts)):
            self._notes.append(
                f"Trained arms start from {start}. The base model does not, so their gain over it includes that "
                "earlier training."
            )
        return identities

    def _take(self, job: Job, plan: Plan, locks: ExitStack) -> RemainingWork:
        refusal = f"Another launch is working on {job.label} in {self._run}. Wait for it, or choose other only.arms."
        locks.enter_context(holding(self._run.arm_lock(job.entry.name, job.seed), refusal=refusal))
        return resuming.find_work(self._run.of(job), job, plan.sets, self._notes)

    def _check_checkpoints(self, works: Sequence[RemainingWork]) -> None:
        """Refuses to extend a finished arm that has only damaged checkpoints, while every result is still there."""
        for job in (work.job for work in works if work.unfinished and work.job.training):
            if (folder := self._run.of(job)).is_finished:
                model = self._loader.local(job.model)
                abstract = abstract_trainable(model.files.weights_architecture, self._settings.of_job(job).lora)
                Checkpoints(folder.path).latest_whole(abstract, model.hardware.mesh)

    def _regrade(self, plan: Plan, jobs: Sequence[Job]) -> list[str]:
        test, changed = self._splits.test, GRADER in self._changed
        return resuming.regrade_stored(
            self._run, jobs, test, plan.sets, self._loader, self._evaluator, custom_changed=changed
        )

    def _begin(self, plan: Plan, jobs: Sequence[Job], works: Sequence[RemainingWork], identities: Identities) -> None:
        """Writes the plan, and drops outdated results, which a report could otherwise mix with new ones."""
        run, settings = self._run, self._settings
        for work in works:
            folder = run.of(work.job)
            keeps_results = work.unfinished and resuming.is_retraining(folder)
            for problem_set in work.sets:
                if not (keeps_results and folder.has_result_on(problem_set)):
                    folder.of_set(problem_set.name).mark_unfinished()
            if work.unfinished and not keeps_results:
                folder.forget_results()
            revisions = self._loader.open(work.job.model).revisions
            folder.write_identity(work.job.model, identities[work.job.label], revisions)
        for folder in resuming.folders_with_fewer_steps(run, jobs):  # Those left to other launches.
            if not resuming.is_retraining(folder):
                folder.mark_unfinished()
        self._write_plan(plan)
        arguments = [word for word in self._command[3:] if word not in ("-m", "--multirun")]
        is_study = self._trains or settings.study.stress_tests or plan.half_a or settings.study.name == COMPARE
        manifest = Manifest(
            study=settings.study.name if is_study else "evaluate",
            model=jobs[0].model,
            benchmark=settings.data.name,
            arms=tuple(dict.fromkeys(job.entry for job in jobs)),
            command=(*self._command[:3], *(word for word in arguments if not word.startswith(LAUNCH_KEYS))),
            config=settings.as_stored(),
            notes=tuple(dict.fromkeys(self._notes)),
            steps={job.entry.name: job.steps for job in jobs if job.training},
            reader=self._planner.reader,
            columns=self._splits.columns,
            methods={name: dict(method.overrides) for name, method in self._methods.items()},
        )
        run.write_manifest(manifest, self._splits.train, self._splits.test)

    def _write_plan(self, plan: Plan) -> None:
        by_test = dict.fromkeys(stress_tests()) | dict(plan.designs)
        self._run.write_designs(StressTestDesigns(by_test=by_test, not_run=dict(plan.not_run)))
        if plan.half_a:
            self._run.write_halves(plan.half_a)
        self._run.write_splits(plan.files)

    def _do(self, work: RemainingWork, jobs: Sequence[Job]) -> bool:
        """Does one job, and says whether it is done or waits for the user's replies."""
        job, folder, evaluator = work.job, self._run.of(work.job), self._evaluator
        is_whole, started = hosts.on_first(lambda: not folder.has_work), time.perf_counter()
        evaluator.timings.clear()
        runner = JobRunner(
            settings=self._settings,
            run=self._run,
            test=self._splits.test,
            loader=self._loader,
            evaluator=evaluator,
            rewards=self._task.rewards_of(job.entry.algorithm),
            functions=self._task.functions,
        )
        name = f"{job.entry.name}-seed{job.seed}"
        try:
            runner.do(work, partial(resuming.folders_with_fewer_steps, self._run, jobs))
        except RepliesNeeded as need:
            self.ask_for_replies(
                name, (self._settings.of_job(job).sft.teacher if job.training else None) or job.model, need
            )
            return False
        hosts.on_first(partial(remove_file, self._run.prompts_path(name)))
        if is_whole:  # A dry run reads the time of a job that was done from its start in one launch.
            scoring, responses = map(sum, zip(*evaluator.timings, strict=True))
            timing = ArmTiming(seconds=time.perf_counter() - started, scoring_seconds=scoring, responses=responses)
            hosts.on_first(partial(folder.write_timing, timing))
        return True
