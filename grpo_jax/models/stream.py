"""Many sequences as one flat stream of tokens that holds each shared prefix once.

The stream is a prefix tree in depth-first order, so the tokens that follow from token j are j+1 .. reach[j]-1,
and token i attends to token j exactly when j <= i < reach[j].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

Ids = Sequence[int]
SMALLEST_STREAM = 128
OPEN_STREAMS = 8


class Stream(NamedTuple):
    ids: Int[Array | np.ndarray, "*rows tokens"]
    positions: Int[Array | np.ndarray, "*rows tokens"]
    reach: Int[Array | np.ndarray, "*rows tokens"]


@dataclass
class _Filling:
    members: list[int]
    tokens: int = 0
    least: float = 0


def stream_size(tokens: int) -> int:
    """The next rung of the ladder 128, 256, 384, 512, 768, 1024, 1536, ...; each rung is one compiled shape."""
    size = max(SMALLEST_STREAM, 1 << (tokens - 1).bit_length())
    return size * 3 // 4 if size >= 4 * SMALLEST_STREAM and tokens <= size * 3 // 4 else size


def fill_streams(
    sequences: Sequence[Ids], budget: int, least_sizes: Sequence[float] | None = None
) -> list[tuple[list[int], int]]:
    """Share sequences out among streams of `budget` tokens: for each stream, their indices and the size it needs.

    A sequence is never split, so one that is longer than the budget gets a stream to itself. However much is
    shared, a stream's size is at least the sum of its members' `least_sizes`.
    """
    streams: list[_Filling] = []
    for index in sorted(range(len(sequences)), key=lambda index: tuple(sequences[index])):
        sequence, least = sequences[index], least_sizes[index] if least_sizes else 0
        # The newest stream shares the most; a short sequence may still fit the gap in an earlier one.
        for stream in reversed(streams[-OPEN_STREAMS:]):
            added = len(sequence) - _shared_length(sequences[stream.members[-1]], sequence)
            if max(stream.tokens + added, stream.least + least) <= budget:
                break
        else:
            stream, added = _Filling([]), len(sequence)
            streams.append(stream)
        stream.members.append(index)
        stream.tokens += added
        stream.least += least
    return [(stream.members, max(stream.tokens, math.ceil(stream.least))) for stream in streams]


def build_stream(sequences: Sequence[Ids], size: int) -> tuple[Stream, list[Int[np.ndarray, " length"]]]:
    """Lay out sequences in the order that `fill_streams` gave, and say where each one's tokens lie."""
    ids, positions = np.zeros(size, np.int32), np.zeros(size, np.int32)
    reach = np.arange(1, size + 1, dtype=np.int32)  # Padding attends to itself alone.
    places: list[np.ndarray] = []
    previous: Ids = ()
    place, used = np.zeros(0, np.int32), 0
    for sequence in sequences:
        shared = _shared_length(previous, sequence)
        added = np.arange(used, used + len(sequence) - shared, dtype=np.int32)
        ids[added], positions[added] = sequence[shared:], np.arange(shared, len(sequence))
        place, previous, used = np.concatenate([place[:shared], added]), sequence, used + len(added)
        reach[place] = used
        places.append(place)
    return Stream(ids, positions, reach), places


def _shared_length(first: Ids, second: Ids) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
