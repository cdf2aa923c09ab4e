"""An arm's weights: trained on from wherever its folder left off, or loaded from its last checkpoint."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from grpo_jax.errors import require
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import LoraConfig, abstract_trainable, assemble
from grpo_jax.runs.records import OWN_ROLES
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import write_json
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.plan import Arm, Training
from grpo_jax.study.settings import Settings
from grpo_jax.training import sft
from grpo_jax.training.checkpoints import Checkpoints
from grpo_jax.training.settings import TrainingSettings
from grpo_jax.training.step import StepLog
from grpo_jax.training.tracking import tracking
from grpo_jax.training.trainer import ModelTrainer

SAMPLED_TARGETS = "sampled_targets.json"


def start_training(
    arm: Arm,
    training: Training,
    folder: Path | None,
    settings: Settings,
    loader: ModelLoader,
    display: ProgressDisplay,
    rewards: WeightedRewards | None,
) -> ModelTrainer:
    generator, targets = loader.generator(arm.model), None
    if training.algorithm == "sft" and training.sft.targets == "sampled":
        targets = _sampled_targets(arm, training, folder, settings.sampling, loader, display)
    elif training.algorithm == "sft":
        targets = sft.written_targets(training.problems, training.sft, generator)
    own = TrainingSettings(
        steps=training.steps,
        seed=arm.rng_seed,
        longest=settings.longest,
        stop_early=settings.stop_early and _ends_the_study(arm),
        train=training.train,
        algo=training.algo,
        lora=settings.lora,
        sampling=settings.sampling,
        checkpoint=settings.checkpoint,
        hardware=settings.hardware,
        log=settings.log,
    )
    used = training.reward or rewards
    trainer = ModelTrainer(
        loader.source(arm.model), generator, training.problems, own, rewards=used, targets=targets, folder=folder
    )
    display.warn(f"{arm.label}: a damaged checkpoint is passed over, and was moved to {to}" for to in trainer.damaged)
    if trainer.progress.step:
        display.say(f"{arm.label}: resuming from step {trainer.progress.step}")
    return trainer


@contextmanager
def watching(
    arm: Arm, trainer: ModelTrainer, folder: Path | None, settings: Settings, display: ProgressDisplay
) -> Iterator[Callable[[StepLog], None]]:
    """Yields what shows a step in the terminal and in W&B. An arm that can learn nothing is named."""
    warned = trainer.settings.stop_early
    with (
        tracking(
            settings.wandb, group=settings.run_dir, name=arm.label, folder=folder, settings=asdict(settings)
        ) as log,
        display.training(arm.label, trainer.progress.step, trainer.settings.steps) as print_step,
    ):

        def show(step: StepLog) -> None:
            nonlocal warned
            print_step(step)
            log(step)
            if not warned and trainer.stall:
                warned = True
                display.warn([f"{arm.label} trains on, but {trainer.stall}."])

        yield show


def load_trained(arm: Arm, folder: Path, lora: LoraConfig, loader: ModelLoader) -> Decoder | None:
    """The weights of the arm's last checkpoint, or None if it has none."""
    checkpoints = Checkpoints(folder)
    if checkpoints.progress() is None:
        return None
    abstract = abstract_trainable(loader.source(arm.model).weights_architecture, lora)
    frozen = loader.weights(arm.model) if lora.rank else None
    return assemble(checkpoints.weights(abstract, loader.hardware.mesh), frozen)


def _ends_the_study(arm: Arm) -> bool:
    """That a specialist or a control is stuck is a finding, and the other arms are worth their cost without it."""
    return arm.entry.role in OWN_ROLES


def _sampled_targets(
    arm: Arm,
    training: Training,
    folder: Path | None,
    sampling: SamplingParams,
    loader: ModelLoader,
    display: ProgressDisplay,
) -> dict[str, str]:
    if folder and (folder / SAMPLED_TARGETS).exists():
        return json.loads((folder / SAMPLED_TARGETS).read_bytes())["targets"]
    problems, model = training.problems, training.sft.teacher or arm.model
    display.say(f"{arm.label}: sampling targets from {model}")
    teacher, decoder = loader.generator(model), loader.weights(model)
    targets = sft.sampled_targets(problems, teacher, decoder, sampling, training.sft.samples, arm.rng_seed)
    require(targets, f"{model} answered none of {arm.label}'s problems. Raise sft.samples, or set sft.teacher.")
    display.say(f"{arm.label}: {len(targets)} of {len(problems)} problems have a right sample")
    if folder:
        hosts.on_first(lambda: write_json(folder / SAMPLED_TARGETS, {"format_version": 1, "targets": targets}))
    return targets
