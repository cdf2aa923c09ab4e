"""An arm's weights: loaded as they are, or trained on from wherever its folder left off."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from grpo_jax.errors import require
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import LoraConfig, abstract_trainable, assemble
from grpo_jax.runs.identity import read_identity
from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import fingerprint, write_json
from grpo_jax.sampling.tokens import Decoding
from grpo_jax.study.display import Display
from grpo_jax.study.loader import Loader
from grpo_jax.study.plan import Arm, Training
from grpo_jax.study.settings import Settings
from grpo_jax.training import sft
from grpo_jax.training.checkpoints import Checkpoints, Progress
from grpo_jax.training.grpo import GRPO
from grpo_jax.training.loop import train
from grpo_jax.training.starting import start_learner
from grpo_jax.training.step import Algorithm
from grpo_jax.training.tracking import tracking

SAMPLED_TARGETS = "sampled_targets.json"


def train_arm(
    arm: Arm,
    training: Training,
    folder: Path,
    score_curve: Callable[[Decoder, int], None],
    *,
    settings: Settings,
    loader: Loader,
    display: Display,
    reward: WeightedRewards | None,
) -> tuple[Decoder, Progress, int]:
    """The trained weights, what they took, and how many problems there were to learn from."""
    source = loader.source(arm.model)
    frozen = loader.weights(arm.model) if settings.lora.rank else None
    if training.algorithm == "grpo":
        algorithm, problems = _grpo(arm, training, frozen, settings.sampling, loader, reward)
    else:
        algorithm, problems = _sft(arm, training, folder, settings.sampling, loader, display)
    checkpoints = Checkpoints(folder, settings.checkpoint)
    learner, progress = start_learner(
        source,
        checkpoints,
        hardware=loader.hardware,
        hardware_config=settings.hardware,
        train=training.train,
        lora=settings.lora,
        frozen=frozen,
        longest=settings.longest,
        vocabulary=loader.responder(arm.model).tokenizer.size,
        total_updates=count_updates(training),
        seed=arm.noise,
    )
    if progress.step:
        display.say(f"{arm.label}: resuming from step {progress.step}")
    points = settings.evaluation.curve_points
    curve_steps = {-(-training.steps * point // points) for point in range(1, points)} - {training.steps}

    if progress.step in curve_steps:
        score_curve(learner.decoder, progress.step)  # SIGTERM may have cut it short.
    run_id = fingerprint([str(folder.absolute()), read_identity(folder)["key"]]) if settings.wandb.project else ""
    with (
        tracking(
            settings.wandb, group=settings.run_dir, name=arm.label, run_id=run_id, settings=asdict(settings)
        ) as log,
        display.training(arm.label, progress.step, training.steps) as show,
    ):

        def after_step(step: int, metrics: dict[str, Any]) -> None:
            show(step, metrics)
            log(step, metrics)
            if step in curve_steps:
                score_curve(learner.decoder, step)

        progress = train(
            algorithm,
            learner,
            progress,
            steps=training.steps,
            folder=folder,
            checkpoints=checkpoints,
            checkpoint_every=settings.checkpoint.every,
            profile_step=settings.hardware.profile_step,
            after_step=after_step,
        )
    return learner.decoder, progress, problems


def _grpo(
    arm: Arm,
    training: Training,
    frozen: Decoder | None,
    sampling: Decoding,
    loader: Loader,
    reward: WeightedRewards | None,
) -> tuple[Algorithm, int]:
    algorithm = GRPO(
        config=training.algo,
        decoding=sampling,
        responder=loader.responder(arm.model),
        rewards=reward,
        steps=training.steps,
        reference=(frozen or loader.weights(arm.model)) if training.algo.kl_coef else None,
        problems=training.problems,
        prompts_per_step=training.train.prompts_per_step,
        seed=arm.noise,
    )
    return algorithm, len(training.problems)


def _sft(
    arm: Arm, training: Training, folder: Path, sampling: Decoding, loader: Loader, display: Display
) -> tuple[Algorithm, int]:
    config, responder = training.sft, loader.responder(arm.model)
    if config.targets == "sampled":
        targets = _sampled_targets(arm, training, folder / SAMPLED_TARGETS, sampling, loader, display)
    else:
        targets = sft.written_targets(training.problems, config, responder)
    examples = sft.encode_examples(training.problems, targets, responder)
    return sft.SFT(examples=examples, prompts_per_step=training.train.prompts_per_step, seed=arm.noise), len(examples)


def _sampled_targets(
    arm: Arm, training: Training, path: Path, sampling: Decoding, loader: Loader, display: Display
) -> dict[str, str]:
    if not path.exists():
        problems = training.problems
        model = training.sft.teacher or arm.model
        display.say(f"{arm.label}: sampling targets from {model}")
        teacher, decoder = loader.responder(model), loader.weights(model)
        targets = sft.sampled_targets(problems, teacher, decoder, sampling, training.sft.samples, arm.noise)
        require(targets, f"{model} answered none of {arm.label}'s problems. Raise sft.samples, or set sft.teacher.")
        display.say(f"{arm.label}: {len(targets)} of {len(problems)} problems have a right sample")
        hosts.on_first(lambda: write_json(path, {"format_version": 1, "targets": targets}))
    return json.loads(path.read_bytes())["targets"]


def count_updates(training: Training) -> int:
    return training.steps * (training.algo.updates_per_step if training.algorithm == "grpo" else 1)


def load_trained(arm: Arm, folder: Path, lora: LoraConfig, loader: Loader) -> Decoder | None:
    """The weights of the arm's last checkpoint, or None if it has none."""
    checkpoints = Checkpoints(folder)
    if checkpoints.progress() is None:
        return None
    abstract = abstract_trainable(loader.source(arm.model).architecture, lora)
    frozen = loader.weights(arm.model) if lora.rank else None
    return assemble(checkpoints.weights(abstract, loader.hardware.mesh), frozen)
