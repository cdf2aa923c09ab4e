"""The training loop of one model. A study's arms and the public Trainer both run on it."""

import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import jax

from grpo_jax.errors import InputError, Preempted, require
from grpo_jax.grading.behaviour import RecordedCall
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.grading.verifier import Verifier
from grpo_jax.models.decoder import Decoder
from grpo_jax.runs import store
from grpo_jax.runs.arm_dir import METRICS, SAMPLED_TARGETS, ArmDir, find_checkpoint
from grpo_jax.runs.plan import Job
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime import hosts, preemption
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.sampling.rollouts import RngSeed, Rollout
from grpo_jax.sources.loader import ModelLoader
from grpo_jax.sources.remote import ServerConfig
from grpo_jax.training import sft
from grpo_jax.training.checkpoints import CheckpointConfig, Checkpoints, TrainingProgress
from grpo_jax.training.custom_algorithm import Functions, LossAndAdvantage, load_algorithm
from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.export import ExportType, export_weights, host_copy
from grpo_jax.training.grpo import GRPO
from grpo_jax.training.identity import pop_recorded_calls
from grpo_jax.training.learner import Diverged
from grpo_jax.training.logs import LogWriter
from grpo_jax.training.rewarding import RewardedGroup, reward_groups, with_overlong_penalty
from grpo_jax.training.settings import TrainingSettings
from grpo_jax.training.starting import start_learner
from grpo_jax.training.step import Algorithm, StepLog, StepResult
from grpo_jax.training.tracking import tracking
from grpo_jax.training.update import TrainState


def open_models(
    settings: TrainingSettings, hardware: Hardware | None, run: RunDir | None, server: ServerConfig
) -> ModelLoader:
    """Returns a loader that reads models as the run's stored work read them, or as the run that it starts from did."""
    pinned, rounding = hosts.on_first(lambda: (run.stored_revisions(), run.stored_rounding())) if run else ({}, None)
    if rounding is None and settings.train.start_from:
        rounding = find_checkpoint(settings.train.start_from)[0].read_identity().identity["rounding"]
    return ModelLoader(
        hardware=hardware,
        replies_dir=run.replies_dir if run else None,
        server=server,
        pinned=pinned,
        longest=settings.longest,
        rounding=rounding or "unbiased",
        template_arguments=tuple(settings.prompt.chat_template_kwargs or ()),
    )


class ModelTrainer:
    """Trains one job's model with GRPO or SFT, from its last whole checkpoint. With no `run` it writes nothing."""

    def __init__(
        self,
        job: Job,
        settings: TrainingSettings,
        *,
        loader: ModelLoader,
        verifier: Verifier,
        rewards: WeightedRewards | None,
        functions: Functions,
        run: RunDir | None,
        display: ProgressDisplay,
    ) -> None:
        assert job.training
        self.job, self._task, self._run, self._folder = job, job.training, run, run.of(job) if run else None
        self.settings = settings = settings.overridden(self._task.overrides).for_algorithm(self._task.algorithm)
        self.model, self._verifier, self._rewards, self._display = loader.local(job.model), verifier, rewards, display
        self._updates_per_step = settings.algo.updates_per_step if self._task.algorithm == "grpo" else 1

        self._algorithm: Algorithm
        if self._task.algorithm == "sft":
            self._algorithm = supervised = self._sft(loader)
            self.problem_count = len(supervised.examples)
            longest = max(len(prompt) + len(completion) for prompt, completion in supervised.examples)
            base = self.model.load_weights() if settings.lora.rank else None
        else:
            algorithm = load_algorithm(settings.algo, functions)
            base = self.model.load_weights() if settings.lora.rank or algorithm.needs_reference else None
            self._algorithm = self._grpo(algorithm, reference=base if algorithm.needs_reference else None)
            self.problem_count, longest = len(self._task.problems), settings.longest

        checkpoints = Checkpoints(self._folder.path) if self._folder else None
        self._learner, self.progress = start_learner(
            self.model.files,
            checkpoints,
            hardware=self.model.hardware,
            hardware_config=settings.hardware,
            train=settings.train,
            lora=settings.lora,
            frozen=base if settings.lora.rank else None,
            longest=longest,
            vocabulary=self.model.tokenizer.size,
            total_updates=self.total_updates,
            seed=job.rng_seed,
            may_restart=self._has_only_first_checkpoint,
        )
        self.saved_step = self.progress.step
        damaged = checkpoints.set_aside_after(self.saved_step) if checkpoints else []
        display.warn(f"{job.label}: a damaged checkpoint is passed over, and was moved to {to}" for to in damaged)
        if self.saved_step:
            display.say(f"{job.label}: resuming from step {self.saved_step}")
        pop_recorded_calls(rewards, verifier.custom)  # Those so far are not this job's.

    @property
    def decoder(self) -> Decoder:
        """The model as it is now. The next update uses up its arrays."""
        return self._learner.decoder

    @property
    def total_updates(self) -> int:
        return self.job.steps * self._updates_per_step

    def steps(self) -> Generator[StepLog, None, None]:
        """Runs the steps that are left. Each is yielded before its checkpoint, so no kill skips the caller's part.

        However the loop ends, the last whole step is saved. A signal or a KeyboardInterrupt drops a step that has not
        changed the weights, and lets any other finish. A caller that meets a fault which all hosts share throws it in.
        """
        require(
            self._is_whole, "Training broke off amid a step's updates. Make a new Trainer to go on from a checkpoint."
        )
        job, settings, warned = self.job, self.settings, False
        with (
            tracking(
                settings.wandb, group=settings.run_dir, name=job.label, folder=self._folder, settings=asdict(settings)
            ) as track,
            self._display.training(job.label, self.progress.step, job.steps) as show,
            self._saving_on_exit() as writer,
        ):
            while self.progress.step < job.steps:
                stall = self.progress.tally and self.progress.tally.stall()
                if stall and settings.stop_early:
                    raise InputError(self._stall_message(stall))
                if stall and not warned:
                    warned = True
                    self._display.warn([f"{job.label} trains on, but {stall}."])
                step = self._step(writer)
                show(step)
                track(step)
                yield step
                if writer:
                    writer.check()
                hosts.on_each(preemption.check)
                if step.number % settings.checkpoint.every == 0:
                    self._save(writer)
            self._save(writer)

    def export(self, out: Path, *, dtype: ExportType | None, adapter: bool) -> None:
        export_weights(
            lambda: host_copy(self._learner.state.weights),
            self.progress,
            self.model.files,
            out,
            lora=self.settings.lora,
            scored_as=self.model.hardware.dtype,
            dtype=dtype,
            adapter=adapter,
        )

    def _grpo(self, algorithm: LossAndAdvantage, reference: Decoder | None) -> GRPO:
        algo, sampling, verifier = self.settings.algo, self.settings.sampling, self._verifier
        rewards = self._task.reward or self._rewards
        functions = rewards.functions.values() if isinstance(rewards, WeightedRewards) else ()
        grader = verifier.custom
        grader = grader if grader and any(map(grader.function.is_same_as, functions)) else None
        generator = replace(self.model.generator(verifier), grades=grader is None)

        def reward(rollouts: list[list[Rollout]], step: int, rng_seeds: Sequence[RngSeed]) -> list[RewardedGroup]:
            start, buffer = verifier.prompt.reply_start, algo.overlong_buffer
            groups = reward_groups(
                rollouts, step, rng_seeds, rewards=rewards, reply_start=start, steps=self.job.steps, grader=grader
            )
            return with_overlong_penalty(groups, sampling.max_new_tokens, buffer) if buffer else groups

        return GRPO(
            sample=partial(generator.generate, params=sampling, samples=algo.group_size),
            reward=reward,
            advantage=algorithm.advantage,
            loss=algorithm.loss,
            reference=reference,
            config=algo,
            sampling=sampling,
            problems=self._task.problems,
            prompts_per_step=self.settings.train.prompts_per_step,
            seed=self.job.rng_seed,
            all_graded=verifier.custom is not None,
        )

    def _sft(self, loader: ModelLoader) -> sft.SFT:
        problems, config, generator = self._task.problems, self.settings.sft, self.model.generator(self._verifier)
        sampled = config.targets == "sampled"
        targets = self._sampled_targets(loader) if sampled else sft.written_targets(problems, config, generator)
        examples = sft.encode_examples(problems, targets, generator)
        return sft.SFT(examples=examples, prompts_per_step=self.settings.train.prompts_per_step, seed=self.job.rng_seed)

    def _sampled_targets(self, loader: ModelLoader) -> dict[str, str]:
        path = self._folder.path / SAMPLED_TARGETS if self._folder else None
        if path and path.exists():
            return store.read_value(dict, path)["targets"]
        job, problems, config = self.job, self._task.problems, self.settings.sft
        teacher = loader.open(config.teacher or job.model)
        self._display.say(f"{job.label}: sampling targets from {teacher.name}")
        targets = sft.sampled_targets(
            problems, teacher, self._verifier, self.settings.sampling, config.samples, job.rng_seed
        )
        require(
            targets, f"{teacher.name} answered none of {job.label}'s problems. Raise sft.samples, or set sft.teacher."
        )
        self._display.say(f"{job.label}: {len(targets)} of {len(problems)} problems have a right sample")
        if path:
            hosts.on_first(lambda: store.write_value(path, {"targets": targets}))
        return targets

    def _step(self, writer: "CheckpointWriter | None") -> StepLog:
        number, started, updates = self.progress.step + 1, time.perf_counter(), self._learner.updates
        profiled = self._folder and number == self.settings.hardware.profile_step
        with (
            jax.profiler.trace(f"{self._folder}/profile") if profiled else nullcontext(),
            preemption.uninterrupted(once=lambda: self._learner.updates > updates),
        ):
            result = self._algorithm.step(self._learner, number, self.progress.cursor)
            seconds, tokens = time.perf_counter() - started, result.metrics["completion_tokens"]
            speed = {"step_seconds": seconds, "tokens_per_second": tokens / seconds}
            metrics = result.metrics | self._learner.meter.read() | speed
            shown = result.samples if self.settings.log.shows_completions(number, self.job.steps) else []
            step = StepLog(number=number, metrics=metrics, samples=result.samples, shown=shown)
            if writer:
                writer.log(step)
            self.progress = _advanced(self.progress, result, metrics)
        return step

    @contextmanager
    def _saving_on_exit(self) -> Iterator["CheckpointWriter | None"]:
        writer = None
        if self._run and self._folder:
            intervals = self._run.read_manifest().kept_every
            milestones = [step for step in self._folder.saved_steps if any(step % every == 0 for every in intervals)]
            writer = CheckpointWriter(self._folder, self.progress.step, self.settings.checkpoint, milestones)
        with preemption.deferred(rescue=partial(self._rescue, writer)):
            try:
                yield writer
            except Diverged as fault:
                if writer:
                    writer.close()  # A checkpoint that is still being written decides the advice.
                raise InputError(self._divergence_message(fault)) from None
            except BaseException as stop:
                # Saving needs the other hosts, which may not be leaving, and threads, which an exit has ended.
                if (hosts.count() == 1 or isinstance(stop, InputError | Preempted)) and not sys.is_finalizing():
                    self._save(writer)
                raise
            finally:
                if writer:
                    with preemption.uninterrupted():
                        writer.close()
            if writer:
                writer.drop_spare()
            hosts.on_each(preemption.check)  # It may have come during the last save.

    def _save(self, writer: "CheckpointWriter | None") -> None:
        if writer and not writer.failed and self.progress.step > self.saved_step and self._is_whole:
            with preemption.uninterrupted():
                calls = pop_recorded_calls(self._rewards, self._verifier.custom)
                writer.save(self._learner.state, self.progress, calls)
                self.saved_step = self.progress.step

    def _rescue(self, writer: "CheckpointWriter | None") -> None:
        """Saves while the main thread is stuck in a user's function, of whose result the other hosts wait to hear."""
        with suppress(Preempted):
            hosts.on_each(preemption.check)
        self._save(writer)
        if writer:
            writer.close()

    @property
    def _is_whole(self) -> bool:
        """Whether the weights are those of the last logged step. A second KeyboardInterrupt can leave them between."""
        return self._learner.updates == self.progress.step * self._updates_per_step

    @property
    def _has_only_first_checkpoint(self) -> bool:
        """Whether beginning again would cost no more than going back by one checkpoint does."""
        steps = self._folder.saved_steps if self._folder and not self._folder.is_finished else []
        return len(steps) == 1 and steps[0] <= self.settings.checkpoint.every

    def _stall_message(self, stall: str) -> str:
        saved, where = (", which is saved", "; for that, choose another run_dir") if self._run else ("", "")
        return (
            f"{self.job.label} stopped at step {self.progress.step}{saved}: {stall}{where}. "
            "To go on regardless, set stop_early=false."
        )

    def _divergence_message(self, fault: Diverged) -> str:
        settings, is_sft = self.settings, self._task.algorithm == "sft"
        hint = f"Lower {'sft' if is_sft and settings.sft.learning_rate else 'train'}.learning_rate"
        if settings.train.weight_decay:
            hint += " or train.weight_decay"
        if not is_sft and not settings.algo.advantage.endswith("standardised"):
            hint += ", or the size of the rewards"
        if self._run and any((folder.path / METRICS).exists() for folder in self._run.arms_with_work()):
            hint += f", and choose another run_dir: {self._run} holds work that was done with the present settings"
        step = self.progress.step + 1
        return f"{self.job.label} diverged in step {step}: {fault}. Those weights were not saved. {hint}."


class CheckpointWriter:
    """Writes an arm's logs and checkpoints. Once a write has `failed`, the logs may lack a step, so none is saved."""

    def __init__(self, folder: ArmDir, resumed_step: int, config: CheckpointConfig, milestones: Sequence[int]) -> None:
        self._folder, self._logs = folder, LogWriter(folder.path, resumed_step)
        self._checkpoints, self.failed = Checkpoints(folder.path, config, milestones), False

    def log(self, step: StepLog) -> None:
        with self._writing():
            self._logs.write(step)

    def save(self, state: TrainState, progress: TrainingProgress, calls: dict[str, RecordedCall]) -> None:
        with self._writing():
            self._logs.publish()
            hosts.on_first(partial(self._folder.write_calls, calls))
            self._checkpoints.save(state, progress)

    def check(self) -> None:
        """Raises the fault of a save that has failed in the background."""
        with self._writing():
            hosts.on_each(self._checkpoints.check)

    def close(self) -> None:
        with closing(self._logs):
            self._checkpoints.close()

    def drop_spare(self) -> None:
        hosts.on_first(self._checkpoints.drop_spare)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            self.failed = True
            raise


def _advanced(progress: TrainingProgress, result: StepResult, metrics: dict[str, float]) -> TrainingProgress:
    return replace(
        progress,
        step=progress.step + 1,
        cursor=progress.cursor + result.drawn,
        tokens=progress.tokens + int(metrics["completion_tokens"]),
        seconds=progress.seconds + metrics["step_seconds"],
        learning_rates=[*progress.learning_rates, metrics["learning_rate"]],
        tally=progress.tally.after(result.rewards) if progress.tally and result.rewards else None,
    )
