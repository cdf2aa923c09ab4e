"""A run's finished arms as arrays, after checking that they can be compared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs.arm_dir import ArmDir, ResultDir
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.plan import ProblemSet
from grpo_jax.runs.record_tables import RecordTable, read_record_tables
from grpo_jax.runs.records import TRAIN_ONLY, ArmEntry, Manifest, ScoringSetup, TrainingStats, require_same_scoring
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stats.copies import first_copies
from grpo_jax.stats.intervals import Scores


@dataclass(frozen=True, kw_only=True)
class ScoredArm:
    """The finished seeds of one arm. Scores are each problem's share of samples, in the order of the test set.

    `correct` counts partial credit, and `solved` only full credit.
    `recited` is NaN for a problem that has no recited answer. `idle_seeds` never had anything to learn from.
    `groups` gives each problem of the `predictions` its column of the scores, which all its copies share.
    """

    entry: ArmEntry
    seeds: tuple[int, ...]
    scoring: ScoringSetup
    correct: Scores
    solved: Scores
    lenient: Scores | None
    cut_off: Scores | None
    recited: Scores | None
    curve: dict[int, Scores]
    efforts: list[TrainingStats]
    predictions: list[RecordTable]
    groups: Int[np.ndarray, " listed"]
    pass_at: dict[int, Scores]
    idle_seeds: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """A run's manifest, its test problems and its finished arms. `missing` maps an arm to its unfinished seeds.

    `test` has each problem once. `copies` maps the id of every further copy to that of the first.
    """

    folder: RunDir
    run: Manifest
    test: list[Problem]
    copies: dict[str, str]
    arms: dict[str, ScoredArm]
    missing: dict[str, list[int]]

    def find(self, algorithm: str | None, role: str) -> ScoredArm | None:
        """Returns the arm in this role that was trained on the whole of its split."""
        wanted = (algorithm, role, 1.0)
        matches = (a for a in self.arms.values() if (a.entry.algorithm, a.entry.role, a.entry.fraction) == wanted)
        return next(matches, None)

    def in_role(self, algorithm: str, role: str) -> list[ScoredArm]:
        return [arm for arm in self.arms.values() if (arm.entry.algorithm, arm.entry.role) == (algorithm, role)]

    @property
    def algorithms(self) -> list[str]:
        return list(dict.fromkeys(entry.algorithm for entry in self.run.arms if entry.algorithm))


def load_run(path: Path) -> StoredRun:
    run_dir = RunDir.at(path)
    run = run_dir.read_manifest()
    require(run.study != TRAIN_ONLY, f"{path} holds a Trainer's run, which has no scores. Export it, and use evaluate.")
    listed = run_dir.read_problems("test")
    copies = {id: first.id for id, first in first_copies(listed).items() if first.id != id}
    folders = {entry: {seed: run_dir.arm(entry.name, seed) for seed in entry.seeds} for entry in run.arms}
    finished = {
        entry: {seed: folder for seed, folder in by_seed.items() if folder.is_finished}
        for entry, by_seed in folders.items()
    }
    arms = _load_arms(finished, listed, copies, run_dir.problems_path("test"))
    unfinished = {entry.name: [seed for seed in entry.seeds if seed not in finished[entry]] for entry in run.arms}
    missing = {name: seeds for name, seeds in unfinished.items() if seeds}
    test = [problem for problem in listed if problem.id not in copies]
    return StoredRun(folder=run_dir, run=run, test=test, copies=copies, arms=arms, missing=missing)


def load_set(stored: StoredRun, problem_set: ProblemSet) -> tuple[dict[str, ScoredArm], dict[str, list[int]]]:
    """Returns the arms as scored on another set than the test split, and the seeds that are still to be."""
    finished, missing = {}, {}
    for entry in filter(problem_set.takes, stored.run.arms):
        # A seed that is being trained further may still hold the set's records from its earlier weights.
        folders = {
            seed: stored.folder.arm(entry.name, seed).of_set(problem_set.name)
            for seed in entry.seeds
            if seed not in stored.missing.get(entry.name, ())
        }
        finished[entry] = {seed: folder for seed, folder in folders.items() if folder.is_finished}
        if seeds := [seed for seed in entry.seeds if seed not in finished[entry]]:
            missing[entry.name] = seeds
    arms = _load_arms(finished, problem_set.problems, {}, stored.folder.designs_path)
    for name, arm in arms.items():
        on_test = dict(zip(stored.arms[name].seeds, stored.arms[name].predictions, strict=True))
        for seed, table in zip(arm.seeds, arm.predictions, strict=True):
            require(
                table.step == on_test[seed].step,
                f"{finished[arm.entry][seed]} was scored at step {table.step} and the test split at step "
                f"{on_test[seed].step}. Remove that folder and run the study again.",
            )
    return arms, missing


def pass_at_k(correct: Scores, samples: int, k: int) -> Scores:
    """The unbiased chance that k of a problem's samples hold a right one: 1 − C(wrong, k) / C(samples, k)."""
    wrong: Float[np.ndarray, "seeds problems 1"] = np.rint((1 - correct) * samples)[..., None]
    drawn = np.arange(k)
    return 1 - np.prod(np.maximum(wrong - drawn, 0) / (samples - drawn), axis=-1)


def _load_arms(
    folders: Mapping[ArmEntry, Mapping[int, ResultDir]],
    problems: Sequence[Problem],
    copies: Mapping[str, str],
    source: Path,
) -> dict[str, ScoredArm]:
    """Loads each arm's finished folders, by seed. All must be scored alike, on the problems listed in `source`."""
    _require_comparable([folder for by_seed in folders.values() for folder in by_seed.values()], problems, source)
    columns = {problem.id: column for column, problem in enumerate(problems)}
    _, groups = np.unique([columns[copies.get(id, id)] for id in columns], return_inverse=True)
    return {
        entry.name: _load_arm(entry, by_seed, list(columns), groups) for entry, by_seed in folders.items() if by_seed
    }


def _require_comparable(folders: Sequence[ResultDir], problems: Sequence[Problem], source: Path) -> None:
    if not folders:
        return
    scorings = [(folder.read_summary().scoring, folder.path / "result.json") for folder in folders]
    for scoring, path in scorings[1:]:
        require_same_scoring(scoring, path, *scorings[0])
    first, first_path = scorings[0]
    listed = replace(first, problem_count=len(problems), problems=problems_fingerprint(problems))
    require(
        first == listed,
        f"{first_path} was scored on other problems than those in {source} "
        f"({first.problem_count} with fingerprint {first.problems}, against {len(problems)} with {listed.problems}).",
    )


def _load_arm(
    entry: ArmEntry, folders: Mapping[int, ResultDir], ids: list[str], groups: Int[np.ndarray, " listed"]
) -> ScoredArm:
    predictions, curve = [], defaultdict(list)
    for folder in folders.values():
        last, earlier = read_record_tables(folder, ids)
        predictions.append(last)
        for step, table in earlier.items():
            curve[step].append(table.flag("correct").mean(axis=1))
    summaries = [folder.read_summary() for folder in folders.values()]
    scoring, efforts = summaries[0].scoring, [summary.effort for summary in summaries if summary.effort]

    def shares(field: str) -> Scores:
        return np.array([table.flag(field).mean(axis=1) for table in predictions])

    def merged(scores: Scores) -> Scores:
        return np.array([np.bincount(groups, row) for row in scores]) / np.bincount(groups)

    correct, samples = shares("correct"), scoring.samples
    solved = np.array([(table.flag("correct") == 1).mean(axis=1) for table in predictions])
    lenient, cut_off, recited = (merged(shares(field)) for field in ("lenient", "cut_off", "recited"))
    ks = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    return ScoredArm(
        entry=entry,
        seeds=tuple(folders),
        scoring=scoring,
        correct=merged(correct),
        solved=merged(solved),
        lenient=None if np.isnan(lenient).any() else lenient,
        cut_off=None if np.isnan(cut_off).any() else cut_off,
        recited=None if np.isnan(recited).all() else recited,
        curve={step: merged(np.stack(rows)) for step, rows in sorted(curve.items()) if len(rows) == len(folders)},
        efforts=efforts,
        predictions=predictions,
        groups=groups,
        pass_at={k: merged(pass_at_k(solved, samples, k)) for k in ks},
        idle_seeds=tuple(seed for seed, folder in folders.items() if ArmDir(folder.path).was_idle),
    )
