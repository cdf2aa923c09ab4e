"""Many sequences as one flat stream of tokens that holds each shared prefix once.

The stream is a prefix tree in depth-first order, so the tokens that follow from token j are j+1 .. reach[j]-1,
and token i attends to token j exactly when j <= i < reach[j].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

Ids = Sequence[int]


class Stream(NamedTuple):
    """Token ids with their positions, and the `reach` that stands for their attention mask."""

    ids: Int[Array | np.ndarray, "*rows tokens"]
    positions: Int[Array | np.ndarray, "*rows tokens"]
    reach: Int[Array | np.ndarray, "*rows tokens"]


def build_stream(sequences: Sequence[Ids], size: int) -> tuple[Stream, list[Int[np.ndarray, " length"]]]:
    """Builds a stream from sequences in the order that `fill_streams` gave, with each one's token indices in it."""
    ids, positions = np.zeros(size, np.int32), np.zeros(size, np.int32)
    reach = np.arange(1, size + 1, dtype=np.int32)  # Padding attends to itself alone.
    places: list[np.ndarray] = []
    previous: Ids = ()
    place, used = np.zeros(0, np.int32), 0
    for sequence in sequences:
        shared = shared_length(previous, sequence)
        added = np.arange(used, used + len(sequence) - shared, dtype=np.int32)
        ids[added], positions[added] = sequence[shared:], np.arange(shared, len(sequence))
        place, previous, used = np.concatenate([place[:shared], added]), sequence, used + len(added)
        reach[place] = used
        places.append(place)
    return Stream(ids, positions, reach), places


def shared_length(first: Ids, second: Ids) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
