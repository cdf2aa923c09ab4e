"""Going on in a folder that holds work: whether it can take these jobs, and what each has left to do there."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs import store
from grpo_jax.runs.arm_dir import ArmDir, ResultDir
from grpo_jax.runs.identity import Identity, is_older_grader
from grpo_jax.runs.imported import ONE_A_SEED, require_no_copies
from grpo_jax.runs.plan import Job, Plan, ProblemSet
from grpo_jax.runs.records import COMPARE, ArmResult
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.sources.loader import ModelLoader, is_local
from grpo_jax.sources.local import LocalModel
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import UserInputs
from grpo_jax.training.identity import pop_recorded_calls, prompt_identity, require_fitting_start, training_identity

Identities = dict[str, Identity]


@dataclass(frozen=True, kw_only=True)
class RemainingWork:
    """What a job has left to do. `unfinished` is about training and the test split, and `sets` are those to score."""

    job: Job
    unfinished: bool
    sets: Sequence[ProblemSet]


def identify(
    jobs: Sequence[Job],
    test: Sequence[Problem],
    settings: Settings,
    task: UserInputs,
    loader: ModelLoader,
    evaluator: Evaluator,
) -> Identities:
    """Returns each job's identity, by its label."""
    scoring, identities, first_named = evaluator.describe(test), {}, dict[str, Job]()
    scored = {
        "test problems": scoring.problems,
        "prompt": scoring.prompt,
        "evaluation": {**scoring.decoding, "samples": scoring.samples, "grader": scoring.grader},
    }
    for job in jobs:
        source = loader.open(job.model)
        own: Identity = {}
        if isinstance(source, LocalModel) and (prompt := prompt_identity(evaluator.verifier, source)) != scoring.prompt:
            assert evaluator.local
            own["own prompt"] = prompt  # Another model is a method too, and is asked as it expects.
            require(
                settings.study.name == COMPARE,
                f"{job.model} and {evaluator.local.name} have different chat templates, so their scores cannot be "
                "compared.",
            )
        if job.training is None:
            first = first_named.setdefault(json.dumps([job.entry.name, source.identity()["model"]]), job)
            require(first is job, f"{job.model} is the same model as {first.model}. {ONE_A_SEED}")
        if job.training:
            rewards = task.rewards_of(job.entry.algorithm)
            own |= training_identity(job.training, settings, rewards, evaluator.verifier, task.functions)
        identities[job.label] = json.loads(json.dumps(source.identity() | scored | own))
    return identities


def require_same_settings(run: RunDir, plan: Plan, jobs: Sequence[Job], identities: Identities) -> None:
    """Refuses a folder with work of other settings. It reads only what launches replace whole, so it needs no lock."""
    require(not run.flat, f"{run} holds a Trainer's run. Choose another run_dir.")
    # The manifest is asked for first, since another launch writes it after the identities.
    require(not run.exists or run.begun_arms(), f"{run} holds imported predictions. Choose another run_dir.")
    by_seed = {run.of(job): identities[job.label] for job in jobs}
    by_arm = {folder.path.parent: described for folder, described in by_seed.items()}
    for job in jobs:
        if plan.half_a or (job.training and job.training.is_drawn):  # There another seed has other problems.
            arm = run.of(job).path.parent
            by_arm[arm] = {k: v for k, v in by_arm[arm].items() if not k.startswith("training ")}
    shared = {key: identities[jobs[0].label][key] for key in ("test problems", "prompt", "evaluation")}
    for folder in run.arms_with_work():
        folder.require_identity(by_seed.get(folder) or by_arm.get(folder.path.parent, shared))
    for folder, described in by_seed.items():
        require_fitting_start(folder, described)


def require_saved_splits(run: RunDir, plan: Plan, test: Sequence[Problem]) -> None:
    """Refuses to score models that were trained on the folder's saved splits, under a design that has other splits."""

    def content(problems: Sequence[Problem]) -> set[tuple[str, str]]:
        return {(problem.id, "".join(problem.question.split())) for problem in problems}

    def require_same(name: str, is_same: bool) -> None:
        where = run.split_path(name)
        require(
            is_same,
            f"{where} holds other problems than these settings give. Use the settings that wrote it, or another "
            "run_dir.",
        )

    def saved(name: str) -> list[Problem] | None:
        return store.read_problem_file(run.split_path(name)) if run.split_path(name).exists() else None

    for arm in plan.arms:
        for name in (
            name for name in plan.files if name.endswith(f"-{arm.name}") and not isinstance(arm.problems, str)
        ):
            if (problems := saved(name)) and not isinstance(arm.problems, str):
                require_same(name, content(problems) == content(arm.problems))
    for seed, ids in plan.half_a.items():
        if problems := saved(name := f"crossfit-{seed}-a"):
            require_same(name, [problem.id for problem in problems] == list(ids))
    if problems := saved("test"):
        require_same("test", {problem.id for problem in test} <= {problem.id for problem in problems})


def require_distinct_replies(run: RunDir, jobs: Sequence[Job]) -> None:
    """Refuses two seeds of an arm that ran elsewhere and are one model, as their replies show."""
    for entry in dict.fromkeys(job.entry for job in jobs):
        seeds = [job for job in jobs if job.entry == entry and not is_local(job.model)]
        require_no_copies({job.model: run.of(job).read_result().predictions for job in seeds if len(seeds) > 1})


def find_work(folder: ArmDir, job: Job, sets: Sequence[ProblemSet], notes: list[str]) -> RemainingWork:
    """Returns what the job has left to do. The caller holds its lock."""
    done = max(folder.result_steps or 0, folder.last_saved_step) if job.training else 0
    require(
        done <= job.steps, f"{folder} has already trained for {done} steps, not {job.steps}. Choose another run_dir."
    )
    unfinished = folder.result_steps != job.steps
    if unfinished and job.training:
        if folder.is_finished:
            folder.read_result()  # Its curve goes on, so damage to it has to show now.
        if is_retraining(folder):
            notes.append(
                f"{job.label} has no checkpoint of its last step, so more steps mean training it again from step "
                f"{folder.last_saved_step + 1}. Its old records stay until there are new ones."
            )
    left = [each for each in sets if each.takes(job.entry) and (unfinished or _can_catch_up(job, folder, each, notes))]
    return RemainingWork(job=job, unfinished=unfinished, sets=left)


def is_retraining(folder: ArmDir) -> bool:
    """Whether an arm's result is of weights that it no longer has. It stays until the study has a new one."""
    return bool(folder.result_steps) and folder.result_steps != folder.last_saved_step


def folders_with_fewer_steps(run: RunDir, jobs: Sequence[Job]) -> list[ArmDir]:
    """Returns the folders whose result is of fewer steps than are now asked for."""
    return [run.of(job) for job in jobs if (steps := run.of(job).result_steps) is not None and steps < job.steps]


def is_done(folder: ArmDir, job: Job, sets: Sequence[ProblemSet]) -> bool:
    """Whether the job has a result of the right number of steps, and none on other problems than a set now has."""
    stale = any(folder.of_set(each.name).is_finished and not folder.has_result_on(each) for each in sets)
    return folder.result_steps == job.steps and not stale


def regrade_stored(
    run: RunDir,
    jobs: Sequence[Job],
    test: Sequence[Problem],
    sets: Sequence[ProblemSet],
    loader: ModelLoader,
    evaluator: Evaluator,
    *,
    custom_changed: bool,
) -> list[str]:
    """Grades again the responses that another grader judged, so that all arms have one. Returns a note if any were.

    The records that it changes are first copied to <name>.before-regrading.
    """
    changed, graded = 0, 0

    def is_outdated(grader: str) -> bool:
        return is_older_grader(grader) or (custom_changed and not grader.isdecimal())

    def regrade(folder: ResultDir, by: Evaluator, problems: Sequence[Problem], recited: Mapping[str, str]) -> None:
        nonlocal changed, graded
        if not (folder.is_finished and is_outdated(folder.read_summary().scoring.grader)):
            return
        old, again = folder.read_result(), partial(by.regrade, source, problems=problems, recited=recited)
        scoring = replace(old.scoring, grader=by.describe(problems).grader)
        new = ArmResult(scoring=scoring, effort=old.effort, predictions=again(old.predictions), curve=again(old.curve))
        for name in ("predictions", "curve"):
            copy = folder.path / f"{name}.before-regrading.jsonl"
            if getattr(old, name) != getattr(new, name) and not copy.exists():
                store.write_lines(copy, getattr(old, name))
        folder.write_result(new)
        graded += len(old.predictions)
        changed += sum(a.correct != b.correct for a, b in zip(old.predictions, new.predictions, strict=True))

    for job in jobs:
        folder = run.of(job)
        if not folder.has_work:
            continue
        source = loader.open(job.model)
        pop_recorded_calls(None, evaluator.verifier.custom)  # Those so far are not this job's.
        regrade(folder, evaluator, test, {})
        calls = pop_recorded_calls(None, evaluator.verifier.custom)
        for each in filter(folder.has_result_on, sets):
            regrade(folder.of_set(each.name), evaluator.for_set(each), each.problems, each.recited)
        if is_outdated((stored := folder.read_identity()).grader):
            for path in map(folder.scores_path, folder.scored_steps):
                store.write_lines(path, evaluator.regrade(source, store.read_records(path), test, {}))
            folder.write_calls(calls or pop_recorded_calls(None, evaluator.verifier.custom), outdated=True)
            stored.identity["evaluation"]["grader"] = evaluator.describe(test).grader
            folder.write_identity(stored.model_path, stored.identity, stored.revisions)
    note = (
        f"The grader has changed since this run began, so its {graded:,} final responses were graded again, and "
        f"{changed:,} verdicts changed. Steps that were already trained keep their rewards."
    )
    return [note] if graded else []


def _can_catch_up(job: Job, folder: ArmDir, problem_set: ProblemSet, notes: list[str]) -> bool:
    """Whether a finished arm lacks a result on this set, and still has the weights to get one."""
    if folder.has_result_on(problem_set):
        return False
    if job.training is None or folder.last_saved_step == job.steps:
        return True
    require(
        not folder.of_set(problem_set.name).is_finished,
        f"{folder} was scored on other {problem_set.unit}, and has no checkpoint to score on these "
        f"(checkpoint.keep_finished was false). Go back to those {problem_set.title}, or choose another run_dir.",
    )
    notes.append(f"{job.label} is not scored on the {problem_set.title}: it finished earlier and kept no checkpoint.")
    return False
