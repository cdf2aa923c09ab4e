"""What each stress test was planned with. With the records, this is all that its analysis needs."""

from dataclasses import dataclass, field
from typing import Literal

from grpo_jax.stress.counterfactual.pair import Pair

LevelSource = Literal["dataset", "pass_rate", "judge"]


@dataclass(frozen=True, kw_only=True)
class DifficultyDesign:
    """`labels` holds each source's level by test id; those of `source` are the ones used. `balanced` lists test ids."""

    source: LevelSource
    levels: tuple[int, ...]
    labels: dict[LevelSource, dict[str, int]]
    balanced: tuple[str, ...]
    problems_a_specialist: int
    judge_model: str | None = None


@dataclass(frozen=True, kw_only=True)
class DistributionDesign:
    """`bins` list test ids, nearest the core first. Distances and points on the map are by id."""

    embeddings: str
    space: Literal["embedding", "tsne"]
    core: tuple[str, ...]
    bins: tuple[tuple[str, ...], ...]
    distance_from_core: dict[str, float]
    distance_from_train: dict[str, float]
    train_points: dict[str, tuple[float, float]]
    test_points: dict[str, tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class CounterfactualDesign:
    pairs: tuple[Pair, ...]


@dataclass(frozen=True, kw_only=True)
class Designs:
    """`not_run` gives, by test, the reason that the data could not support it."""

    difficulty: DifficultyDesign | None = None
    distribution: DistributionDesign | None = None
    counterfactual: CounterfactualDesign | None = None
    not_run: dict[str, str] = field(default_factory=dict)
