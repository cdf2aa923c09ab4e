"""Whether a run folder can take these arms, and what each has left to do there. Nothing here writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs import identity
from grpo_jax.runs.problem_sets import ProblemSet
from grpo_jax.runs.records import CROSSFIT, EXTERNAL
from grpo_jax.runs.store import arm_folder, is_finished, read_result, read_run
from grpo_jax.study.identity import describe_arm
from grpo_jax.study.models import SAMPLED_TARGETS
from grpo_jax.study.plan import Arm
from grpo_jax.study.scoring import Examiner
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import Task
from grpo_jax.training.checkpoints import saved_progress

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
    arms: Sequence[Arm], test: Sequence[Problem], examiner: Examiner, settings: Settings, task: Task
) -> Identities:
    scorings = {}
    for model in dict.fromkeys(arm.model for arm in arms):
        scorings[model] = examiner.describe(model, test)
        require(
            scorings[model] == scorings[arms[0].model],
            f"{model} and {arms[0].model} have different chat templates, so their scores cannot be compared.",
        )
    return {
        arm.label: describe_arm(arm, examiner.loader.source(arm.model), scorings[arm.model], settings, task)
        for arm in arms
    }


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


def find_job(run_dir: Path, arm: Arm, sets: Sequence[ProblemSet], notes: list[str]) -> Job:
    """The caller holds the arm's lock."""
    folder = arm_folder(run_dir, arm.entry.name, arm.seed)
    unfinished = _is_unfinished(arm, folder)
    left = [each for each in sets if each.takes(arm.entry) and (unfinished or _can_catch_up(arm, folder, each, notes))]
    return Job(arm=arm, folder=folder, unfinished=unfinished, sets=left)


def has_stored_work(folder: Path) -> bool:
    return is_finished(folder) or any(
        any(folder.glob(files)) for files in ("checkpoints/*", "scores/*", SAMPLED_TARGETS)
    )


def require_no_training_run(run_dir: Path) -> None:
    require(
        not (run_dir / "run.json").exists() or all(arm.algorithm in (None, EXTERNAL) for arm in read_run(run_dir).arms),
        f"{run_dir} holds a training run. Choose another run_dir.",
    )


def _is_unfinished(arm: Arm, folder: Path) -> bool:
    if arm.training is None or not folder.exists():
        return not is_finished(folder)
    effort = read_result(folder).effort if is_finished(folder) else None
    done = max(effort.steps if effort else 0, _saved_step(folder))
    require(
        done <= arm.training.steps,
        f"{folder} has already trained for {done} steps, not {arm.training.steps}. Choose another run_dir.",
    )
    return effort is None or effort.steps < arm.training.steps


def _can_catch_up(arm: Arm, folder: Path, problem_set: ProblemSet, notes: list[str]) -> bool:
    """Whether a finished arm lacks a result on this set, and still has the weights to get one."""
    if problem_set.has_result(folder):
        return False
    if arm.training is None or _saved_step(folder) == arm.training.steps:
        return True
    require(
        not problem_set.has_any_result(folder),
        f"{folder} was scored on other {problem_set.unit}, and has no checkpoint to score on these "
        f"(checkpoint.keep_finished was false). Go back to those {problem_set.title}, or choose another run_dir.",
    )
    notes.append(f"{arm.label} is not scored on the {problem_set.title}: it finished earlier and kept no checkpoint.")
    return False


def _saved_step(folder: Path) -> int:
    progress = saved_progress(folder)
    return progress.step if progress else 0
