"""The distribution test: a core of train around one centroid, a random control, and test bins of growing distance."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from jaxtyping import Float

from grpo_jax.data.problem import Problem
from grpo_jax.runs.designs import DistributionDesign
from grpo_jax.runs.split_files import problem_rows
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.stress.distribution import geometry
from grpo_jax.stress.distribution.embeddings import Vectors, find_embeddings, read_own_embeddings
from grpo_jax.stress.planning import Outline, Planned, Planning, require_support
from grpo_jax.stress.settings import LEAST_BIN
from grpo_jax.study.plan import Subset

MOST_TRAIN_POINTS = 2000


def outline(planning: Planning) -> Outline:
    config, work = planning.settings.distribution, []
    if config.train_embeddings and planning.train:
        read_own_embeddings(planning)  # Wrong files are refused before any slow work.
    else:
        work.append(f"{config.encoder} embeds {len(planning.train) + len(planning.test):,} problems.")
    problems = planning.usable[: _core_size(planning)]
    _require_bins(len(planning.test), planning)
    subsets = [Subset(role="core", problems=problems), Subset(role="random", problems=problems)]
    return Outline(subsets=subsets, work=work)


def plan(planning: Planning) -> Planned[DistributionDesign]:
    config, train, test, usable = planning.settings.distribution, planning.train, planning.test, planning.usable
    size, vectors = _core_size(planning), np.concatenate(find_embeddings(planning))
    row = {problem.id: index for index, problem in enumerate(train)}
    usable_rows = [row[problem.id] for problem in usable]
    on_map, centroid = _lay_out(vectors, usable_rows, planning)
    points = on_map if config.space == "tsne" else vectors
    from_centroid = geometry.distance_to_nearest(points, centroid[None], config.space)
    core = [usable[index] for index in sorted(np.argsort(from_centroid[usable_rows], kind="stable")[:size])]
    control = planning.draw(usable, size, "random subset")
    from_core = _by_id(test, from_centroid[len(train) :])
    bins = _bins(from_core, [*core, *control], planning)
    from_train = geometry.distance_to_nearest(points[len(train) :], points[: len(train)], config.space)
    spots = [(x, y) for x, y in on_map.round(4).tolist()]
    design = DistributionDesign(
        embeddings=f"{config.train_embeddings}, {config.test_embeddings}" if config.test_embeddings else config.encoder,
        space=config.space,
        core=tuple(problem.id for problem in core),
        bins=tuple(tuple(problem.id for problem in problems) for problems in bins),
        distance_from_core=from_core,
        distance_from_train=_by_id(test, from_train),
        train_points={one.id: spots[row[one.id]] for one in planning.draw(train, MOST_TRAIN_POINTS, "map")},
        test_points={problem.id: spot for problem, spot in zip(test, spots[len(train) :], strict=True)},
    )
    subsets = [Subset(role="core", problems=core), Subset(role="random", problems=control)]
    files = {subset.name: problem_rows(subset.problems) for subset in subsets}
    for number, problems in enumerate(bins, start=1):
        files[f"bin{number}"] = [asdict(problem) | {"distance": from_core[problem.id]} for problem in problems]
    return Planned(design=design, subsets=subsets, files=files)


def _core_size(planning: Planning) -> int:
    config, count = planning.settings.distribution, len(planning.usable)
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
    vectors: Vectors, usable_rows: list[int], planning: Planning
) -> tuple[Float[np.ndarray, "problems 2"], Float[np.ndarray, " width"]]:
    """Every problem's point on the map, and the core's centroid in the space where distance is taken."""
    config, seed = planning.settings.distribution, zlib.crc32(f"map {planning.settings.data.seed}".encode())
    require_support(
        len(np.unique(vectors[usable_rows], axis=0)) >= config.clusters,
        f"The train problems have too few different embeddings for {config.clusters} clusters.",
    )

    def lay_out() -> dict[str, list]:
        planning.workspace.display.say(f"clustering and mapping {len(vectors):,} embeddings")
        on_map = geometry.map_points(vectors, config.space, seed)
        points = (on_map if config.space == "tsne" else vectors)[usable_rows]
        return {"map": on_map.tolist(), "centroids": geometry.centroids(points, config.clusters, seed).tolist()}

    key = [hashlib.sha256(vectors.tobytes()).hexdigest(), usable_rows, config.space, config.clusters, seed]
    layout = planning.kept("layout", key, lay_out)
    return np.array(layout["map"]), np.array(layout["centroids"][config.cluster - 1])


def _bins(distance: dict[str, float], trained_on: Sequence[Problem], planning: Planning) -> list[list[Problem]]:
    """Bins of a given size are spread evenly from the nearest problem to the farthest."""
    config = planning.settings.distribution
    repeats = {repeat.test.id for repeat in find_repeats(trained_on, planning.test)}
    unseen = sorted((one for one in planning.test if one.id not in repeats), key=lambda one: distance[one.id])
    _require_bins(len(unseen), planning)
    require_support(
        distance[unseen[0].id] < distance[unseen[-1].id], "Every test problem is equally far from the core."
    )
    if repeats:
        planning.notes.append(
            f"{len(repeats):,} test problems repeat one of the core or the random subset, and are in no distance bin."
        )
    if config.bin_size is None:
        return [[unseen[index] for index in part] for part in np.array_split(np.arange(len(unseen)), config.bins)]
    starts = [number * (len(unseen) - config.bin_size) // (config.bins - 1) for number in range(config.bins)]
    return [unseen[start : start + config.bin_size] for start in starts]


def _require_bins(count: int, planning: Planning) -> None:
    config, left_out = planning.settings.distribution, len(planning.test) - count
    size = config.bin_size or LEAST_BIN
    require_support(
        count >= config.bins * size,
        f"A distance bin would be too small: {config.bins} bins of {size:,} need {config.bins * size:,} test problems, "
        f"and there are {count:,}{f' besides {left_out:,} that repeat a training problem' if left_out else ''}. "
        f"Use more test problems, or lower distribution.bins{' or distribution.bin_size' if config.bin_size else ''}.",
    )


def _by_id(problems: Sequence[Problem], distances: Float[np.ndarray, " problems"]) -> dict[str, float]:
    return {problem.id: distance for problem, distance in zip(problems, distances.tolist(), strict=True)}
