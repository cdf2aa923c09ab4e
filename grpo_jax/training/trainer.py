"""The training of one model, a step at a time. A study's arms and the public Trainer both run on it."""

import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, Preempted, require
from grpo_jax.grading.control_reward import ControlReward
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelSource
from grpo_jax.models.weights import load_decoder
from grpo_jax.runtime import hosts, preemption
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.training.checkpoints import Checkpoints, TrainingProgress
from grpo_jax.training.export import ExportType, export_weights, host_copy
from grpo_jax.training.grpo import GRPO
from grpo_jax.training.keeping import CheckpointWriter
from grpo_jax.training.learner import Diverged
from grpo_jax.training.logs import LogWriter
from grpo_jax.training.settings import TrainingSettings
from grpo_jax.training.sft import SFT, encode_examples
from grpo_jax.training.starting import start_learner
from grpo_jax.training.step import Algorithm, StepLog, StepResult


class Stalled(InputError):
    """Nothing can be learnt, and training stopped early."""


class ModelTrainer:
    """SFT on `targets`, which are by problem id, or without them GRPO.

    It begins at the last whole checkpoint in `folder`, and `damaged` says where later ones were moved. With no folder
    it writes nothing.
    """

    def __init__(
        self,
        source: ModelSource,
        generator: RolloutGenerator,
        problems: Sequence[Problem],
        settings: TrainingSettings,
        *,
        rewards: WeightedRewards | ControlReward | None = None,
        targets: dict[str, str] | None = None,
        folder: Path | None = None,
    ) -> None:
        self.settings, self._source, self._folder = settings, source, folder
        hardware = self._hardware = generator.sampler.hardware
        needs_base = settings.lora.rank or (targets is None and settings.algo.kl_coef)
        base = load_decoder(source, hardware.mesh, hardware.dtype) if needs_base else None
        self._algorithm: Algorithm
        if targets is None:
            self.problem_count, self._updates_per_step = len(problems), settings.algo.updates_per_step
            longest = settings.longest
            self._algorithm = GRPO(
                config=settings.algo,
                decoding=settings.sampling,
                generator=generator,
                rewards=rewards,
                reference=base if settings.algo.kl_coef else None,
                problems=problems,
                prompts_per_step=settings.train.prompts_per_step,
                steps=settings.steps,
                seed=settings.seed,
            )
        else:
            examples = encode_examples(problems, targets, generator)
            self.problem_count, self._updates_per_step = len(examples), 1
            longest = max(len(example.prompt) + len(example.completion) for example in examples)
            self._algorithm = SFT(
                examples=examples, prompts_per_step=settings.train.prompts_per_step, seed=settings.seed
            )
        checkpoints = Checkpoints(folder) if folder else None
        self._learner, self.progress = start_learner(
            source,
            checkpoints,
            hardware=hardware,
            hardware_config=settings.hardware,
            train=settings.train,
            lora=settings.lora,
            frozen=base if settings.lora.rank else None,
            longest=longest,
            vocabulary=generator.tokenizer.size,
            total_updates=self.total_updates,
            seed=settings.seed,
        )
        self.saved_step, self._changing = self.progress.step, threading.Lock()
        self.damaged = checkpoints.set_aside_after(self.saved_step) if checkpoints else []

    @property
    def decoder(self) -> Decoder:
        """The next update uses up its arrays."""
        return self._learner.decoder

    @property
    def total_updates(self) -> int:
        return self.settings.steps * self._updates_per_step

    @property
    def stall(self) -> str | None:
        """Why nothing can be learnt, if that is so."""
        return self.progress.tally.stall() if self.progress.tally else None

    def steps(self) -> Generator[StepLog, None, None]:
        """The steps that are left. Each is yielded ahead of its checkpoint, so a kill cannot skip the caller's part.

        However the loop ends, the last whole step is saved. A signal or a KeyboardInterrupt drops a rollout that is
        under way, and lets an update finish. A caller that meets a fault which all hosts share throws it in.
        """
        require(
            self._is_whole(),
            "Training broke off amid a step's updates. Make a new Trainer to go on from a checkpoint.",
        )
        writer = self._open_folder()
        with preemption.deferred(rescue=partial(self._rescue, writer)):
            try:
                yield from self._loop(writer)
            except BaseException as stop:
                # Saving needs the other hosts, which may not be leaving, and threads, which an exit has ended.
                shared = hosts.count() == 1 or isinstance(stop, InputError | Preempted)
                if shared and not sys.is_finalizing() and not isinstance(stop, Diverged):
                    self._save(writer)
                raise
            finally:
                if writer:
                    preemption.unbroken(writer.close)
            hosts.on_each(preemption.check)  # It may have come during the last save.

    def export(self, out: Path, *, dtype: ExportType | None, adapter: bool) -> None:
        export_weights(
            lambda: host_copy(self._learner.state.weights),
            self.progress,
            self._source,
            out,
            lora=self.settings.lora,
            scored_as=self._hardware.dtype,
            dtype=dtype,
            adapter=adapter,
        )

    def _open_folder(self) -> CheckpointWriter | None:
        if self._folder is None:
            return None
        return CheckpointWriter(
            LogWriter(self._folder, self.progress.step), Checkpoints(self._folder, self.settings.checkpoint)
        )

    def _loop(self, writer: CheckpointWriter | None) -> Iterator[StepLog]:
        while self.progress.step < self.settings.steps:
            if self.settings.stop_early and self.stall:
                raise Stalled(self.stall)
            step = self._step(writer)
            yield step
            if writer:
                writer.check()
            hosts.on_each(preemption.check)
            if step.number % self.settings.checkpoint.every == 0:
                self._save(writer)
        self._save(writer)

    def _step(self, writer: CheckpointWriter | None) -> StepLog:
        number, started = self.progress.step + 1, time.perf_counter()

        def finish(learn: Callable[[], StepResult]) -> StepLog:
            with self._changing:
                result = learn()
                seconds, tokens = time.perf_counter() - started, result.metrics["completion_tokens"]
                speed = {"step_seconds": seconds, "tokens_per_second": tokens / seconds}
                metrics = result.metrics | self._learner.meter.read() | speed
                self.progress = _advanced(self.progress, result, metrics)
                shown = result.samples if self.settings.log.shows_completions(number, self.settings.steps) else []
                step = StepLog(number=number, metrics=metrics, samples=result.samples, shown=shown)
                if writer:
                    writer.log(step)
                return step

        profiled = self._folder and number == self.settings.hardware.profile_step
        with jax.profiler.trace(f"{self._folder}/profile") if profiled else nullcontext():
            learn = self._algorithm.prepare(self._learner, number, self.progress.cursor)
            return preemption.unbroken(partial(finish, learn))

    def _save(self, writer: CheckpointWriter | None) -> None:
        def save(writer: CheckpointWriter) -> None:
            with self._changing:
                writer.save(self._learner.state, self.progress)
                self.saved_step = self.progress.step

        if writer and not writer.failed and self.progress.step > self.saved_step and self._is_whole():
            preemption.unbroken(partial(save, writer))

    def _rescue(self, writer: CheckpointWriter | None) -> None:
        """The main thread is stuck in a user's function, and the other hosts are waiting to hear of its result."""
        with suppress(Preempted):
            hosts.on_each(preemption.check)
        self._save(writer)
        if writer:
            writer.close()

    def _is_whole(self) -> bool:
        """After a second KeyboardInterrupt, an update or a save may still be going on."""
        return not self._changing.locked() and self._learner.updates == self.progress.step * self._updates_per_step


def _advanced(progress: TrainingProgress, result: StepResult, metrics: dict[str, float]) -> TrainingProgress:
    return replace(
        progress,
        step=progress.step + 1,
        cursor=progress.cursor + result.drawn,
        tokens=progress.tokens + int(metrics["completion_tokens"]),
        seconds=progress.seconds + metrics["step_seconds"],
        learning_rates=[*progress.learning_rates, metrics["learning_rate"]],
        tally=progress.tally.after(result.rollout) if progress.tally and result.rollout else None,
    )
