"""One arm, from wherever its folder left off to its records."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from grpo_jax.errors import require
from grpo_jax.evaluation.records import ArmResult, Effort, Record
from grpo_jax.evaluation.store import is_finished, read_records, write_records, write_result
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.weights import load_decoder
from grpo_jax.storage import write_json
from grpo_jax.studies.plan import Arm, Training
from grpo_jax.studies.scoring import describe_scoring, score
from grpo_jax.studies.workspace import Workspace
from grpo_jax.tasks.problem import Problem
from grpo_jax.training import sft
from grpo_jax.training.checkpoints import Checkpoints, Progress
from grpo_jax.training.grpo import GRPO
from grpo_jax.training.learner import Learner
from grpo_jax.training.loop import train
from grpo_jax.training.step import Algorithm
from grpo_jax.training.update import TrainState, zero_moments

SAMPLED_TARGETS = "sampled_targets.json"


def run_arm(arm: Arm, folder: Path, test: Sequence[Problem], workspace: Workspace) -> None:
    scoring = describe_scoring(test, workspace.responder(arm.model), workspace.settings)
    if arm.training is None:
        predictions = _score(_load_for_compute(arm.model, workspace), arm, test, workspace, step=0)
        write_result(folder, ArmResult(scoring=scoring, effort=None, predictions=predictions))
        return
    training = arm.training
    decoder, progress, problems = _train(arm, training, folder, test, workspace)
    predictions = _score(decoder, arm, test, workspace, training.steps)
    write_records(_scores_path(folder, training.steps), predictions)
    scored = [step for step in range(1, training.steps + 1) if _scores_path(folder, step).exists()]
    effort = Effort(
        problems=problems,
        steps=training.steps,
        updates=_updates(training),
        tokens=progress.tokens,
        seconds=progress.seconds,
        peak_learning_rate=max(progress.learning_rates),
        learning_rates={step: progress.learning_rates[step - 1] for step in scored},
    )
    curve = [record for step in scored[:-1] for record in read_records(_scores_path(folder, step))]
    write_result(folder, ArmResult(scoring=scoring, effort=effort, predictions=predictions, curve=curve))
    if not workspace.settings.checkpoint.keep_finished:
        shutil.rmtree(folder / "checkpoints")


def has_stored_work(folder: Path) -> bool:
    return is_finished(folder) or any(
        any(folder.glob(files)) for files in ("checkpoints/*", "scores/*", SAMPLED_TARGETS)
    )


def _train(
    arm: Arm, training: Training, folder: Path, test: Sequence[Problem], workspace: Workspace
) -> tuple[Decoder, Progress, int]:
    """The trained weights, what they took, and how many problems there were to learn from."""
    settings, source, mesh = workspace.settings, workspace.source(arm.model), workspace.hardware.mesh
    algorithm, problems = (_grpo if training.algorithm == "grpo" else _sft)(arm, training, folder, workspace)
    checkpoints = Checkpoints(folder, settings.checkpoint.keep)
    if progress := checkpoints.progress():
        workspace.display.say(f"{arm.label}: resuming from step {progress.step}")
        state = checkpoints.state(source.architecture, mesh)
    else:
        progress = Progress(micro_batch_tokens=workspace.hardware.micro_batch_tokens)
        weights = load_decoder(source, mesh, "float32")
        state = TrainState(weights, zero_moments(weights, mesh))
    hardware = workspace.hardware
    if settings.hardware.micro_batch_tokens is None:
        hardware = replace(hardware, micro_batch_tokens=progress.micro_batch_tokens)
    vocabulary = workspace.responder(arm.model).tokenizer.size
    learner = Learner(state, training.train, hardware, vocabulary=vocabulary, total_updates=_updates(training))
    points = settings.evaluation.curve_points
    curve_steps = {-(-training.steps * point // points) for point in range(1, points)} - {training.steps}

    with workspace.display.training(arm.label, progress.step, training.steps) as show:

        def after_step(step: int, metrics: dict[str, Any]) -> None:
            show(step, metrics)
            if step in curve_steps:
                write_records(_scores_path(folder, step), _score(learner.state.weights, arm, test, workspace, step))

        progress = train(
            algorithm,
            learner,
            replace(progress, micro_batch_tokens=hardware.micro_batch_tokens),
            steps=training.steps,
            folder=folder,
            checkpoints=checkpoints,
            checkpoint_every=settings.checkpoint.every,
            after_step=after_step,
        )
    return learner.state.weights, progress, problems


def _grpo(arm: Arm, training: Training, folder: Path, workspace: Workspace) -> tuple[Algorithm, int]:
    algorithm = GRPO(
        config=training.algo,
        decoding=workspace.settings.sampling,
        responder=workspace.responder(arm.model),
        reward_function=workspace.reward_function,
        reference=_load_for_compute(arm.model, workspace) if training.algo.kl_coef else None,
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
        teacher, decoder = workspace.responder(model), _load_for_compute(model, workspace)
        targets = sft.sampled_targets(problems, teacher, decoder, settings.sampling, settings.sft.samples, arm.noise)
        require(targets, f"{model} answered none of {arm.label}'s problems. Raise sft.samples, or set sft.teacher.")
        workspace.display.say(f"{arm.label}: {len(targets)} of {len(problems)} problems have a right sample")
        write_json(path, {"format_version": 1, "targets": targets})
    return json.loads(path.read_bytes())["targets"]


def _score(decoder: Decoder, arm: Arm, test: Sequence[Problem], workspace: Workspace, step: int) -> list[Record]:
    settings, responder = workspace.settings, workspace.responder(arm.model)
    with workspace.display.scoring(arm.label, len(test) * settings.evaluation.samples) as advance:
        records = score(decoder, test, responder, settings, step=step, seed=arm.noise, on_completion=advance)
    accuracy = sum(record.correct for record in records) / len(records)
    workspace.display.say(f"{arm.label}: {accuracy:.1%} on the test split" + (f" after {step} steps" if step else ""))
    return records


def _load_for_compute(model: str, workspace: Workspace) -> Decoder:
    return load_decoder(workspace.source(model), workspace.hardware.mesh, workspace.hardware.dtype)


def _updates(training: Training) -> int:
    return training.steps * (training.algo.updates_per_step if training.algorithm == "grpo" else 1)


def _scores_path(folder: Path, step: int) -> Path:
    return folder / "scores" / f"step{step}.jsonl"
