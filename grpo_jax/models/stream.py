"""Many sequences as one flat stream of tokens that holds each shared prefix once.

The stream is a prefix tree in depth-first order, so the tokens that follow from token j are j+1 .. reach[j]-1,
and token i attends to token j exactly when j <= i < reach[j].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

Ids = Sequence[int]
SMALLEST_STREAM = 128


class Sequences(NamedTuple):
    """The stream as padded sequences: where their tokens lie in it, and one place among them for each of its own."""

    places: Int[Array | np.ndarray, "*rows sequences length"]
    home: Int[Array | np.ndarray, "*rows tokens"]


class Stream(NamedTuple):
    ids: Int[Array | np.ndarray, "*rows tokens"]
    positions: Int[Array | np.ndarray, "*rows tokens"]
    reach: Int[Array | np.ndarray, "*rows tokens"]
    sequences: Sequences | None = None


def stream_size(tokens: int) -> int:
    """The next rung of the ladder 128, 256, ..., 2048, 2560, ..., 4096, 5120, ...; each rung is one compiled shape."""
    step = SMALLEST_STREAM if tokens <= 2048 else power_of_two(tokens) // 8
    return max(1, -(-tokens // step)) * step


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def build_stream(sequences: Sequence[Ids], size: int) -> tuple[Stream, list[Int[np.ndarray, " length"]]]:
    """Lay out sequences in the order that `fill_streams` gave, and say where each one's tokens lie."""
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


def as_sequences(places: Sequence[Int[np.ndarray, " length"]], size: int, shape: tuple[int, int]) -> Sequences:
    table, home = np.zeros(shape, np.int32), np.zeros(size, np.int32)
    for row, place in enumerate(places):
        table[row, : len(place)], home[place] = place, row * shape[1] + np.arange(len(place))
    return Sequences(table, home)


def shared_length(first: Ids, second: Ids) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
