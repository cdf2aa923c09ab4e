"""The one runner: check a study, train and score the arms that are not finished, and report."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.evaluation.records import Run
from grpo_jax.evaluation.store import arm_folder, is_finished, mark_unfinished, read_result, read_run, write_run
from grpo_jax.models.hardware import find_hardware
from grpo_jax.reporting.report import write_report
from grpo_jax.studies import checks, fit, identity
from grpo_jax.studies.arms import has_stored_work, run_arm
from grpo_jax.studies.display import Display
from grpo_jax.studies.plan import Arm, plan_base, plan_external, plan_training
from grpo_jax.studies.scoring import describe_scoring
from grpo_jax.studies.settings import EvaluateSettings, Settings
from grpo_jax.studies.workspace import Workspace
from grpo_jax.tasks.grading import Grader
from grpo_jax.tasks.problem import Problem
from grpo_jax.tasks.rewards import load_reward_function
from grpo_jax.tasks.splits import Splits, load_splits
from grpo_jax.training.checkpoints import Checkpoints


def run_study(settings: Settings, command: Sequence[str], console: Console) -> None:
    checks.check_training_settings(settings)
    model, hardware = str(settings.model.path), find_hardware(settings.hardware)
    reward = load_reward_function(settings.reward.function) if settings.reward.function else None
    with Grader() as grader:
        workspace = Workspace(
            settings=settings, hardware=hardware, grader=grader, display=Display(console), reward_function=reward
        )
        fit.check_fit(model, workspace, training=True)
        splits = load_splits(settings.data, grader)
        _run(settings.study.name, plan_base(settings) + _plan(model, splits, workspace), splits, workspace, command)


def run_evaluation(settings: EvaluateSettings, command: Sequence[str], console: Console) -> None:
    standard, oracle = settings.models.standard, settings.models.oracle
    require(standard or not oracle, "models.oracle needs models.standard, to be compared with.")
    arms = plan_base(settings) + plan_external("standard", standard) + plan_external("oracle", oracle)
    require(arms, "Name the model to score: model.path=<hub id or folder>.")
    hardware = find_hardware(settings.hardware)
    with Grader() as grader:
        workspace = Workspace(settings=settings, hardware=hardware, grader=grader, display=Display(console))
        for arm in arms:
            fit.check_fit(arm.model, workspace, training=False)
        # The train split serves the leakage check, which only an OPG has.
        with_train = bool(oracle) and (settings.data.name != "files" or bool(settings.data.train))
        _run("evaluate", arms, load_splits(settings.data, grader, with_train=with_train), workspace, command)


def _plan(model: str, splits: Splits, workspace: Workspace) -> list[Arm]:
    settings, responder = workspace.settings, workspace.responder(model)
    context, notes = workspace.source(model).architecture.context, splits.notes

    def usable(algorithm: str, split: str) -> list[Problem]:
        problems = checks.trainable(getattr(splits, split), split, responder, settings, context, notes)
        if algorithm == "sft" and settings.sft.targets == "solutions":
            return checks.with_solutions(problems, split, responder, context, notes)
        return problems

    if settings.sft.teacher:
        workspace.responder(settings.sft.teacher)  # A wrong name fails now, not after hours of other arms.
    by_algorithm: dict[str, Splits] = {
        algorithm: Splits(
            usable(algorithm, "train"), [] if settings.study.name == "single" else usable(algorithm, "test"), notes
        )
        for algorithm in settings.study.algorithms
    }
    return plan_training(settings, by_algorithm)


def _run(study: str, arms: list[Arm], splits: Splits, workspace: Workspace, command: Sequence[str]) -> None:
    settings, display = workspace.settings, workspace.display
    run_dir, notes = Path(settings.run_dir).expanduser(), tuple(dict.fromkeys(splits.notes))
    display.say(f"{arms[0].model} on {workspace.hardware}; {len(splits.test):,} test problems; writing to {run_dir}")
    for note in notes:
        display.say(note, "yellow")
    folders = [arm_folder(run_dir, arm.entry.name, arm.seed) for arm in arms]
    identities = _identities(arms, splits, workspace)
    _require_own_folder(run_dir, study, folders, identities)
    unfinished = [_is_unfinished(arm, folder) for arm, folder in zip(arms, folders, strict=True)]
    run = Run(
        study=study,
        model=arms[0].model,
        benchmark=settings.data.name,
        arms=tuple(dict.fromkeys(arm.entry for arm in arms)),
        command=tuple(command),
        config=asdict(settings),
        notes=notes,
    )
    to_train = [arm for arm, folder in zip(arms, folders, strict=True) if arm.training and not has_stored_work(folder)]
    fit.check_disk(run_dir, len(to_train), arms[0].model, workspace)
    for arm, folder, described, to_run in zip(arms, folders, identities, unfinished, strict=True):
        identity.write_identity(folder, arm, described)
        if to_run:
            # Now, or after an interruption a report would compare an arm that got more steps with one that did not.
            mark_unfinished(folder)
    write_run(run_dir, run, splits.train, splits.test)
    for arm, folder, to_run in zip(arms, folders, unfinished, strict=True):
        if to_run:
            run_arm(arm, folder, splits.test, workspace)
        else:
            display.say(f"{arm.label}: already finished")
    write_report(run_dir, settings.report, display.console)


def _identities(arms: list[Arm], splits: Splits, workspace: Workspace) -> list[dict]:
    settings, scorings = workspace.settings, {}
    for model in dict.fromkeys(arm.model for arm in arms):
        responder, context = workspace.responder(model), workspace.source(model).architecture.context
        checks.check_scorable(splits.test, responder, settings.sampling.max_new_tokens, context)
        scorings[model] = describe_scoring(splits.test, responder, settings)
        require(
            scorings[model] == scorings[arms[0].model],
            f"{model} and {arms[0].model} have different chat templates, so their scores cannot be compared.",
        )
    return [identity.describe_arm(arm, workspace.source(arm.model), scorings[arm.model], settings) for arm in arms]


def _require_own_folder(run_dir: Path, study: str, folders: list[Path], identities: list[dict]) -> None:
    existing = [path.parent for path in sorted(run_dir.glob(f"arms/*/*/{identity.FILE}"))]
    if (run_dir / "run.json").exists():
        require(existing, f"{run_dir} holds imported predictions. Choose another run_dir.")
        require(
            study != "evaluate" or read_run(run_dir).study == study,
            f"{run_dir} holds a training run. Choose another run_dir.",
        )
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
    progress = Checkpoints(folder).progress()
    done = max(effort.steps if effort else 0, progress.step if progress else 0)
    require(
        done <= arm.training.steps,
        f"{folder} has already trained for {done} steps, not {arm.training.steps}. Choose another run_dir.",
    )
    return effort is None or effort.steps < arm.training.steps
