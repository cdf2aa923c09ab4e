"""Whether a run folder can take these arms, and what each has left to do there. Nothing here writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runs import identity
from grpo_jax.runs.checkpoint_files import find_start, last_saved_step
from grpo_jax.runs.problem_sets import ProblemSet
from grpo_jax.runs.records import CROSSFIT, EXTERNAL
from grpo_jax.runs.store import arm_folder, is_finished, read_effort, read_result, read_run
from grpo_jax.runtime.storage import locate
from grpo_jax.study.identity import describe_arm
from grpo_jax.study.models import SAMPLED_TARGETS
from grpo_jax.study.plan import Arm
from grpo_jax.study.scoring import Evaluator
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import Task

# Each arm's identity, by its label.
Identities = dict[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Job:
    """`unfinished` is about training and the test split. `sets` are those that the arm has yet to be scored on."""

    arm: Arm
    folder: Path
    unfinished: bool
    sets: Sequence[ProblemSet]


def identify_arms(
    arms: Sequence[Arm], test: Sequence[Problem], evaluator: Evaluator, settings: Settings, task: Task
) -> Identities:
    scorings = {}
    for model in dict.fromkeys(arm.model for arm in arms):
        scorings[model] = evaluator.describe(model, test)
        require(
            scorings[model] == scorings[arms[0].model],
            f"{model} and {arms[0].model} have different chat templates, so their scores cannot be compared.",
        )
    identities = {
        arm.label: describe_arm(arm, evaluator.loader.source(arm.model), scorings[arm.model], settings, task)
        | describe_tokenizer(evaluator.loader.generator(arm.model).tokenizer)
        for arm in arms
    }
    if settings.reward.accept_edits:
        begun = sorted(locate(settings.run_dir).glob(f"arms/*/*/{identity.FILE}"))
        sources = reward_sources([path.parent for path in begun])
        return {label: with_reward_sources(described, sources) for label, described in identities.items()}
    return identities


def reward_sources(folders: Sequence[Path]) -> dict[str, str]:
    """By name, the fingerprints of the rewards with which the work in these folders began."""
    stored = [identity.read_identity(folder)["identity"] for folder in folders if has_stored_work(folder)]
    return {name: reward["source"] for each in stored for name, reward in (each.get("rewards") or {}).items()}


def with_reward_sources(described: dict[str, Any], sources: Mapping[str, str]) -> dict[str, Any]:
    """An edit is accepted but never adopted, so every later launch has to say so, and the report shows it."""
    if not described.get("rewards"):
        return described
    rewards = {name: one | {"source": sources.get(name, one["source"])} for name, one in described["rewards"].items()}
    return described | {"rewards": rewards}


def describe_tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    """What decides which tokens are sampled, and where a reply ends. SFT teaches the first stop id."""
    return {"stop ids": [*tokenizer.stop_ids[:1], *sorted(tokenizer.stop_ids[1:])], "vocabulary": tokenizer.size}


def require_own_folder(run_dir: Path, arms: Sequence[Arm], identities: Identities) -> None:
    """It reads only what other launches replace whole, so it needs no lock."""
    begun = (run_dir / "run.json").exists()  # Asked first: another launch writes it after the identities.
    existing = [path.parent for path in sorted(run_dir.glob(f"arms/*/*/{identity.FILE}"))]
    require(existing or not begun, f"{run_dir} holds imported predictions. Choose another run_dir.")
    by_seed = {arm_folder(run_dir, arm.entry.name, arm.seed): identities[arm.label] for arm in arms}
    by_arm = {folder.parent: described for folder, described in by_seed.items()}
    if any(arm.entry.role == CROSSFIT for arm in arms):  # There another seed has other problems.
        by_arm = {
            arm: {k: v for k, v in known.items() if not k.startswith("training ")} for arm, known in by_arm.items()
        }
    shared = {key: identities[arms[0].label][key] for key in ("test problems", "prompt", "evaluation")}
    # An arm that failed before it stored anything does not bind its folder: the user may mend a setting and go on.
    for folder in filter(has_stored_work, existing):
        identity.require_same(folder, by_seed.get(folder) or by_arm.get(folder.parent, shared))
    for folder, described in by_seed.items():
        require_fitting_start(folder, described)


def require_fitting_start(folder: Path | None, described: Mapping[str, Any]) -> None:
    """That an arm which has yet to load the checkpoint of train.start_from will be able to."""
    name = described.get("train", {}).get("start_from")
    if not name or (folder and (is_finished(folder) or last_saved_step(folder))):
        return
    theirs = identity.read_identity(find_start(name)[0])["identity"]

    def traits(of: Mapping[str, Any]) -> dict[str, Any]:
        dtype = (of.get("evaluation") or of["hardware"])["dtype"]
        return {"the base model's weights": of["model"]["weights"], "lora": of["lora"], "hardware.dtype": dtype}

    for (trait, old), new in zip(traits(theirs).items(), traits(described).values(), strict=True):
        require(old == new, f"train.start_from={name} does not fit: it has {old} for {trait}, and this run {new}.")


def find_job(run_dir: Path, arm: Arm, sets: Sequence[ProblemSet], notes: list[str]) -> Job:
    """The caller holds the arm's lock."""
    folder = arm_folder(run_dir, arm.entry.name, arm.seed)
    unfinished = _is_unfinished(arm, folder)
    if arm.training and arm.training.train.start_from:
        notes.append(
            f"The trained arms start from {arm.training.train.start_from}. The base model does not, so a gain over "
            "it includes that earlier training."
        )
    if unfinished and arm.training and is_retraining(folder):
        notes.append(
            f"{arm.label} has no checkpoint of its last step, so more steps mean training it again from step "
            f"{last_saved_step(folder) + 1}. Its old records stay until there are new ones."
        )
    left = [each for each in sets if each.takes(arm.entry) and (unfinished or _can_catch_up(arm, folder, each, notes))]
    return Job(arm=arm, folder=folder, unfinished=unfinished, sets=left)


def has_stored_work(folder: Path) -> bool:
    written = any(any(folder.glob(files)) for files in ("scores/*", SAMPLED_TARGETS))
    return written or is_finished(folder) or last_saved_step(folder) > 0


def folders_with_work(run_dir: Path | None) -> list[Path]:
    """Those of a study's arms, or a Trainer's own, whose stored work binds the run to its identity."""
    files = [*run_dir.glob(identity.FILE), *sorted(run_dir.glob(f"arms/*/*/{identity.FILE}"))] if run_dir else []
    return [file.parent for file in files if has_stored_work(file.parent)]


def is_retraining(folder: Path) -> bool:
    """Of an arm that is to have more steps: whether its result is of weights that it no longer has.

    That result could not be had again, so it stays until the study has a new one.
    """
    effort = read_effort(folder) if is_finished(folder) else None
    return effort is not None and effort.steps != last_saved_step(folder)


def require_no_training_run(run_dir: Path) -> None:
    require(
        not (run_dir / "run.json").exists() or all(arm.algorithm in (None, EXTERNAL) for arm in read_run(run_dir).arms),
        f"{run_dir} holds a training run. Choose another run_dir.",
    )


def _is_unfinished(arm: Arm, folder: Path) -> bool:
    if arm.training is None or not folder.exists():
        return not is_finished(folder)
    effort = read_result(folder).effort if is_finished(folder) else None
    done = max(effort.steps if effort else 0, last_saved_step(folder))
    require(
        done <= arm.training.steps,
        f"{folder} has already trained for {done} steps, not {arm.training.steps}. Choose another run_dir.",
    )
    return effort is None or effort.steps < arm.training.steps


def _can_catch_up(arm: Arm, folder: Path, problem_set: ProblemSet, notes: list[str]) -> bool:
    """Whether a finished arm lacks a result on this set, and still has the weights to get one."""
    if problem_set.has_result(folder):
        return False
    if arm.training is None or last_saved_step(folder) == arm.training.steps:
        return True
    require(
        not problem_set.has_any_result(folder),
        f"{folder} was scored on other {problem_set.unit}, and has no checkpoint to score on these "
        f"(checkpoint.keep_finished was false). Go back to those {problem_set.title}, or choose another run_dir.",
    )
    notes.append(f"{arm.label} is not scored on the {problem_set.title}: it finished earlier and kept no checkpoint.")
    return False
