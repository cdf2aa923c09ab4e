"""One arm, from wherever its folder left off to its records."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, Preempted
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.decoder import Decoder
from grpo_jax.runs.checkpoint_files import CHECKPOINTS
from grpo_jax.runs.problem_sets import forget_set_results
from grpo_jax.runs.records import ArmResult, Record, TrainingStats
from grpo_jax.runs.store import is_finished, mark_unfinished, read_records, write_records, write_result
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import locate, remove_file, remove_folder, write_bytes
from grpo_jax.study.cures import advising
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.folder import Job
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.models import load_trained, start_training, watching
from grpo_jax.study.plan import Arm, Training, curve_steps
from grpo_jax.study.scoring import Evaluator
from grpo_jax.study.settings import Settings
from grpo_jax.training.logs import METRICS, SAMPLES

# Holds the logs of an arm's old result while it is trained anew.
EARLIER = "earlier"


@dataclass(frozen=True, kw_only=True)
class Worker:
    """Does what is left of one arm after another: training, the test split, and then the other sets."""

    settings: Settings
    test: Sequence[Problem]
    loader: ModelLoader
    evaluator: Evaluator
    display: ProgressDisplay
    rewards: WeightedRewards | None

    def do(self, job: Job, outgrown: Callable[[], Sequence[Path]]) -> None:
        """`outgrown` lists the study's folders whose results are of fewer steps than are now asked for."""
        arm, folder = job.arm, job.folder
        if job.unfinished and arm.training:
            decoder, result = self._train(arm, arm.training, folder)
            hosts.on_first(lambda: _replace_result(folder, result, outgrown()))
        elif job.unfinished:
            decoder = self._score_as_it_is(arm, folder)
        else:
            self.display.say(f"{arm.label}: already finished")
            if not job.sets:
                return
            decoder = self._final_weights(arm, folder)
        for problem_set in job.sets:
            result = self.evaluator.score_set(decoder, arm, problem_set)
            hosts.on_first(partial(problem_set.write_result, folder, result))
        if job.unfinished and arm.training and not self.settings.checkpoint.keep_finished:
            hosts.on_first(partial(remove_folder, folder / CHECKPOINTS))

    def _score_as_it_is(self, arm: Arm, folder: Path) -> Decoder:
        decoder = self.loader.weights(arm.model)
        predictions = self.evaluator.score_test(decoder, arm, self.test, step=0)
        result = ArmResult(scoring=self.evaluator.describe(arm.model, self.test), effort=None, predictions=predictions)
        hosts.on_first(partial(write_result, folder, result))
        return decoder

    def _train(self, arm: Arm, training: Training, folder: Path) -> tuple[Decoder, ArmResult]:
        """The arm's final weights, and its result on the test split."""
        trainer = start_training(arm, training, folder, self.settings, self.loader, self.display, self.rewards)
        hosts.on_first(partial(_make_way, folder, trainer.progress.step))
        points = self.settings.evaluation.curve_points if training.has_curve else 1
        on_curve = curve_steps(training.steps, points)
        if trainer.progress.step in on_curve:
            self._score_step(trainer.decoder, arm, folder, trainer.progress.step)  # SIGTERM may have cut it short.
        with (
            advising(arm, trainer, run_dir=locate(self.settings.run_dir)),
            watching(arm, trainer, folder, self.settings, self.display) as show,
            closing(trainer.steps()) as steps,
        ):
            for step in steps:
                show(step)
                if step.number in on_curve:
                    try:
                        self._score_step(trainer.decoder, arm, folder, step.number)
                    except (Preempted, InputError) as stop:
                        steps.throw(stop)
        decoder, progress = trainer.decoder, trainer.progress
        predictions = self._score_step(decoder, arm, folder, training.steps)
        scored = [step for step in range(1, training.steps + 1) if _scores_path(folder, step).exists()]
        effort = TrainingStats(
            problems=trainer.problem_count,
            steps=training.steps,
            updates=trainer.total_updates,
            tokens=progress.tokens,
            seconds=progress.seconds,
            peak_learning_rate=max(progress.learning_rates),
            learning_rates={step: progress.learning_rates[step - 1] for step in scored},
        )
        curve = [record for step in scored[:-1] for record in read_records(_scores_path(folder, step))]
        scoring = self.evaluator.describe(arm.model, self.test)
        return decoder, ArmResult(scoring=scoring, effort=effort, predictions=predictions, curve=curve)

    def _score_step(self, decoder: Decoder, arm: Arm, folder: Path, step: int) -> list[Record]:
        records = self.evaluator.score_test(decoder, arm, self.test, step)
        hosts.on_first(partial(write_records, _scores_path(folder, step), records))
        return records

    def _final_weights(self, arm: Arm, folder: Path) -> Decoder:
        if arm.training is None:
            return self.loader.weights(arm.model)
        decoder = load_trained(arm, folder, self.settings.lora, self.loader)
        if decoder is None:
            raise InputError(f"The checkpoint of {folder} was removed while the run went on. Run the command again.")
        return decoder


def _make_way(folder: Path, resumed_step: int) -> None:
    """Later steps are to be done again, and on an accelerator they will come out otherwise."""
    for name in (METRICS, SAMPLES) if is_finished(folder) else ():
        if (folder / name).exists() and not (folder / EARLIER / name).exists():
            write_bytes(folder / EARLIER / name, (folder / name).read_bytes())
    for path in list(folder.glob("scores/step*.jsonl")):
        number = path.stem.removeprefix("step")
        if number.isdecimal() and int(number) > resumed_step:
            remove_file(path)


def _replace_result(folder: Path, result: ArmResult, outgrown: Sequence[Path]) -> None:
    """Results that were kept while there were no new ones go now, or a report would mix the two."""
    for old in outgrown:
        forget_set_results(old)
        mark_unfinished(old)
    write_result(folder, result)
    if (folder / EARLIER).exists():
        remove_folder(folder / EARLIER)


def _scores_path(folder: Path, step: int) -> Path:
    return folder / "scores" / f"step{step}.jsonl"
