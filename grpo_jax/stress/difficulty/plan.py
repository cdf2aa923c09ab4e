"""The difficulty test's plan: one specialist a level, on equally many problems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from grpo_jax.data.columns import stored_row
from grpo_jax.data.problem import Problem
from grpo_jax.errors import collect_missing_replies, require
from grpo_jax.runs.plan import Arm, Plan
from grpo_jax.stress.difficulty.design import DifficultyDesign, LevelSource
from grpo_jax.stress.difficulty.levels import LEVELS, find_levels
from grpo_jax.stress.planning import PlanInputs, require_support

LEAST_TEST_PROBLEMS = 2
SOURCE_NAMES = {"dataset": "the data set", "pass_rate": "the base model's pass rate", "judge": "the judge"}
OTHER_SOURCES = "difficulty.source=pass_rate or difficulty.source=judge"

ByLevel = dict[int, list[Problem]]


@dataclass(frozen=True, kw_only=True)
class DifficultyConfig:
    """The `difficulty.*` settings.

    `compare` names more sources, asked only for their agreement. `problems` of None is the smallest level's size.
    """

    source: LevelSource = "dataset"
    compare: tuple[LevelSource, ...] = ()
    levels: tuple[int, ...] | None = None
    problems: int | None = None
    samples: int = 8

    def __post_init__(self) -> None:
        if self.levels is not None:
            require(
                1 < len(self.levels) == len(set(self.levels)), "difficulty.levels must list two or more, each once."
            )
            require(
                self.source == "dataset" or set(self.levels) <= {1, 2, 3, 4, 5},
                f"difficulty.source={self.source} gives levels 1 to 5, not {list(self.levels)}.",
            )
        require(self.problems is None or self.problems >= 1, "difficulty.problems must be at least 1.")
        require(self.samples >= 4, "difficulty.samples must be at least 4, to tell five levels apart.")

    @property
    def sources(self) -> tuple[LevelSource, ...]:
        return tuple(dict.fromkeys((self.source, *self.compare)))


def plan_difficulty(config: DifficultyConfig, inputs: PlanInputs) -> Plan:
    require(
        inputs.judge.configured or "judge" not in config.sources,
        "Levels from the judge need its endpoint: set judge.url and judge.model.",
    )
    require(
        inputs.base.temperature > 0 or "pass_rate" not in config.sources,
        "A pass rate needs samples that differ: set sampling.temperature above 0.",
    )
    levels = _levels(config, inputs)
    if not inputs.draft:
        return _finish(*_divide(levels, config, inputs), config, inputs)
    if config.source == "dataset":
        train = _divide(levels, config, inputs)[0]
    else:
        train = dict.fromkeys(levels, _stand_ins(len(levels), config, inputs))
    return Plan(arms=list(_specialists(train, config, inputs).values()), pending=_work(config, inputs))


def _stand_ins(levels: int, config: DifficultyConfig, inputs: PlanInputs) -> list[Problem]:
    size = config.problems or max(1, len(inputs.usable) // levels)
    for split, problems, least in (("train", inputs.usable, size), ("test", inputs.test, LEAST_TEST_PROBLEMS)):
        require_support(
            len(problems) >= least * levels,
            f"{len(problems):,} {split} problems cannot give each of {levels} levels {least:,}. "
            "Use more problems, or lower difficulty.problems.",
        )
    return list(inputs.usable[:size])


def _work(config: DifficultyConfig, inputs: PlanInputs) -> list[str]:
    work = []
    for source in config.sources:
        count = len(inputs.test) + len(inputs.usable) * (source == config.source)
        if source == "judge":
            work.append(f"The judge labels {count:,} problems.")
        elif source == "pass_rate":
            tokens = count * config.samples * inputs.base.max_new_tokens
            work.append(f"The base model's pass rates on {count:,} problems take at most {tokens:,} tokens.")
    return work


def _finish(train: ByLevel, test: ByLevel, config: DifficultyConfig, inputs: PlanInputs) -> Plan:
    levels, arms = tuple(test), _specialists(train, config, inputs)
    smallest = min(map(len, test.values()))
    balanced = {level: inputs.draw(test[level], smallest, f"balanced {level}") for level in levels}
    labels: dict[LevelSource, dict[str, int]] = {
        config.source: {problem.id: level for level in levels for problem in test[level]}
    }
    # The data set's levels cost nothing, so they are compared wherever they exist.
    others: tuple[LevelSource, ...] = ("dataset", *config.compare)
    for source in others:
        if source not in labels and (found := find_levels(source, inputs.test, "test", config.samples, inputs)):
            labels[source] = found
        if source in config.sources[1:]:
            _note_unlabelled(source, len(inputs.test) - len(labels.get(source, ())), "test", inputs)
    design = DifficultyDesign(
        source=config.source,
        levels=levels,
        labels=labels,
        balanced=tuple(problem.id for problems in balanced.values() for problem in problems),
        problems_a_specialist=len(arms[levels[0]].problems),
        judge_model=inputs.judge.model if "judge" in labels else None,
    )
    files = {
        name: _rows({level: problems}, config.source)
        for level, arm in arms.items()
        for name, problems in arm.training_sets.items()
    }
    files |= {"test": _rows(test, config.source), "balanced": _rows(balanced, config.source)}
    return Plan(
        designs={"difficulty": design},
        arms=list(arms.values()),
        files={f"difficulty-{name}": rows for name, rows in files.items()},
    )


def _levels(config: DifficultyConfig, inputs: PlanInputs) -> tuple[int, ...]:
    if config.source != "dataset":
        return tuple(sorted(config.levels or LEVELS))
    present = {problem.level for problem in (*inputs.train, *inputs.test) if problem.level is not None}
    require_support(present, f"The problems have no levels. Add a level column, or set {OTHER_SOURCES}.")
    levels = sorted(config.levels or inputs.data.levels or range(min(present), max(present) + 1))
    require_support(
        len(levels) > 1,
        f"Every problem is of level {levels[0]}. Use more levels (data.levels=[1,2,3,4,5]), or set {OTHER_SOURCES}.",
    )
    return tuple(levels)


def _divide(levels: Sequence[int], config: DifficultyConfig, inputs: PlanInputs) -> tuple[ByLevel, ByLevel]:
    """Groups the train and the test problems by level. Test comes first, as it is the cheaper to find too small."""

    def divide(problems: Sequence[Problem], split: str, least: int) -> ByLevel:
        labels = find_levels(config.source, problems, split, config.samples, inputs)
        _note_unlabelled(config.source, len(problems) - len(labels), split, inputs)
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

    splits = [(inputs.test, "test", LEAST_TEST_PROBLEMS), (inputs.usable, "train", config.problems or 1)]
    test, train = collect_missing_replies(partial(divide, *split) for split in splits)
    return train, test


def _specialists(train: ByLevel, config: DifficultyConfig, inputs: PlanInputs) -> dict[int, Arm]:
    size = config.problems or min(map(len, train.values()))
    return {
        level: Arm(
            role="specialist",
            name=f"level{level}",
            level=level,
            problems=inputs.draw(problems, size, f"specialist {level}"),
            redrawn=inputs.redraw(problems, size, f"specialist {level}"),
        )
        for level, problems in train.items()
    }


def _note_unlabelled(source: LevelSource, count: int, split: str, inputs: PlanInputs) -> None:
    if count:
        inputs.notes.append(
            f"{count:,} {split} problems have no level from {SOURCE_NAMES[source]}, and are left out of its levels."
        )


def _rows(by_level: Mapping[int, Sequence[Problem]], source: LevelSource) -> list[dict[str, Any]]:
    origin = "model-labelled" if source == "judge" else source
    return [
        stored_row(problem) | {"level": level, "level_source": origin}
        for level, problems in by_level.items()
        for problem in problems
    ]
