"""The order of the training data. It is a function of the seed and a cursor, so a run resumes exactly."""

from functools import lru_cache

import numpy as np


def draw(count: int, *, cursor: int, size: int, seed: int) -> list[int]:
    """The next `count` indices below `size`. Each epoch is a fresh shuffle, and a draw may cross into the next."""
    return [int(_shuffle(size, seed, place // size)[place % size]) for place in range(cursor, cursor + count)]


@lru_cache(maxsize=2)
def _shuffle(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)
