"""Packs examples into micro-batches: one stream of tokens for each row of the mesh, with shared prefixes held once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from grpo_jax.models.bin_packing import fill_streams
from grpo_jax.models.stream import Ids, Stream, build_stream
from grpo_jax.runtime.sizes import stream_size

# Completions that begin alike share stream tokens, so a stream can score more tokens than it holds.
SCORED_PER_TOKEN = 2


class TokenizedExample(NamedTuple):
    prompt: Ids
    completion: Ids

    @property
    def fed(self) -> list[int]:
        """The tokens that the model is fed: all but the completion's last, from which nothing is predicted."""
        return [*self.prompt, *self.completion[:-1]]


class ModelInputs(NamedTuple):
    """The arrays of a forward pass. Token `targets[n]` is scored from the stream's hidden state at `sources[n]`."""

    stream: Stream
    sources: Int[Array | np.ndarray, "*rows scored"]
    targets: Int[Array | np.ndarray, "*rows scored"]


@dataclass(frozen=True)
class MicroBatch:
    """Packed examples. `spans` locates each one's scored tokens, by its index. `tokens` counts all but padding."""

    inputs: ModelInputs
    spans: dict[int, tuple[int, slice]]
    tokens: int

    def spread(self, values: Sequence[float | np.ndarray] | np.ndarray) -> Float[np.ndarray, "rows scored"]:
        """Lays out a value, or a value a token, for each example. Padding gets 0."""
        table = np.zeros(self.inputs.targets.shape, np.float32)
        for example, span in self.spans.items():
            table[span] = values[example]
        return table

    def collect(self, table: Float[Array, "rows scored"]) -> dict[int, Float[np.ndarray, " length"]]:
        values = np.asarray(table)
        return {example: values[span] for example, span in self.spans.items()}


def pack(examples: Sequence[TokenizedExample], budget: int, rows: int, lane: int | None = None) -> list[MicroBatch]:
    """Packs examples into micro-batches of `rows` streams of up to `budget` tokens.

    With a `lane`, a stream is made of lanes of that many tokens, which share none, and has one of two sizes.
    """
    sequences = [example.fed for example in examples]
    least = [len(example.completion) / SCORED_PER_TOKEN for example in examples]
    if lane:
        waiting, batches = [members for members, _ in fill_streams(sequences, lane, least)], []
        small, full = lane_counts(budget, lane)
        while waiting:
            count = rows * (small if 2 * len(waiting) <= rows * full else full)
            taken, waiting = (waiting + [[]] * count)[:count], waiting[count:]
            batches.append(_micro_batch(examples, [taken[row::rows] for row in range(rows)], lane))
        return batches
    streams = _fill_rows(sequences, least, max(budget, stream_size(max(map(len, sequences)))), rows)
    groups = [(streams[start : start + rows] + [([], 0)] * rows)[:rows] for start in range(0, len(streams), rows)]
    return [
        _micro_batch(examples, [[members] for members, _ in group], stream_size(max(tokens for _, tokens in group)))
        for group in groups
    ]


def lane_counts(budget: int, lane: int) -> tuple[int, int]:
    """Returns the number of lanes in a small stream, which takes what is left over, and in a full one."""
    return max(1, budget // lane // 4), max(1, budget // lane)


def blank_micro_batch(rows: int, lanes: int, lane: int) -> MicroBatch:
    return _micro_batch([], [[[]] * lanes] * rows, lane)


def _micro_batch(examples: Sequence[TokenizedExample], members: list[list[list[int]]], lane: int) -> MicroBatch:
    """Builds a micro-batch. `members` holds, for each lane of each row, the indices of its examples."""
    built, spans, used = [], {}, 0
    for row, lanes in enumerate(members):
        sources, targets = np.zeros((2, SCORED_PER_TOKEN * lane * len(lanes)), np.int32)
        streams, end = [], 0
        for first, indices in zip(range(0, lane * len(lanes), lane), lanes, strict=True):
            stream, places = build_stream([examples[index].fed for index in indices], lane)
            streams.append(stream._replace(reach=stream.reach + first))
            for index, place in zip(indices, places, strict=True):
                completion = examples[index].completion
                span = slice(end, end + len(completion))
                sources[span], targets[span] = first + place[-len(completion) :], completion
                spans[index], end = (row, span), span.stop
            used += max((int(place[-1]) + 1 for place in places), default=0)
        built.append(ModelInputs(Stream._make(map(np.concatenate, zip(*streams, strict=True))), sources, targets))
    return MicroBatch(jax.tree.map(lambda *parts: np.stack(parts), *built), spans, used)


def _fill_rows(sequences: list[list[int]], least: list[float], budget: int, rows: int) -> list[tuple[list[int], int]]:
    """Packs full streams. A last micro-batch that would leave rows empty gets the smallest streams that hold it."""
    streams = fill_streams(sequences, budget, least)
    if not (last := len(streams) % rows):
        return streams
    rest = [index for indices, _ in streams[-last:] for index in indices]
    size = stream_size(sum(tokens for _, tokens in streams[-last:]) // rows)
    while size < budget:
        spread = fill_streams([sequences[index] for index in rest], size, [least[index] for index in rest])
        if len(spread) <= rows:
            return streams[:-last] + [([rest[member] for member in members], tokens) for members, tokens in spread]
        size = stream_size(size + 1)
    return streams
