"""A cross-fitted run made from the predictions of models that were trained elsewhere, each on half of a pool."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.errors import InputError, require
from grpo_jax.runs.imported import base_arm, gather, reader, write_imported
from grpo_jax.runs.prediction_curves import DeclaredTraining, with_training
from grpo_jax.runs.prediction_grading import PredictionGrader
from grpo_jax.runs.prediction_problems import matched
from grpo_jax.runs.records import CROSSFIT, EXTERNAL, HALVES, ArmEntry, half_name
from grpo_jax.runs.run_dir import RunDir


def import_crossfit(
    run_dir: Path,
    *,
    models: Sequence[Path],
    halves: Sequence[Path],
    base: Path | None,
    command: Sequence[str],
    metric: str | None,
    filter: str | None,
    training: DeclaredTraining,
    data: DataConfig,
    grading: PredictionGrader,
) -> None:
    """Models 2k and 2k+1 saw opposite halves. `halves` has each one's training file, or the folder that wrote them."""
    require(
        models and len(models) % 2 == 0,
        f"predictions.crossfit needs two files for each split, as in [a0,b0,a1,b1], and has {len(models)}.",
    )
    require(not data.train, "A cross-fitted run has no train split. Name the training files as predictions.halves.")
    notes: list[str] = []
    if len(halves) > 1:
        require(
            len(halves) == len(models),
            f"predictions.halves needs the training file of each of the {len(models)} models, and has {len(halves)}.",
        )
        splits = dict(enumerate(zip(halves[::2], halves[1::2], strict=True)))
    else:
        folder = halves[0] if halves else run_dir
        splits = _written_splits(folder, len(models) // 2, notes)
        if data.name == "files" and not data.test:
            data = replace(data, test=str(RunDir(folder).split_path("test")))

    read = reader(metric, filter)
    files = with_training(CROSSFIT, read(CROSSFIT, models), training, read, notes)
    entries = [
        ArmEntry(name=half_name(EXTERNAL, half), algorithm=EXTERNAL, role=CROSSFIT, seeds=tuple(splits))
        for half in HALVES
    ]
    arms = base_arm(base, read) | {entry: files[side::2] for side, entry in enumerate(entries)}
    imported = gather(arms, data, grading, notes, with_train=False)
    problems = {seed: [_problems(path, data) for path in pair] for seed, pair in splits.items()}
    half_a = {seed: _in_first_half(imported.test, splits[seed], *problems[seed]) for seed in splits}
    sizes = [{len(pair[side]) for pair in problems.values()} for side in range(2)]
    said = {
        entry.name: replace(training, problems=min(size) if len(size) == 1 else None)
        for entry, size in zip(entries, sizes, strict=True)
    }
    given = {
        CROSSFIT: models,
        "halves": [path for pair in splits.values() for path in pair],
        "base": [base] * bool(base),
    }
    config = {key: list(map(str, paths)) for key, paths in given.items() if paths} | {
        "metric": metric,
        "filter": filter,
    }
    write_imported(run_dir, imported, said, study=CROSSFIT, data=data, command=command, config={"predictions": config})
    RunDir(run_dir).write_halves(half_a)


def _written_splits(folder: Path, count: int, notes: list[str]) -> dict[int, tuple[Path, Path]]:
    """The first `count` of those that splits_only wrote, by seed."""
    names = (re.fullmatch(rf"{CROSSFIT}-([0-9]+)-a", path.stem) for path in (folder / "splits").glob("*.jsonl"))
    seeds = sorted(int(name[1]) for name in names if name)
    require(
        len(seeds) >= count,
        f"predictions.crossfit has the models of {count} splits, and {folder} holds the halves of {len(seeds)}. Set "
        "predictions.halves to the run_dir of study=crossfit splits_only=true, or to each model's training file.",
    )
    if len(seeds) > count:
        notes.append(f"The models were taken as those of the first {count} of the {len(seeds)} splits in {folder}.")
    return {
        seed: (RunDir(folder).split_path(f"{CROSSFIT}-{seed}-a"), RunDir(folder).split_path(f"{CROSSFIT}-{seed}-b"))
        for seed in seeds[:count]
    }


def _problems(path: Path, data: DataConfig) -> list[Problem]:
    as_train = replace(data, name="files", path=None, train=str(path), levels=None, train_size=None, leak=0.0)
    return load_splits(as_train, None, with_test=False, needs_answers=False).train


def _in_first_half(
    pool: Sequence[Problem], paths: tuple[Path, Path], a: Sequence[Problem], b: Sequence[Problem]
) -> list[str]:
    source = f"{paths[0]} with {paths[1]}"
    if shared := {(one.question, one.choices) for one in a} & {(one.question, one.choices) for one in b}:
        raise InputError(f"{paths[0]} and {paths[1]} are not opposite halves: both hold {min(shared)[0]!r:.100}.")
    # Files without ids both count from 1, and such numbers say nothing of the pool's.
    has_ids = {one.id for one in a}.isdisjoint(one.id for one in b)
    require(
        has_ids or all(one.question for one in pool),
        f"{paths[0]} has no ids, and the predictions have no questions. Add the pool as data.test=FILE.",
    )
    marked = [
        replace(one, id=one.id if has_ids else "", columns={"half": half})
        for half, problems in zip(HALVES, (a, b), strict=True)
        for one in problems
    ]
    ids = [one.id for one in matched(pool, marked, source, [], in_order=False) if one.columns["half"] == HALVES[0]]
    require(0 < len(ids) < len(pool), f"The predictions cover only one half of {source}. Score each model on both.")
    return ids
