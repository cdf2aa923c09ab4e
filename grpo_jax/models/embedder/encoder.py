"""Texts into unit vectors, as sentence-transformers gives them, with no torch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float

from grpo_jax.errors import require
from grpo_jax.models.embedder import DEFAULT_MODEL
from grpo_jax.models.embedder.mpnet import PAD_ID, MPNet
from grpo_jax.models.embedder.source import EncoderSource

# One compiled shape for each length, and all hold about the same number of tokens.
LENGTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512)
BATCH_TOKENS = 768

_encode = jax.jit(MPNet.__call__)


def embed(
    texts: Sequence[str], model: str = DEFAULT_MODEL, on_progress: Callable[[int], None] = lambda count: None
) -> Float[np.ndarray, "texts width"]:
    """`model` is a hub id or a folder. `on_progress` gets the number of texts in each batch that is finished."""
    require(not isinstance(texts, str) and len(texts), "embed takes a list of one or more texts.")
    source = EncoderSource(model)
    tokens = source.tokenize(list(texts))
    network = source.load()
    vectors = np.empty((len(texts), network.words[...].shape[1]), np.float32)
    for shape, members in _batches([len(text) for text in tokens]):
        ids = np.full(shape, PAD_ID, np.int32)
        lengths = np.ones(len(ids), np.int32)  # A spare row needs one token to attend to.
        for row, index in enumerate(members):
            lengths[row] = len(tokens[index])
            ids[row, : lengths[row]] = tokens[index]
        vectors[members] = np.asarray(_encode(network, ids, lengths))[: len(members)]
        on_progress(len(members))
    return vectors


def _batches(lengths: list[int]) -> Iterator[tuple[tuple[int, int], list[int]]]:
    """Each batch's shape, and the indices of its texts."""
    by_rung = defaultdict(list)
    for index, length in enumerate(lengths):
        by_rung[next((rung for rung in LENGTHS if rung >= length), length)].append(index)
    for rung, members in sorted(by_rung.items()):
        rows = max(BATCH_TOKENS // rung, 1)
        for start in range(0, len(members), rows):
            yield (rows, rung), members[start : start + rows]
