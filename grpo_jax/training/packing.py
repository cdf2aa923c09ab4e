"""Examples into micro-batches: one stream of tokens for each device, with shared prefixes held once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from grpo_jax.models.stream import Ids, Stream, build_stream, fill_streams, stream_size

# Completions that begin alike share stream tokens, so a stream can score more tokens than it holds.
SCORED_PER_TOKEN = 2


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
    """`spans` says where each example's scored tokens lie, by the example's index."""

    inputs: Inputs
    spans: dict[int, tuple[int, slice]]

    def spread(self, values: Sequence[float | np.ndarray] | np.ndarray) -> Float[np.ndarray, "rows scored"]:
        """Lay out a value, or a value a token, for each example. Padding gets 0."""
        table = np.zeros(self.inputs.targets.shape, np.float32)
        for example, span in self.spans.items():
            table[span] = values[example]
        return table

    def collect(self, table: Float[Array, "rows scored"]) -> dict[int, Float[np.ndarray, " length"]]:
        values = np.asarray(table)
        return {example: values[span] for example, span in self.spans.items()}


def pack(examples: Sequence[Example], budget: int, rows: int) -> list[MicroBatch]:
    # A completion's last token is scored, but nothing is scored from it.
    sequences = [[*prompt, *completion[:-1]] for prompt, completion in examples]
    scored = [len(example.completion) for example in examples]
    budget = max(budget, stream_size(max(map(len, sequences), default=0)))
    streams = fill_streams(sequences, budget, least_sizes=[count / SCORED_PER_TOKEN for count in scored])
    batches = []
    for start in range(0, len(streams), rows):
        group = streams[start : start + rows]
        group += [([], 0)] * (rows - len(group))
        size = stream_size(max(tokens for _, tokens in group))
        built, spans = [], {}
        for row, (indices, _) in enumerate(group):
            stream, places = build_stream([sequences[index] for index in indices], size)
            sources, targets = np.zeros((2, SCORED_PER_TOKEN * size), np.int32)
            for index, place, end in zip(indices, places, accumulate(scored[i] for i in indices), strict=True):
                span = slice(end - scored[index], end)
                sources[span], targets[span] = place[-scored[index] :], examples[index].completion
                spans[index] = (row, span)
            built.append(Inputs(stream, sources, targets))
        batches.append(MicroBatch(jax.tree.map(lambda *parts: np.stack(parts), *built), spans))
    return batches
