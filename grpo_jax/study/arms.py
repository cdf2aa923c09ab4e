"""One arm, from wherever its folder left off to its records."""

from collections.abc import Sequence
from pathlib import Path

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError
from grpo_jax.models.decoder import Decoder
from grpo_jax.runs.records import ArmResult, Effort, Record
from grpo_jax.runs.store import is_finished, read_records, write_records, write_result
from grpo_jax.runtime.storage import remove_folder
from grpo_jax.stress.counterfactual.pair import Pair
from grpo_jax.stress.counterfactual.pair_scoring import score_pairs
from grpo_jax.study.models import SAMPLED_TARGETS, count_updates, load_trained, load_untrained, train_arm
from grpo_jax.study.plan import Arm
from grpo_jax.study.scoring import describe_scoring, score
from grpo_jax.study.workspace import Workspace


def run_arm(arm: Arm, folder: Path, test: Sequence[Problem], pairs: Sequence[Pair], workspace: Workspace) -> None:
    decoder = _finish(arm, folder, test, workspace)
    if pairs:
        score_pairs(decoder, arm, folder, pairs, workspace)
    if arm.training and not workspace.settings.checkpoint.keep_finished:
        remove_folder(folder / "checkpoints")


def catch_up(arm: Arm, folder: Path, pairs: Sequence[Pair], workspace: Workspace) -> None:
    """Score an arm that finished earlier on pairs that it has not met."""
    decoder = load_trained(arm, folder, workspace) if arm.training else load_untrained(arm.model, workspace)
    if decoder is None:
        raise InputError(f"The checkpoint of {folder} was removed while the run went on. Run the command again.")
    score_pairs(decoder, arm, folder, pairs, workspace)


def has_stored_work(folder: Path) -> bool:
    return is_finished(folder) or any(
        any(folder.glob(files)) for files in ("checkpoints/*", "scores/*", SAMPLED_TARGETS)
    )


def _finish(arm: Arm, folder: Path, test: Sequence[Problem], workspace: Workspace) -> Decoder:
    """Writes the arm's result on the test split, and returns its final weights."""
    scoring = describe_scoring(test, workspace.responder(arm.model), workspace.settings)
    if arm.training is None:
        decoder = load_untrained(arm.model, workspace)
        predictions = _score(decoder, arm, test, workspace, step=0)
        write_result(folder, ArmResult(scoring=scoring, effort=None, predictions=predictions))
        return decoder
    training = arm.training

    def score_curve(decoder: Decoder, step: int) -> None:
        if training.has_curve:
            write_records(_scores_path(folder, step), _score(decoder, arm, test, workspace, step))

    decoder, progress, problems = train_arm(arm, training, folder, workspace, score_curve)
    predictions = _score(decoder, arm, test, workspace, training.steps)
    write_records(_scores_path(folder, training.steps), predictions)
    scored = [step for step in range(1, training.steps + 1) if _scores_path(folder, step).exists()]
    effort = Effort(
        problems=problems,
        steps=training.steps,
        updates=count_updates(training),
        tokens=progress.tokens,
        seconds=progress.seconds,
        peak_learning_rate=max(progress.learning_rates),
        learning_rates={step: progress.learning_rates[step - 1] for step in scored},
    )
    curve = [record for step in scored[:-1] for record in read_records(_scores_path(folder, step))]
    write_result(folder, ArmResult(scoring=scoring, effort=effort, predictions=predictions, curve=curve))
    return decoder


def _score(decoder: Decoder, arm: Arm, test: Sequence[Problem], workspace: Workspace, step: int) -> list[Record]:
    settings, responder = workspace.settings, workspace.responder(arm.model)
    with workspace.display.scoring(arm.label, len(test) * settings.evaluation.samples) as advance:
        records = score(decoder, test, responder, settings, step=step, seed=arm.noise, on_completion=advance)
    accuracy = sum(record.correct for record in records) / len(records)
    workspace.display.say(f"{arm.label}: {accuracy:.1%} on the test split" + (f" after {step} steps" if step else ""))
    return records


def _scores_path(folder: Path, step: int) -> Path:
    return folder / "scores" / f"step{step}.jsonl"
