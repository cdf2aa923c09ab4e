"""Examples into micro-batches: one stream of tokens for each row of the mesh, with shared prefixes held once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from grpo_jax.models.filling import fill_streams
from grpo_jax.models.stream import SMALLEST_STREAM, Ids, Stream, as_sequences, build_stream, power_of_two, stream_size

# Completions that begin alike share stream tokens, so a stream can score more tokens than it holds.
SCORED_PER_TOKEN = 2
# Gathered into padded sequences for a fused attention kernel, a stream grows at most about this many times.
GATHERED_PER_TOKEN = 8


class Example(NamedTuple):
    prompt: Ids
    completion: Ids


class Inputs(NamedTuple):
    """The token `targets[n]` is scored from the hidden state at `sources[n]` of the stream."""

    stream: Stream
    sources: Int[Array | np.ndarray, "*rows scored"]
    targets: Int[Array | np.ndarray, "*rows scored"]


@dataclass(frozen=True)
class MicroBatch:
    """`spans` says where each example's scored tokens lie, by the example's index. `tokens` are not padding."""

    inputs: Inputs
    spans: dict[int, tuple[int, slice]]
    tokens: int

    def spread(self, values: Sequence[float | np.ndarray] | np.ndarray) -> Float[np.ndarray, "rows scored"]:
        """Lay out a value, or a value a token, for each example. Padding gets 0."""
        table = np.zeros(self.inputs.targets.shape, np.float32)
        for example, span in self.spans.items():
            table[span] = values[example]
        return table

    def collect(self, table: Float[Array, "rows scored"]) -> dict[int, Float[np.ndarray, " length"]]:
        values = np.asarray(table)
        return {example: values[span] for example, span in self.spans.items()}


def pack(examples: Sequence[Example], budget: int, rows: int, *, gathered: bool = False) -> list[MicroBatch]:
    """With `gathered`, each stream also says how to lay it out as padded sequences."""
    # A completion's last token is scored, but nothing is scored from it.
    sequences = [[*prompt, *completion[:-1]] for prompt, completion in examples]
    scored, longest = [len(example.completion) for example in examples], max(map(len, sequences))
    length = max(SMALLEST_STREAM, power_of_two(longest))
    least = [max(count / SCORED_PER_TOKEN, gathered * length / GATHERED_PER_TOKEN) for count in scored]
    streams = _fill_rows(sequences, least, max(budget, stream_size(longest)), rows)
    most_members = power_of_two(max(len(indices) for indices, _ in streams))
    batches = []
    for start in range(0, len(streams), rows):
        group = streams[start : start + rows]
        group += [([], 0)] * (rows - len(group))
        size = stream_size(max(tokens for _, tokens in group))
        built, spans, used = [], {}, 0
        for row, (indices, _) in enumerate(group):
            stream, places = build_stream([sequences[index] for index in indices], size)
            if gathered:
                stream = stream._replace(sequences=as_sequences(places, size, (most_members, length)))
            sources, targets = np.zeros((2, SCORED_PER_TOKEN * size), np.int32)
            for index, place, end in zip(indices, places, accumulate(scored[i] for i in indices), strict=True):
                span = slice(end - scored[index], end)
                sources[span], targets[span] = place[-scored[index] :], examples[index].completion
                spans[index] = (row, span)
            built.append(Inputs(stream, sources, targets))
            used += max((int(place[-1]) + 1 for place in places), default=0)
        batches.append(MicroBatch(jax.tree.map(lambda *parts: np.stack(parts), *built), spans, used))
    return batches


def largest_inputs(budget: int, longest: int, rows: int, gathered: bool) -> Inputs:
    """A micro-batch of the largest shape that `pack` makes of sequences of up to `longest` tokens."""
    size = max(budget, stream_size(longest))
    stream, _ = build_stream([], size)
    if gathered:
        length = max(SMALLEST_STREAM, power_of_two(longest))
        members = power_of_two(max(1, GATHERED_PER_TOKEN * size // length))
        stream = stream._replace(sequences=as_sequences([], size, (members, length)))
    scored = np.zeros(SCORED_PER_TOKEN * size, np.int32)
    return jax.tree.map(lambda row: np.stack([row] * rows), Inputs(stream, scored, scored))


def _fill_rows(sequences: list[list[int]], least: list[float], budget: int, rows: int) -> list[tuple[list[int], int]]:
    """Full streams; and for a last micro-batch that would leave rows empty, the smallest that still hold it."""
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
