"""A run folder made from the predictions of models that were trained elsewhere."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.runs import store
from grpo_jax.runs.prediction_files import PredictionFile, read_predictions
from grpo_jax.runs.records import EXTERNAL, ArmEntry, ArmResult, Run, Scoring, require_same_scoring
from grpo_jax.runtime.storage import fingerprint

UNCHECKED = "The files do not all say how they were prompted and graded, so that could not be compared."


def import_predictions(
    run_dir: Path,
    *,
    standard: Sequence[Path],
    oracle: Sequence[Path],
    base: Path | None,
    command: Sequence[str],
    metric: str | None = None,
    filter: str | None = None,
) -> None:
    """Takes one file a seed. Nothing is written unless every file is whole and matches the others."""
    require(standard and oracle, "An OPG needs both predictions.standard=[FILE,...] and predictions.oracle=[FILE,...].")
    paths: dict[str, Sequence[Path]] = {"base": [base] if base else [], "standard": standard, "oracle": oracle}
    for role, given in paths.items():
        for first, second in combinations(given, 2):
            require(
                first.resolve() != second.resolve(), f"predictions.{role} names {second} twice. Give one file a seed."
            )
    by_role = {
        role: [read_predictions(path, metric=metric, filter=filter) for path in given]
        for role, given in paths.items()
        if given
    }
    files = [file for of_role in by_role.values() for file in of_role]
    for one, other in combinations(files, 2):
        _require_match(one, other)

    test = _problems(files)
    run = _describe_run(by_role, command, {"metric": metric, "filter": filter})
    if (run_dir / "run.json").exists():
        require(
            store.read_run(run_dir).config.get("fingerprint") == run.config["fingerprint"],
            f"{run_dir} already holds a different run. Choose another run_dir.",
        )
    scoring = Scoring(
        problems=store.problems_fingerprint(test),
        problem_count=len(test),
        samples=files[0].samples,
        prompt={},
        decoding={},
        grader="imported",
    )
    store.write_run(run_dir, run, [], test)
    for entry in run.arms:
        for seed, file in enumerate(by_role[entry.role]):
            result = ArmResult(scoring=scoring, effort=None, predictions=file.records)
            store.write_result(store.arm_folder(run_dir, entry.name, seed), result)


def _require_match(one: PredictionFile, other: PredictionFile) -> None:
    if one.scoring and other.scoring:
        require_same_scoring(other.scoring, other.path, one.scoring, one.path)
    smaller, larger = sorted((other, one), key=lambda file: len(file.records) // file.samples)
    few, many = ({record.id for record in file.records} for file in (smaller, larger))
    if absent := many - few:
        cause = "is cut short or holds fewer problems" if few < many else "holds other problems"
        raise InputError(
            f"{smaller.path} {cause}: it lacks {len(absent)} of the {len(many)} ids in {larger.path}, "
            f"such as {min(absent)!r}."
        )
    require(
        one.samples == other.samples,
        f"{other.path} has {other.samples} samples a problem and {one.path} has {one.samples}. They must agree.",
    )
    for name, values in one.traits.items():
        for problem_id, value in other.traits.get(name, {}).items():
            if values.get(problem_id, value) != value:
                raise InputError(
                    f"{other.path} cannot be compared with {one.path}: they differ in the {name} of id {problem_id!r} "
                    f"({value!r:.100} against {values[problem_id]!r:.100})."
                )


def _problems(files: Sequence[PredictionFile]) -> list[Problem]:
    questions = {key: question for file in files for key, question in file.questions.items()}
    golds = {record.id: record.gold for file in files for record in file.records if record.gold}
    ids = dict.fromkeys(record.id for record in files[0].records)
    return [Problem(id=key, question=questions.get(key, ""), answer=golds.get(key, "")) for key in ids]


def _describe_run(
    by_role: Mapping[str, Sequence[PredictionFile]], command: Sequence[str], options: dict[str, Any]
) -> Run:
    files = [file for of_role in by_role.values() for file in of_role]
    checked = all(file.scoring for file in files) or all("logged prompt" in file.traits for file in files)
    contents = {
        role: [sorted((r.id, r.sample, r.correct, r.response) for r in file.records) for file in of_role]
        for role, of_role in by_role.items()
    }
    return Run(
        study="opg",
        model="Imported models",
        benchmark="files",
        arms=tuple(
            ArmEntry(
                name=role if role == "base" else f"{EXTERNAL}-{role}",
                algorithm=None if role == "base" else EXTERNAL,
                role=role,
                seeds=tuple(range(len(of_role))),
            )
            for role, of_role in by_role.items()
        ),
        command=tuple(command),
        config={
            "predictions": {role: [str(file.path) for file in of_role] for role, of_role in by_role.items()} | options,
            "fingerprint": fingerprint(contents),
        },
        notes=() if checked else (UNCHECKED,),
    )
