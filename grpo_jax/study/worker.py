"""One job, from wherever its folder left off to its records."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, Preempted, collect_missing_replies, require
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.lora import abstract_trainable, assemble
from grpo_jax.runs import store
from grpo_jax.runs.arm_dir import CHECKPOINTS, METRICS, SAMPLES, ArmDir
from grpo_jax.runs.plan import Job, ProblemSet, TrainingTask
from grpo_jax.runs.records import ArmResult, Record, TrainingStats
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import remove_file, remove_folder, write_bytes
from grpo_jax.sources.loader import ModelLoader
from grpo_jax.sources.source import ArmSource
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.jobs import curve_steps
from grpo_jax.study.resuming import RemainingWork
from grpo_jax.study.settings import Settings
from grpo_jax.training.checkpoints import Checkpoints
from grpo_jax.training.custom_algorithm import Functions
from grpo_jax.training.identity import pop_recorded_calls
from grpo_jax.training.trainer import ModelTrainer

# Holds the logs of an arm's old result while it is trained anew.
EARLIER = "earlier"


@dataclass(frozen=True, kw_only=True)
class JobRunner:
    """Does what is left of a job: its training if it has any, the test split, and then the other problem sets."""

    settings: Settings
    run: RunDir
    test: Sequence[Problem]
    loader: ModelLoader
    evaluator: Evaluator
    rewards: WeightedRewards | None
    functions: Functions

    def do(self, work: RemainingWork, outgrown: Callable[[], Sequence[ArmDir]]) -> None:
        """`outgrown` lists the study's folders whose results are of fewer steps than are now asked for."""
        job, folder, scorings = work.job, self.run.of(work.job), list[Callable[[], object]]()
        if not work.unfinished:
            self.evaluator.display.say(f"{job.label}: already finished")
            if not work.sets:
                return
        if job.training is None:
            source = self.loader.open(job.model)
            scorings += [partial(self._score_as_it_is, source, job)] * work.unfinished
        elif work.unfinished:
            source, result = self._train(job, job.training)
            hosts.on_first(lambda: _replace_result(folder, result, outgrown()))
        else:
            source = self._load_trained(job)
        scorings += [partial(self._score_set, source, job, each) for each in work.sets]
        collect_missing_replies(scorings)
        if work.unfinished and job.training and not self.settings.checkpoint.keep_finished:
            hosts.on_first(partial(remove_folder, folder.path / CHECKPOINTS))

    def _score_as_it_is(self, source: ArmSource, job: Job) -> None:
        pop_recorded_calls(self.rewards, self.evaluator.verifier.custom)  # Those so far are not this job's.
        predictions = self._score_test(source, job, step=0)
        result = ArmResult(scoring=self.evaluator.describe(self.test), effort=None, predictions=predictions)
        hosts.on_first(partial(self.run.of(job).write_result, result))

    def _score_set(self, source: ArmSource, job: Job, problem_set: ProblemSet) -> None:
        result = self.evaluator.score_set(source, job, problem_set)
        hosts.on_first(partial(self.run.of(job).write_result_on, problem_set, result))

    def _score_test(self, source: ArmSource, job: Job, step: int) -> list[Record]:
        records = self.evaluator.score_test(source, job, self.test, step)
        hosts.on_first(
            partial(self.run.of(job).write_calls, pop_recorded_calls(self.rewards, self.evaluator.verifier.custom))
        )
        return records

    def _train(self, job: Job, task: TrainingTask) -> tuple[ArmSource, ArmResult]:
        """Returns the trained model, and its result on the test split."""
        folder, evaluator = self.run.of(job), self.evaluator
        trainer = ModelTrainer(
            job,
            self.settings,
            loader=self.loader,
            verifier=evaluator.verifier,
            rewards=self.rewards,
            functions=self.functions,
            run=self.run,
            display=evaluator.display,
        )

        def score() -> list[Record]:
            records = self._score_test(trainer.model.with_weights(trainer.decoder), job, trainer.progress.step)
            hosts.on_first(partial(store.write_lines, folder.scores_path(trainer.progress.step), records))
            return records

        hosts.on_first(partial(_make_way, folder, trainer.progress.step))
        on_curve = curve_steps(task.steps, self.settings.of_job(job).evaluation.curve_points)
        if trainer.progress.step in on_curve:
            score()  # SIGTERM may have cut it short.
        with closing(trainer.steps()) as steps:
            for step in steps:
                if step.number in on_curve:
                    try:
                        score()
                    except (Preempted, InputError) as stop:
                        steps.throw(stop)
        predictions, progress, scored = score(), trainer.progress, folder.scored_steps
        effort = TrainingStats(
            problems=trainer.problem_count,
            steps=task.steps,
            updates=trainer.total_updates,
            tokens=progress.tokens,
            seconds=progress.seconds,
            peak_learning_rate=max(progress.learning_rates),
            learning_rates={step: progress.learning_rates[step - 1] for step in scored},
        )
        curve = [record for step in scored[:-1] for record in store.read_records(folder.scores_path(step))]
        result = ArmResult(scoring=evaluator.describe(self.test), effort=effort, predictions=predictions, curve=curve)
        return trainer.model.with_weights(trainer.decoder), result

    def _load_trained(self, job: Job) -> ArmSource:
        model, folder, lora = self.loader.local(job.model), self.run.of(job), self.settings.of_job(job).lora
        require(
            folder.saved_steps, f"The checkpoint of {folder} was removed while the run went on. Run the command again."
        )
        abstract = abstract_trainable(model.files.weights_architecture, lora)
        trained = Checkpoints(folder.path).weights(abstract, model.hardware.mesh)
        return model.with_weights(assemble(trained, model.load_weights() if lora.rank else None))


def _make_way(folder: ArmDir, resumed_step: int) -> None:
    """Clears away what lies past the checkpoint. Those steps are done again, and may come out otherwise."""
    for name in (METRICS, SAMPLES) if folder.is_finished else ():
        log, copy = folder.path / name, folder.path / EARLIER / name
        if log.exists() and not copy.exists():
            write_bytes(copy, log.read_bytes())
    for step in folder.scored_steps:
        if step > resumed_step:
            remove_file(folder.scores_path(step))


def _replace_result(folder: ArmDir, result: ArmResult, outgrown: Sequence[ArmDir]) -> None:
    """Writes a result, and drops those that were kept while there was no new one, or a report would mix the two."""
    for old in outgrown:
        old.forget_results()
    folder.write_result(result)
    if (folder.path / EARLIER).exists():
        remove_folder(folder.path / EARLIER)
