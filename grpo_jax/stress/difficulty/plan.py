"""The difficulty test: one specialist a level, on equally many problems."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from grpo_jax.data.problem import Problem
from grpo_jax.runs.designs import DifficultyDesign, LevelSource
from grpo_jax.runs.split_files import Rows
from grpo_jax.stress.difficulty.levels import LEVELS, find_levels
from grpo_jax.stress.planning import Outline, Planned, Planning, require_support
from grpo_jax.study.plan import Subset

LEAST_TEST_PROBLEMS = 2
SOURCE_NAMES = {"dataset": "the data set", "pass_rate": "the base model's pass rate", "judge": "the judge"}
OTHER_SOURCES = "difficulty.source=pass_rate or difficulty.source=judge"

ByLevel = dict[int, list[Problem]]


def outline(planning: Planning) -> Outline:
    config, levels = planning.settings.difficulty, _levels(planning)
    if config.source == "dataset":
        subsets = _specialists(_divide(planning, levels)[0], planning)
    else:
        size = config.problems or max(1, len(planning.usable) // len(levels))
        for split, problems, least in (("train", planning.usable, size), ("test", planning.test, LEAST_TEST_PROBLEMS)):
            require_support(
                len(problems) >= least * len(levels),
                f"{len(problems):,} {split} problems cannot give each of {len(levels)} levels {least:,}. "
                "Use more problems, or lower difficulty.problems.",
            )
        subsets = [Subset(role="specialist", level=level, problems=planning.usable[:size]) for level in levels]
    work = []
    for source in config.sources:
        count = len(planning.test) + len(planning.usable) * (source == config.source)
        if source == "judge":
            work.append(f"The judge labels {count:,} problems.")
        elif source == "pass_rate":
            tokens = count * config.samples * planning.settings.sampling.max_new_tokens
            work.append(f"The base model's pass rates on {count:,} problems take at most {tokens:,} tokens.")
    return Outline(subsets=subsets, work=work)


def plan(planning: Planning) -> Planned[DifficultyDesign]:
    config, levels = planning.settings.difficulty, _levels(planning)
    train, test = _divide(planning, levels)
    subsets = _specialists(train, planning)
    smallest = min(map(len, test.values()))
    balanced = {level: planning.draw(test[level], smallest, f"balanced {level}") for level in levels}
    labels: dict[LevelSource, dict[str, int]] = {
        config.source: {problem.id: level for level in levels for problem in test[level]}
    }
    # The data set's levels cost nothing, so they are compared wherever they exist.
    others: tuple[LevelSource, ...] = ("dataset", *config.compare)
    for source in others:
        if source not in labels and (found := find_levels(source, planning.test, "test", planning)):
            labels[source] = found
        if source in config.sources[1:]:
            _note_unlabelled(source, len(planning.test) - len(labels.get(source, ())), "test", planning)
    design = DifficultyDesign(
        source=config.source,
        levels=levels,
        labels=labels,
        balanced=tuple(problem.id for problems in balanced.values() for problem in problems),
        problems_a_specialist=len(subsets[0].problems),
        judge_model=planning.settings.judge.model if "judge" in labels else None,
    )
    files = {
        subset.name: _rows({level: subset.problems}, config.source)
        for level, subset in zip(levels, subsets, strict=True)
    }
    files |= {"test": _rows(test, config.source), "balanced": _rows(balanced, config.source)}
    return Planned(design=design, subsets=subsets, files=files)


def _levels(planning: Planning) -> tuple[int, ...]:
    config = planning.settings.difficulty
    if config.source != "dataset":
        return tuple(sorted(config.levels or LEVELS))
    present = {problem.level for problem in (*planning.train, *planning.test) if problem.level is not None}
    require_support(present, f"The problems have no levels. Add a level column, or set {OTHER_SOURCES}.")
    levels = sorted(config.levels or planning.settings.data.levels or range(min(present), max(present) + 1))
    require_support(
        len(levels) > 1,
        f"Every problem is of level {levels[0]}. Use more levels (data.levels=[1,2,3,4,5]), or set {OTHER_SOURCES}.",
    )
    return tuple(levels)


def _divide(planning: Planning, levels: Sequence[int]) -> tuple[ByLevel, ByLevel]:
    """The train and the test problems of each level. Test comes first, as it is the cheaper to find wanting."""
    config = planning.settings.difficulty

    def divide(problems: Sequence[Problem], split: str, least: int) -> ByLevel:
        labels = find_levels(config.source, problems, split, planning)
        _note_unlabelled(config.source, len(problems) - len(labels), split, planning)
        by_level: ByLevel = {level: [] for level in levels}
        for problem in problems:
            if problem.id in labels and labels[problem.id] in by_level:
                by_level[labels[problem.id]].append(problem)
        level = min(levels, key=lambda level: len(by_level[level]))
        count = len(by_level[level])
        sizes = ", ".join(f"{len(found):,} of level {level}" for level, found in by_level.items() if found) or "none"
        require_support(
            count >= least,
            f"Level {level} is {'too small' if count else 'empty'} in the {split} split, where a level needs {least:,} "
            f"or more: {SOURCE_NAMES[config.source]} gives {sizes}. Use more problems, list the levels to use in "
            f"difficulty.levels, or change difficulty.{'problems' if count and split == 'train' else 'source'}.",
        )
        return by_level

    test = divide(planning.test, "test", LEAST_TEST_PROBLEMS)
    return divide(planning.usable, "train", config.problems or 1), test


def _specialists(train: ByLevel, planning: Planning) -> list[Subset]:
    size = planning.settings.difficulty.problems or min(map(len, train.values()))
    return [
        Subset(role="specialist", level=level, problems=planning.draw(problems, size, f"specialist {level}"))
        for level, problems in train.items()
    ]


def _note_unlabelled(source: LevelSource, count: int, split: str, planning: Planning) -> None:
    if count:
        planning.notes.append(
            f"{count:,} {split} problems have no level from {SOURCE_NAMES[source]}, and are left out of its levels."
        )


def _rows(by_level: Mapping[int, Sequence[Problem]], source: LevelSource) -> Rows:
    origin = "model-labelled" if source == "judge" else source
    return [
        asdict(problem) | {"level": level, "level_source": origin}
        for level, problems in by_level.items()
        for problem in problems
    ]
