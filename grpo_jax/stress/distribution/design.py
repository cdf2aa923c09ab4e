"""What the distribution test was planned with, as designs.json holds it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class DistributionDesign:
    """The core of train problems, and the test problems binned by their distance from it.

    `bins` list test ids, nearest the core first. Distances and points on the map are by id.
    """

    embeddings: str
    space: Literal["embedding", "tsne"]
    core: tuple[str, ...]
    bins: tuple[tuple[str, ...], ...]
    distance_from_core: dict[str, float]
    distance_from_train: dict[str, float]
    train_points: dict[str, tuple[float, float]]
    test_points: dict[str, tuple[float, float]]
