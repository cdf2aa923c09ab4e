"""An arm's weights: loaded as they are, or trained on from wherever its folder left off."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import abstract_trainable, assemble
from grpo_jax.models.weights import load_decoder
from grpo_jax.runs.identity import read_identity
from grpo_jax.runtime.storage import fingerprint, write_json
from grpo_jax.study.plan import Arm, Training
from grpo_jax.study.workspace import Workspace
from grpo_jax.training import sft
from grpo_jax.training.checkpoints import Checkpoints, Progress
from grpo_jax.training.grpo import GRPO
from grpo_jax.training.loop import train
from grpo_jax.training.starting import start_learner
from grpo_jax.training.step import Algorithm
from grpo_jax.training.tracking import tracking

SAMPLED_TARGETS = "sampled_targets.json"


def train_arm(
    arm: Arm, training: Training, folder: Path, workspace: Workspace, score_curve: Callable[[Decoder, int], None]
) -> tuple[Decoder, Progress, int]:
    """The trained weights, what they took, and how many problems there were to learn from."""
    settings, source = workspace.settings, workspace.source(arm.model)
    frozen = load_untrained(arm.model, workspace) if settings.lora.rank else None
    if training.algorithm == "grpo":
        algorithm, problems = _grpo(arm, training, frozen, workspace)
    else:
        algorithm, problems = _sft(arm, training, folder, workspace)
    checkpoints = Checkpoints(folder, settings.checkpoint)
    learner, progress = start_learner(
        source,
        checkpoints,
        hardware=workspace.hardware,
        hardware_config=settings.hardware,
        train=training.train,
        lora=settings.lora,
        frozen=frozen,
        longest=settings.longest,
        vocabulary=workspace.responder(arm.model).tokenizer.size,
        total_updates=count_updates(training),
        seed=arm.noise,
    )
    if progress.step:
        workspace.display.say(f"{arm.label}: resuming from step {progress.step}")
    points = settings.evaluation.curve_points
    curve_steps = {-(-training.steps * point // points) for point in range(1, points)} - {training.steps}

    if progress.step in curve_steps:
        score_curve(learner.decoder, progress.step)  # SIGTERM may have cut it short.
    run_id = fingerprint([str(folder.absolute()), read_identity(folder)["key"]]) if settings.wandb.project else ""
    with (
        tracking(
            settings.wandb, group=settings.run_dir, name=arm.label, run_id=run_id, settings=asdict(settings)
        ) as log,
        workspace.display.training(arm.label, progress.step, training.steps) as show,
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


def _grpo(arm: Arm, training: Training, frozen: Decoder | None, workspace: Workspace) -> tuple[Algorithm, int]:
    algorithm = GRPO(
        config=training.algo,
        decoding=workspace.settings.sampling,
        responder=workspace.responder(arm.model),
        rewards=workspace.reward_function,
        steps=training.steps,
        reference=(frozen or load_untrained(arm.model, workspace)) if training.algo.kl_coef else None,
        problems=training.problems,
        prompts_per_step=training.train.prompts_per_step,
        seed=arm.noise,
    )
    return algorithm, len(training.problems)


def _sft(arm: Arm, training: Training, folder: Path, workspace: Workspace) -> tuple[Algorithm, int]:
    config, responder = workspace.settings.sft, workspace.responder(arm.model)
    if config.targets == "sampled":
        targets = _sampled_targets(arm, training.problems, folder / SAMPLED_TARGETS, workspace)
    else:
        targets = sft.written_targets(training.problems, config, responder)
    examples = sft.encode_examples(training.problems, targets, responder)
    return sft.SFT(examples=examples, prompts_per_step=training.train.prompts_per_step, seed=arm.noise), len(examples)


def _sampled_targets(arm: Arm, problems: Sequence[Problem], path: Path, workspace: Workspace) -> dict[str, str]:
    if not path.exists():
        settings = workspace.settings
        model = settings.sft.teacher or arm.model
        workspace.display.say(f"{arm.label}: sampling targets from {model}")
        teacher, decoder = workspace.responder(model), load_untrained(model, workspace)
        targets = sft.sampled_targets(problems, teacher, decoder, settings.sampling, settings.sft.samples, arm.noise)
        require(targets, f"{model} answered none of {arm.label}'s problems. Raise sft.samples, or set sft.teacher.")
        workspace.display.say(f"{arm.label}: {len(targets)} of {len(problems)} problems have a right sample")
        write_json(path, {"format_version": 1, "targets": targets})
    return json.loads(path.read_bytes())["targets"]


def load_untrained(model: str, workspace: Workspace) -> Decoder:
    return load_decoder(workspace.source(model), workspace.hardware.mesh, workspace.hardware.dtype)


def count_updates(training: Training) -> int:
    return training.steps * (training.algo.updates_per_step if training.algorithm == "grpo" else 1)


def load_trained(arm: Arm, folder: Path, workspace: Workspace) -> Decoder | None:
    """The weights of the arm's last checkpoint, or None if it has none."""
    checkpoints = Checkpoints(folder)
    if checkpoints.progress() is None:
        return None
    lora = workspace.settings.lora
    abstract = abstract_trainable(workspace.source(arm.model).architecture, lora)
    frozen = load_untrained(arm.model, workspace) if lora.rank else None
    return assemble(checkpoints.weights(abstract, workspace.hardware.mesh), frozen)
