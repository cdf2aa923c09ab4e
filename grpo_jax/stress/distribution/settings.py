"""The distribution test's settings. docs/stress_tests.md explains each."""

from dataclasses import dataclass
from typing import Literal

from grpo_jax.errors import require
from grpo_jax.models.embedder import DEFAULT_MODEL

LEAST_BIN = 5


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
