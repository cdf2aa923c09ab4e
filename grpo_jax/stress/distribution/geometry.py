"""Clusters, distances and a map of embeddings. scikit-learn is slow to import, so it is imported on use."""

from contextlib import AbstractContextManager
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from grpo_jax.stress.distribution.embeddings import Vectors

Space = Literal["embedding", "tsne"]
METRICS = {"embedding": "cosine", "tsne": "euclidean"}
PERPLEXITY = 30


def map_points(vectors: Vectors, space: Space, seed: int) -> Float[np.ndarray, "problems 2"]:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    with _one_thread():
        if space == "tsne":
            return TSNE(perplexity=min(PERPLEXITY, (len(vectors) - 1) / 3), random_state=seed).fit_transform(vectors)
        return PCA(2, random_state=seed).fit_transform(vectors)


def centroids(points: Vectors, count: int, seed: int) -> Float[np.ndarray, "count width"]:
    """Returns the k-means centroids, the largest cluster's first."""
    from sklearn.cluster import KMeans

    with _one_thread():
        means = KMeans(count, n_init=10, random_state=seed).fit(points)
    return means.cluster_centers_[np.argsort(-np.bincount(means.labels_, minlength=count), kind="stable")]


def distance_to_nearest(points: Vectors, others: Vectors, space: Space) -> Float[np.ndarray, " problems"]:
    from sklearn.metrics import pairwise_distances_argmin_min

    points, others = points.astype(np.float64), others.astype(np.float64)
    # Rounded, so that the last bits of a machine's sums do not order problems that are equally far.
    return pairwise_distances_argmin_min(points, others, metric=METRICS[space])[1].round(9)


def _one_thread() -> AbstractContextManager[Any]:
    """Limits OpenMP to one thread. Threads add up in no fixed order, and t-SNE magnifies the smallest difference."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, user_api="openmp")
