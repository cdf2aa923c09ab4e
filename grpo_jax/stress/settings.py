"""The stress tests' settings. docs/stress_tests.md explains each."""

from dataclasses import dataclass
from typing import Literal

from grpo_jax.errors import require
from grpo_jax.models.embedder.source import DEFAULT_MODEL
from grpo_jax.runs.designs import LevelSource
from grpo_jax.stress.counterfactual.generator import FAMILIES, LEVELS

StressTest = Literal["difficulty", "distribution", "counterfactual"]
STRESS_TESTS: tuple[StressTest, ...] = ("difficulty", "distribution", "counterfactual")

LEAST_BIN = 5
LEAST_PAIRS = 2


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


@dataclass(frozen=True, kw_only=True)
class DistributionConfig:
    """The core lies around the centroid of cluster number `cluster`, counted from the largest."""

    encoder: str = DEFAULT_MODEL
    train_embeddings: str | None = None
    test_embeddings: str | None = None
    space: Literal["embedding", "tsne"] = "embedding"
    clusters: int = 5
    cluster: int = 1
    core_size: int | None = None
    bins: int = 5
    bin_size: int | None = None

    def __post_init__(self) -> None:
        require(
            bool(self.train_embeddings) == bool(self.test_embeddings),
            "Give both distribution.train_embeddings and distribution.test_embeddings, or neither.",
        )
        require(min(self.clusters, self.bins) >= 2, "distribution.clusters and distribution.bins must be at least 2.")
        require(1 <= self.cluster <= self.clusters, f"distribution.cluster must be from 1 to {self.clusters}.")
        require(self.core_size is None or self.core_size >= 1, "distribution.core_size must be at least 1.")
        require(
            self.bin_size is None or self.bin_size >= LEAST_BIN,
            f"A bin of {self.bin_size} is too small: distribution.bin_size must be at least {LEAST_BIN}.",
        )


@dataclass(frozen=True, kw_only=True)
class CounterfactualConfig:
    """Pairs are generated, unless they are read from `file` or the judge is to `rewrite` test problems."""

    file: str | None = None
    rewrite: bool = False
    pairs: int = 500
    families: tuple[str, ...] = tuple(FAMILIES)
    levels: tuple[int, ...] = tuple(LEVELS)
    solutions: int = 3
    sft_control: bool = True

    def __post_init__(self) -> None:
        require(not (self.file and self.rewrite), "Give counterfactual.file or counterfactual.rewrite=true, not both.")
        require(self.pairs >= LEAST_PAIRS, f"counterfactual.pairs must be at least {LEAST_PAIRS}.")
        require(self.solutions >= 2, "counterfactual.solutions must be at least 2, for them to agree.")
