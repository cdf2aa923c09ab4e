"""One process's work on a run folder: checking and planning a study, doing its jobs, and reporting."""

import json
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property, partial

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
from grpo_jax.runtime.hardware import Hardware, find_hardware, host_memory
from grpo_jax.runtime.locks import holding
from grpo_jax.runtime.machines import parse_machine
from grpo_jax.runtime.storage import in_bucket, remove_file, size_of
from grpo_jax.sources.loader import is_local
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.stats.verdict import WHOLESALE_LEAK
from grpo_jax.stress.registry import stress_tests
from grpo_jax.study import resuming
from grpo_jax.study.dry_run import checkpoint_bytes, print_forecast, print_jobs, print_time, timed_run
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.jobs import check_models, choose_jobs
from grpo_jax.study.methods import methods_of
from grpo_jax.study.planning import Planner
from grpo_jax.study.report import write_report
from grpo_jax.study.resuming import Identities, RemainingWork
from grpo_jax.study.schedule import Schedule, Scheduler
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
LAUNCH_KEYS = ("only.", "parallel=", "hardware.hosts=", "hardware.host=", "hardware.coordinator=", "hydra/", "hydra.")
UNCHECKED = "The chat templates and the precision of models that ran elsewhere are not known, and were not compared."


class Launch:
    """One process's work on a run folder, which other launches may share. Making one writes nothing."""

    def __init__(
        self, settings: Settings, task: UserInputs, grader: Grader, display: ProgressDisplay, command: Sequence[str]
    ) -> None:
        self._settings, self.display, self._command = settings, display, command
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
        if settings.runs_arms and settings.only == OnlyConfig():  # Before even a tokenizer is fetched.
            self._require_fit([(str(own.model.path), own, [algorithm]) for own, algorithm in trained])
            self._require_fit([(name, settings, []) for name in local])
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
        self._chosen = choose_jobs(self._draft_jobs, settings.only)
        if settings.runs_arms and settings.only != OnlyConfig():
            self.check_fit()
        if settings.dry_run or settings.study.name == "audit":
            print_jobs(self._draft, self._draft_jobs, self._splits.test, settings, self._evaluator)

    def scheduler(self, works: Sequence[RemainingWork] | None = None) -> Scheduler:
        """Returns the scheduler of these jobs of the finished plan, or else of all the draft's that only.job counts."""
        settings, dtype = self._settings, getattr(self._loader.hardware, "dtype", None)
        config = replace(settings.hardware, dtype=dtype)

        def hardware_of(devices: int) -> Hardware:
            if settings.dry_run and config.machine:
                return abstract_hardware(config, replace(parse_machine(config.machine), chips=devices))
            return find_hardware(replace(config, devices=devices, machine=None))

        plan, jobs = (self._final[0], [work.job for work in works]) if works else (self._draft, self._numbered)
        return Scheduler(plan, jobs, self._splits.test, settings, self._evaluator, self._loader, hardware_of)

    def schedule(self, works: Sequence[RemainingWork] | None = None) -> Schedule:
        """Returns the schedule for this machine. A dry run does not know the disk and the host of one that it names."""
        settings, path = self._settings, self._run.path

        def has_room(schedule: Schedule) -> bool:
            if settings.dry_run and settings.hardware.machine:
                return True
            needed = checkpoint_bytes(self._draft_jobs, settings, self._loader, schedule.at_once)
            held = 0 if in_bucket(path) else size_of(path)
            return schedule.host_bytes <= host_memory() and needed <= capacity.free_bytes(path) + held

        return self.scheduler(works).on_this_machine(settings.parallel, has_room)

    def check_fit(self) -> None:
        """Refuses a job of this launch that is too large for its devices."""
        jobs = {job.entry: job for job in self._chosen if is_local(job.model)}.values()
        self._require_fit(
            [(job.model, self._settings.of_job(job), [job.training.algorithm] if job.training else []) for job in jobs]
        )

    def dry_run(self, schedule: Schedule | None = None) -> None:
        settings, jobs, test = self._settings, self._draft_jobs, self._splits.test
        if self._evaluator.local:
            scheduler, schedule = self.scheduler(), schedule or self.schedule()
            print_time(scheduler, schedule, self._numbered, settings, self._evaluator)
            times = scheduler.times(jobs[0], schedule.jobs[-1].devices, timed_run(settings))
            print_forecast(
                self._draft, jobs, test, settings, self._task, self._loader, times, schedule.at_once, self.display
            )
        self.display.say(f"As separate jobs: only.job=0 to {len(self._numbered) - 1}")
        self.display.warn(self._notes)

    def save_splits(self) -> None:
        require(not self._run.exists, f"{self._run} already holds a run. Choose another run_dir.")
        try:
            with self._whole_folder():
                hosts.on_first(partial(self._write_plan, self._finish_plan()))
        except RepliesNeeded as need:
            return self._ask_for_replies("planning", str(self._settings.model.path), need)
        self.display.warn(self._notes)
        return self.display.say(f"Splits: {self._run.path / 'splits'}")

    def begin(self, locks: ExitStack, at_once: int = 1) -> list[RemainingWork] | None:
        """Finishes and stores the plan, and locks this launch's jobs, of which `at_once` will run together.

        Returns what is left of each, or None if planning has asked the user for the base model's replies.
        """
        try:
            self._check_ahead(at_once)
            with self._whole_folder():
                (plan, jobs, identities), works = self._final, self._take_jobs(locks)
                self._check_checkpoints(works)
                self._notes += hosts.on_first(partial(self._regrade, plan, jobs))
                self.display.warn(self._notes)
                hosts.on_first(partial(self._store, plan, jobs, works, identities))
        except RepliesNeeded as need:
            self._ask_for_replies("planning", str(self._settings.model.path), need)
            return None
        return works

    def join(self, locks: ExitStack) -> list[RemainingWork]:
        """Locks this launch's jobs in a study that another has begun. The user's files may have changed since."""
        with holding(self._run.run_lock):  # Its sibling jobs take turns here, which is not worth a message.
            self._check_functions(in_every_arm=False)
            return self._take_jobs(locks)

    @property
    def unfinished(self) -> list[str]:
        """Names this launch's jobs that lack a result on the test split."""
        return [job.label for job in self._chosen if self._run.of(job).result_steps != job.steps]

    def report(self, *, shares_folder: bool) -> Report | None:
        """Writes the report, if every job is done. Other launches on the folder may have had other settings."""
        with self._whole_folder():
            run, (plan, jobs, identities) = self._run, self._final
            if shares_folder:
                resuming.require_same_settings(run, plan, jobs, identities)
            if left := hosts.on_first(lambda: [j.label for j in jobs if not resuming.is_done(run.of(j), j, plan.sets)]):
                self.display.say(f"Left to other jobs: {', '.join(left)}. The last to finish writes the report.")
                return None
            if shares_folder:
                self._check_functions(in_every_arm=True)
            hosts.on_first(partial(resuming.require_distinct_replies, run, jobs))
            report, console = self._settings.report, self.display.console
            return hosts.on_first(lambda: write_report(run.path, report, console, said=[BUILT_IN_SCORES]))

    @cached_property
    def _final(self) -> tuple[Plan, list[Job], Identities]:
        """The finished plan, its jobs and their identities. It is first read under the whole folder's lock."""
        plan = self._finish_plan()
        jobs = self._planner.jobs(plan)
        return plan, jobs, self._check(plan, jobs)

    @property
    def _numbered(self) -> list[Job]:
        return choose_jobs(self._draft_jobs, replace(self._settings.only, job=None))

    def _require_fit(self, uses: Sequence[tuple[str, Settings, list[str]]]) -> None:
        """Each use is a model, its settings, and the algorithms that train it."""
        if hardware := self._loader.hardware:
            for name, settings, algorithms in uses:
                capacity.check_fit(self._loader.files(name), hardware, settings, algorithms)

    def _check_ahead(self, at_once: int) -> None:
        """Refuses what would stop the run in any case, before finishing the plan, which can take hours."""
        run, jobs, test, hardware = self._run, self._draft_jobs, self._splits.test, self._loader.hardware
        where = (f" on {hardware}" if hardware else "") + f", {at_once} jobs at once" * (at_once > 1)
        self.display.say(f"{jobs[0].model}{where}; {len(test):,} test problems; writing to {run}")
        for name in dict.fromkeys(job.model for job in jobs):
            self._evaluator.check(self._loader.open(name), test)
        if own := [job for job in jobs if job.entry.role in OWN_ROLES]:
            resuming.require_same_settings(run, self._draft, own, self._identify(own))
        self._check_functions(in_every_arm=False)
        chosen = self._chosen
        new = hosts.on_first(lambda: [job.label for job in chosen if not run.of(job).has_work])
        needed = checkpoint_bytes([job for job in chosen if job.label in new], self._settings, self._loader, at_once)
        capacity.check_disk(run.path, needed, self._settings)

    def _take_jobs(self, locks: ExitStack) -> list[RemainingWork]:
        plan, jobs, _ = self._final
        return [self._take(job, plan, locks) for job in choose_jobs(jobs, self._settings.only)]

    def _ask_for_replies(self, name: str, model: str, need: RepliesNeeded) -> None:
        path = self._run.prompts_path(name)
        hosts.on_first(partial(store.write_lines, path, need.prompts))
        self.display.say(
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
        self.display.warn([f"{found}. A verdict leaves them out."])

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
                    self.display.say(f"Scoring in float32, as bfloat16 could round away the training of {source.path}.")
                    return find_hardware(replace(config, dtype="float32"), self._run.path)
        return hardware

    def _whole_folder(self) -> AbstractContextManager[None]:
        """Holds the lock on the files that all arms share."""
        waiting = partial(self.display.say, "Waiting for another launch to finish planning or reporting.")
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

    def _store(self, plan: Plan, jobs: Sequence[Job], works: Sequence[RemainingWork], identities: Identities) -> None:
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

    def do(self, work: RemainingWork) -> bool:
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
            runner.do(work, partial(resuming.folders_with_fewer_steps, self._run, self._final[1]))
        except RepliesNeeded as need:
            self._ask_for_replies(
                name, (self._settings.of_job(job).sft.teacher if job.training else None) or job.model, need
            )
            return False
        hosts.on_first(partial(remove_file, self._run.prompts_path(name)))
        if is_whole:  # A dry run reads the time of a job that was done from its start in one launch.
            scoring, responses = map(sum, zip(*evaluator.timings, strict=True))
            timing = ArmTiming(seconds=time.perf_counter() - started, scoring_seconds=scoring, responses=responses)
            hosts.on_first(partial(folder.write_timing, timing))
        return True
