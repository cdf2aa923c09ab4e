"""The difficulty test's settings. docs/stress_tests.md explains each."""

from dataclasses import dataclass

from grpo_jax.errors import require
from grpo_jax.stress.difficulty.design import LevelSource


@dataclass(frozen=True, kw_only=True)
class DifficultyConfig:
    """`compare` names more sources, asked only for their agreement. `problems` of None is the smallest level's size."""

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
