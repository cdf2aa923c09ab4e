"""The distribution test's plan: a core around one centroid, a random control, and test bins of growing distance."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from grpo_jax.data.columns import stored_row
from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.models.embedder import DEFAULT_MODEL
from grpo_jax.runs.plan import Arm, Plan, problem_rows
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.stress.distribution import geometry
from grpo_jax.stress.distribution.design import DistributionDesign
from grpo_jax.stress.distribution.embeddings import Vectors, encode_splits, read_own_embeddings
from grpo_jax.stress.planning import PlanInputs, require_support

MOST_TRAIN_POINTS = 2000
LEAST_BIN = 5


@dataclass(frozen=True, kw_only=True)
class DistributionConfig:
    """The `distribution.*` settings.

    The core lies around the centroid of cluster number `cluster`, counted from the largest.
    """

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


def plan_distribution(config: DistributionConfig, inputs: PlanInputs) -> Plan:
    train_file, test_file = config.train_embeddings, config.test_embeddings
    own = read_own_embeddings(train_file, test_file, inputs) if train_file and test_file else None
    size = _core_size(config, inputs)
    _require_bins(len(inputs.test), config, inputs)
    if inputs.draft:
        pending = [] if own else [f"{config.encoder} embeds {len(inputs.train) + len(inputs.test):,} problems."]
        return Plan(arms=_arms(inputs.usable[:size], inputs.usable[:size], {}), pending=pending)
    return _finish(np.concatenate(own or encode_splits(config.encoder, inputs)), size, config, inputs)


def _finish(vectors: Vectors, size: int, config: DistributionConfig, inputs: PlanInputs) -> Plan:
    train, test, usable = inputs.train, inputs.test, inputs.usable
    row = {problem.id: index for index, problem in enumerate(train)}
    usable_rows = [row[problem.id] for problem in usable]
    on_map, centroid = _lay_out(vectors, usable_rows, config, inputs)
    points = on_map if config.space == "tsne" else vectors
    from_centroid = geometry.distance_to_nearest(points, centroid[None], config.space)
    core = [usable[index] for index in sorted(np.argsort(from_centroid[usable_rows], kind="stable")[:size])]
    control = inputs.draw(usable, size, "random subset")
    from_core = _by_id(test, from_centroid[len(train) :])
    bins = _bins(from_core, [*core, *control], config, inputs)
    from_train = geometry.distance_to_nearest(points[len(train) :], points[: len(train)], config.space)
    spots = [(x, y) for x, y in on_map.round(4).tolist()]
    design = DistributionDesign(
        embeddings=f"{config.train_embeddings}, {config.test_embeddings}" if config.test_embeddings else config.encoder,
        space=config.space,
        core=tuple(problem.id for problem in core),
        bins=tuple(tuple(problem.id for problem in problems) for problems in bins),
        distance_from_core=from_core,
        distance_from_train=_by_id(test, from_train),
        train_points={one.id: spots[row[one.id]] for one in inputs.draw(train, MOST_TRAIN_POINTS, "map")},
        test_points={problem.id: spot for problem, spot in zip(test, spots[len(train) :], strict=True)},
    )
    # The bins must not depend on the seeds, so later draws avoid the bins' repeats instead.
    repeats = {repeat.test.id for repeat in find_repeats([one for each in bins for one in each], usable)}
    arms = _arms(core, control, inputs.redraw([one for one in usable if one.id not in repeats], size, "random subset"))
    files = {name: problem_rows(problems) for arm in arms for name, problems in arm.training_sets.items()}
    for number, problems in enumerate(bins, start=1):
        files[f"bin{number}"] = [stored_row(problem) | {"distance": from_core[problem.id]} for problem in problems]
    return Plan(
        designs={"distribution": design},
        arms=arms,
        files={f"distribution-{name}": rows for name, rows in files.items()},
    )


def _arms(core: Sequence[Problem], control: Sequence[Problem], redrawn: dict[int, list[Problem]]) -> list[Arm]:
    return [
        Arm(role="core", name="core", problems=core),
        Arm(role="random", name="random", problems=control, redrawn=redrawn),
    ]


def _core_size(config: DistributionConfig, inputs: PlanInputs) -> int:
    count = len(inputs.usable)
    require_support(
        count >= config.clusters,
        f"{count} train problems cannot make {config.clusters} clusters. Use more, or lower distribution.clusters.",
    )
    size = config.core_size or count // config.clusters
    require_support(
        size <= count // 2,
        f"A core of {size:,} is more than half of the {count:,} train problems, so a random subset would be much the "
        "same. Lower distribution.core_size.",
    )
    return size


def _lay_out(
    vectors: Vectors, usable_rows: list[int], config: DistributionConfig, inputs: PlanInputs
) -> tuple[Float[np.ndarray, "problems 2"], Float[np.ndarray, " width"]]:
    """Returns every problem's point on the map, and the core's centroid in the space where distance is taken."""
    seed = zlib.crc32(f"map {inputs.data.seed}".encode())
    require_support(
        len(np.unique(vectors[usable_rows], axis=0)) >= config.clusters,
        f"The train problems have too few different embeddings for {config.clusters} clusters.",
    )

    def lay_out() -> dict[str, list]:
        inputs.progress.say(f"clustering and mapping {len(vectors):,} embeddings")
        on_map = geometry.map_points(vectors, config.space, seed)
        points = (on_map if config.space == "tsne" else vectors)[usable_rows]
        return {"map": on_map.tolist(), "centroids": geometry.centroids(points, config.clusters, seed).tolist()}

    key = [hashlib.sha256(vectors.tobytes()).hexdigest(), usable_rows, config.space, config.clusters, seed]
    layout = inputs.cached("layout", [key], lay_out)
    return np.array(layout["map"]), np.array(layout["centroids"][config.cluster - 1])


def _bins(
    distance: dict[str, float], trained_on: Sequence[Problem], config: DistributionConfig, inputs: PlanInputs
) -> list[list[Problem]]:
    """Bins the test problems by distance. Bins of a given size are spread evenly from the nearest to the farthest."""
    repeats = {repeat.test.id for repeat in find_repeats(trained_on, inputs.test)}
    unseen = sorted((one for one in inputs.test if one.id not in repeats), key=lambda one: distance[one.id])
    _require_bins(len(unseen), config, inputs)
    require_support(
        distance[unseen[0].id] < distance[unseen[-1].id], "Every test problem is equally far from the core."
    )
    if repeats:
        inputs.notes.append(
            f"{len(repeats):,} test problems repeat one of the core or the random subset, and are in no distance bin."
        )
    if config.bin_size is None:
        return [[unseen[index] for index in part] for part in np.array_split(np.arange(len(unseen)), config.bins)]
    starts = [number * (len(unseen) - config.bin_size) // (config.bins - 1) for number in range(config.bins)]
    return [unseen[start : start + config.bin_size] for start in starts]


def _require_bins(count: int, config: DistributionConfig, inputs: PlanInputs) -> None:
    left_out = len(inputs.test) - count
    size = config.bin_size or LEAST_BIN
    require_support(
        count >= config.bins * size,
        f"A distance bin would be too small: {config.bins} bins of {size:,} need {config.bins * size:,} test problems, "
        f"and there are {count:,}{f' besides {left_out:,} that repeat a training problem' if left_out else ''}. "
        f"Use more test problems, or lower distribution.bins{' or distribution.bin_size' if config.bin_size else ''}.",
    )


def _by_id(problems: Sequence[Problem], distances: Float[np.ndarray, " problems"]) -> dict[str, float]:
    return {problem.id: distance for problem, distance in zip(problems, distances.tolist(), strict=True)}
