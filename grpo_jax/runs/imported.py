"""A run folder made from the predictions of models that were trained elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.errors import require
from grpo_jax.grading.grader import Grader
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.prediction_curves import DeclaredTraining, Reader, efforts, with_training
from grpo_jax.runs.prediction_files import read_predictions
from grpo_jax.runs.prediction_grading import PredictionGrader
from grpo_jax.runs.prediction_problems import EqualSampleCounts, described_problems, matched, require_comparable
from grpo_jax.runs.prediction_rows import PredictionFile
from grpo_jax.runs.records import (
    COMPARE,
    EXTERNAL,
    ArmEntry,
    ArmResult,
    Manifest,
    Record,
    ScoringSetup,
    require_plain_names,
)
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import fingerprint

UNCHECKED = "The files do not all say how they were prompted{}, so that could not be compared."
ONE_A_SEED = "Each seed has to be a model that was trained on its own, or luck would pass for an effect."
# Two models are not expected to agree on so much different text, or on so many right and so many wrong verdicts.
TELLING_CHARACTERS, TELLING_VERDICTS = 500, 50
NO_FILES = DataConfig(name="files")

Arms = dict[ArmEntry, list[PredictionFile]]


@dataclass(frozen=True, kw_only=True)
class ImportedPredictions:
    """Arms whose files are whole, graded and comparable, and the problems that those answer."""

    arms: Arms
    train: list[Problem]
    test: list[Problem]
    grader: str
    notes: list[str]


def import_predictions(
    run_dir: Path,
    *,
    standard: Sequence[Path],
    oracle: Sequence[Path],
    base: Path | None,
    command: Sequence[str],
    metric: str | None = None,
    filter: str | None = None,
    training: Mapping[str, DeclaredTraining] | None = None,
    data: DataConfig = NO_FILES,
    grading: PredictionGrader | None = None,
) -> None:
    """Takes one file a seed, and `training` by role. Nothing is written unless every file matches the others."""
    require(standard and oracle, "An OPG needs both predictions.standard=[FILE,...] and predictions.oracle=[FILE,...].")
    paths = {"standard": standard, "oracle": oracle}
    said = {role: (training or {}).get(role, DeclaredTraining()) for role in paths}
    read, notes = reader(metric, filter), list[str]()
    arms = base_arm(base, read)
    for role, given in paths.items():
        entry = ArmEntry(name=f"{EXTERNAL}-{role}", algorithm=EXTERNAL, role=role, seeds=tuple(range(len(given))))
        arms[entry] = with_training(role, read(role, given), said[role], read, notes)
    imported = gather(arms, data, grading or PredictionGrader(), notes)
    # Each arm trained on its split, so a split that was given tells that arm's size.
    sizes = {"standard": len(imported.train), "oracle": len(imported.test) if data.test else 0}
    by_arm = {
        f"{EXTERNAL}-{role}": replace(one, problems=one.problems or sizes[role] or None) for role, one in said.items()
    }
    config = {
        "predictions": {role: list(map(str, given)) for role, given in ({"base": [base]} | paths).items() if given[0]}
        | {"metric": metric, "filter": filter}
    }
    write_imported(run_dir, imported, by_arm, study="opg", data=data, command=command, config=config)


def import_methods(
    run_dir: Path,
    methods: Mapping[str, Sequence[Path]],
    *,
    base: Path | None,
    command: Sequence[str],
    metric: str | None,
    filter: str | None,
    data: DataConfig,
    grading: PredictionGrader,
) -> None:
    """Takes one file a seed for each method to compare."""
    require_plain_names("predictions.methods", methods)
    require(len(methods) > 1 and all(methods.values()), "predictions.methods needs the files of two methods or more.")
    read, notes = reader(metric, filter), list[str]()
    arms = base_arm(base, read)
    for name, paths in methods.items():
        algorithm, seeds = f"{EXTERNAL}-{name}", tuple(range(len(paths)))
        entry = ArmEntry(name=f"{algorithm}-standard", algorithm=algorithm, role="standard", seeds=seeds)
        arms[entry] = with_training("methods", read("methods", paths), DeclaredTraining(), read, notes)
    given = {name: list(map(str, paths)) for name, paths in methods.items()}
    config = {"predictions": {"methods": given, "metric": metric, "filter": filter}}
    imported = gather(arms, data, grading, notes)
    write_imported(run_dir, imported, {}, study=COMPARE, data=data, command=command, config=config)


def reader(metric: str | None, filter: str | None) -> Reader:
    def read(key: str, paths: Sequence[Path]) -> list[PredictionFile]:
        for first, second in combinations(paths, 2):
            require(
                first.resolve() != second.resolve(), f"predictions.{key} names {second} twice. Give one file a seed."
            )
        files = [read_predictions(path, metric=metric, filter=filter) for path in paths]
        require_no_copies({str(file.path): file.records for file in files})
        return files

    return read


def require_no_copies(seeds: Mapping[str, Sequence[Record]]) -> None:
    """Refuses two seeds, given by name, whose records agree in more than two different models' would."""
    for (first, ours), (second, theirs) in combinations(seeds.items(), 2):
        a, b = (sorted((one.id, one.response, one.correct) for one in records) for records in (ours, theirs))
        right, text = sum(one.correct for one in ours), sum(map(len, {one.response for one in ours}))
        is_telling = text >= TELLING_CHARACTERS or min(right, len(ours) - right) >= TELLING_VERDICTS
        require(
            a != b or not is_telling, f"{second} agrees with {first} on every problem, as a copy would. {ONE_A_SEED}"
        )


def base_arm(path: Path | None, read: Reader) -> Arms:
    if path is None:
        return {}
    (file,) = read("base", [path])
    require(not file.earlier, f"predictions.base={path} holds several steps. Give the untrained model's alone.")
    return {ArmEntry(name="base", algorithm=None, role="base", seeds=(0,)): [replace(file, step=None, effort=None)]}


def gather(
    arms: Arms, data: DataConfig, grading: PredictionGrader, notes: list[str], *, with_train: bool = True
) -> ImportedPredictions:
    finals = [file for files in arms.values() for file in files]
    files = [*finals, *(step for file in finals for step in file.earlier)]
    require_comparable(files)
    to_grade = grading.applies_to(files)
    test = described_problems(files, with_columns=bool(grading.custom_grader))
    needs_answers = to_grade and not grading.custom_grader
    with Grader() as grader:
        lacking = not all(problem.question and (problem.answer or not needs_answers) for problem in test)
        if data.test or (lacking and data.name != "files"):
            splits = load_splits(data, None, with_train=False, needs_answers=needs_answers)
            notes += splits.notes
            test = matched(test, splits.test, data.test or f"the test split of {data.name}", notes)
        train = _train_split(data, test, notes) if with_train else []
        if to_grade:
            grading.require_gradable(test, files, grader)
            arms = {entry: [grading.grade(file, test, grader) for file in given] for entry, given in arms.items()}
            notes += grading.notes([file for given in arms.values() for file in given])
    if not (all(file.scoring for file in files) or all("logged prompt" in file.traits for file in files)):
        notes.append(UNCHECKED.format("" if to_grade else " and graded"))
    return ImportedPredictions(
        arms=arms, train=train, test=test, grader=grading.version if to_grade else "imported", notes=notes
    )


def _train_split(data: DataConfig, test: Sequence[Problem], notes: list[str]) -> list[Problem]:
    if data.name == "files" and not data.train:
        return []
    require(
        all(problem.question for problem in test),
        "The predictions hold no questions, so they cannot be compared with the train split. Add data.test=FILE.",
    )
    splits = load_splits(data, None, with_test=False, needs_answers=False)
    notes += splits.notes
    train = splits.train
    if any(problem.choices for problem in train) != any(problem.choices for problem in test):
        notes.append(
            "Only one of the train split and the test problems has choices, so repeats may go uncounted. "
            "Give both in one layout, as data.train and data.test."
        )
    # A near repeat must have the same answer, which can be asked only where both sides have one.
    if not any(problem.answer for problem in test):
        return [replace(problem, answer="") for problem in train]
    if not any(problem.answer for problem in train):
        notes.append("The train split has no answers, so only word-for-word repeats of its questions are counted.")
    return train


def write_imported(
    run_dir: Path,
    imported: ImportedPredictions,
    training: Mapping[str, DeclaredTraining],
    *,
    study: str,
    data: DataConfig,
    command: Sequence[str],
    config: dict[str, Any],
) -> None:
    """`training` is by the arm's name."""
    arms = imported.arms
    folder = RunDir(run_dir)
    _require_nothing_lost(folder, arms)
    layout = EqualSampleCounts.of(imported.test, next(iter(arms.values()))[0].counts)
    scoring = ScoringSetup(
        problems=problems_fingerprint(layout.problems),
        problem_count=len(layout.problems),
        samples=layout.samples,
        prompt={},
        decoding={},
        grader=imported.grader,
    )
    prompts_per_step = next((one.prompts_per_step for one in training.values() if one.prompts_per_step), None)
    run = Manifest(
        study=study,
        model="Imported models",
        benchmark=data.name,
        arms=tuple(arms),
        command=tuple(command),
        config=config
        | ({"data": asdict(data)} if data != NO_FILES else {})
        | ({"train": {"prompts_per_step": prompts_per_step}} if prompts_per_step else {})
        | {"fingerprint": _fingerprint(arms)},
        notes=tuple(dict.fromkeys(imported.notes)),
    )
    for entry in arms:
        for seed in entry.seeds:
            folder.arm(entry.name, seed).mark_unfinished()
    folder.write_manifest(run, imported.train, layout.problems)
    for entry, files in arms.items():
        of_arm = efforts(files, training.get(entry.name, DeclaredTraining()))
        for seed, file, effort in zip(entry.seeds, files, of_arm, strict=True):
            result = ArmResult(
                scoring=scoring,
                effort=effort,
                predictions=layout.place(file),
                curve=[record for step in file.earlier for record in layout.place(step)],
            )
            folder.arm(entry.name, seed).write_result(result)


def _require_nothing_lost(run_dir: RunDir, arms: Arms) -> None:
    """The same final predictions may be imported again, with more arms or seeds, or with more said about them."""
    if not run_dir.exists:
        return
    stored = run_dir.read_manifest()
    seeds = {entry.name: len(entry.seeds) for entry in stored.arms}
    kept = {entry: files[: seeds[entry.name]] for entry, files in arms.items() if entry.name in seeds}
    require(
        stored.config.get("fingerprint") in (_fingerprint(kept), _fingerprint(kept, with_responses=False)),
        f"{run_dir} already holds a different run. Choose another run_dir.",
    )


def _fingerprint(arms: Arms, *, with_responses: bool = True) -> str:
    return fingerprint(
        {
            entry.name.removeprefix(f"{EXTERNAL}-"): [
                sorted((r.id, r.sample, r.correct, r.response.strip() * with_responses) for r in file.records)
                for file in files
            ]
            for entry, files in arms.items()
        }
    )
