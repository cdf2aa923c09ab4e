"""Whether a run folder can take these arms, and what each has left to do there. Nothing here writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs import identity
from grpo_jax.runs.records import EXTERNAL
from grpo_jax.runs.store import arm_folder, is_finished, read_result, read_run
from grpo_jax.stress.counterfactual.pair import Pair
from grpo_jax.stress.counterfactual.pair_scoring import has_pair_result, twins
from grpo_jax.study import checks
from grpo_jax.study.arms import has_stored_work
from grpo_jax.study.plan import Arm
from grpo_jax.study.scoring import describe_scoring
from grpo_jax.study.workspace import Workspace
from grpo_jax.training.checkpoints import Checkpoints


@dataclass(frozen=True, kw_only=True)
class Job:
    """`pairs` are those that the arm has yet to be scored on."""

    arm: Arm
    folder: Path
    identity: dict[str, Any]
    unfinished: bool
    pairs: Sequence[Pair]


def check_arms(
    run_dir: Path, arms: Sequence[Arm], test: Sequence[Problem], pairs: Sequence[Pair], workspace: Workspace
) -> dict[str, dict[str, Any]]:
    """Each arm's identity, by its label. It reads only what other launches replace whole, so it needs no lock."""
    identities = _identities(arms, test, pairs, workspace)
    _require_own_folder(run_dir, [arm_folder(run_dir, arm.entry.name, arm.seed) for arm in arms], identities)
    return {arm.label: described for arm, described in zip(arms, identities, strict=True)}


def find_job(run_dir: Path, arm: Arm, described: dict[str, Any], pairs: Sequence[Pair], notes: list[str]) -> Job:
    """The caller holds the arm's lock."""
    folder = arm_folder(run_dir, arm.entry.name, arm.seed)
    unfinished = _is_unfinished(arm, folder)
    to_score = bool(pairs) and arm.takes_pairs and (unfinished or _can_catch_up(arm, folder, pairs, notes))
    return Job(arm=arm, folder=folder, identity=described, unfinished=unfinished, pairs=pairs if to_score else ())


def require_no_training_run(run_dir: Path) -> None:
    require(
        not (run_dir / "run.json").exists() or all(arm.algorithm in (None, EXTERNAL) for arm in read_run(run_dir).arms),
        f"{run_dir} holds a training run. Choose another run_dir.",
    )


def _identities(
    arms: Sequence[Arm], test: Sequence[Problem], pairs: Sequence[Pair], workspace: Workspace
) -> list[dict]:
    settings, scorings = workspace.settings, {}
    for model in dict.fromkeys(arm.model for arm in arms):
        responder, context = workspace.responder(model), workspace.source(model).architecture.context
        checks.check_scorable([*test, *twins(pairs)], responder, settings.sampling.max_new_tokens, context)
        scorings[model] = describe_scoring(test, responder, settings)
        require(
            scorings[model] == scorings[arms[0].model],
            f"{model} and {arms[0].model} have different chat templates, so their scores cannot be compared.",
        )
    return [identity.describe_arm(arm, workspace.source(arm.model), scorings[arm.model], settings) for arm in arms]


def _require_own_folder(run_dir: Path, folders: list[Path], identities: list[dict]) -> None:
    begun = (run_dir / "run.json").exists()  # Asked first: another launch writes it after the identities.
    existing = [path.parent for path in sorted(run_dir.glob(f"arms/*/*/{identity.FILE}"))]
    require(existing or not begun, f"{run_dir} holds imported predictions. Choose another run_dir.")
    by_arm = {folder.parent: described for folder, described in zip(folders, identities, strict=True)}
    shared = {key: identities[0][key] for key in ("test problems", "prompt", "evaluation")}
    # An arm that failed before it stored anything does not bind its folder: the user may mend a setting and go on.
    for folder in filter(has_stored_work, existing):
        wanted = identities[folders.index(folder)] if folder in folders else by_arm.get(folder.parent, shared)
        identity.require_same(folder, wanted)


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


def _can_catch_up(arm: Arm, folder: Path, pairs: Sequence[Pair], notes: list[str]) -> bool:
    """Whether a finished arm lacks a result on these pairs, and still has the weights to get one."""
    if has_pair_result(folder, pairs):
        return False
    if arm.training is None or _saved_step(folder) == arm.training.steps:
        return True
    require(
        not has_pair_result(folder),
        f"{folder} was scored on other pairs, and has no checkpoint to score on these (checkpoint.keep_finished was "
        "false). Go back to those pairs, or choose another run_dir.",
    )
    notes.append(f"{arm.label} is not scored on the counterfactual pairs: it finished earlier and kept no checkpoint.")
    return False


def _saved_step(folder: Path) -> int:
    progress = Checkpoints(folder).progress() if (folder / "checkpoints").exists() else None
    return progress.step if progress else 0
