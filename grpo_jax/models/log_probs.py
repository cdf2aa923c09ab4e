"""Log-probs of chosen tokens. Logits exist only one chunk of the vocabulary at a time, in both passes."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from grpo_jax.kernels.cpu.slicing import slice_weight
from grpo_jax.kernels.interface import MASKED
from grpo_jax.kernels.products import product, summed_outer
from grpo_jax.models.decoder import Hidden
from grpo_jax.runtime.sharding import first_own_row, join_over_tensor, sum_over_tensor

VOCAB_CHUNK = 2048
Head = Float[Array, "vocab width"]
Indices = Int[Array, " scored"]
Scored = Float[Array, " scored"]


@dataclass(frozen=True, kw_only=True)
class SoftmaxSettings:
    """How logits are formed: at `temperature`, over the head's first `vocabulary` rows, with products in `dtype`."""

    temperature: float
    vocabulary: int
    dtype: str


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def token_log_probs(hidden: Hidden, head: Head, sources: Indices, targets: Indices, softmax: SoftmaxSettings) -> Scored:
    """log softmax(hidden[source] · head / temperature)[target], for each pair of a source and a target.

    Under tensor parallelism, `head` is this device's share of the rows.
    """
    return _forward(hidden, head, sources, targets, softmax)[0]


def _chunks(head: Head) -> int:
    return -(-len(head) // VOCAB_CHUNK)


def _chunk(
    index: Array, hidden: Hidden, head: Head, targets: Indices, softmax: SoftmaxSettings
) -> tuple[Array, Float[Array, "chunk width"], Float[Array, "tokens chunk"], Indices]:
    """Computes one chunk of logits.

    Returns its first row, its rows, its logits, and each target's column, which is out of range in the other chunks.
    """
    size, first = min(VOCAB_CHUNK, len(head)), first_own_row(len(head))
    # The last chunk is moved back to end at the head's end, and what it repeats is masked.
    start = jnp.minimum(index * size, len(head) - size)
    rows = slice_weight(head, start, partial(jax.lax.dynamic_slice_in_dim, slice_size=size))

    def counted(row: Array) -> Array:
        return (row >= index * size) & (row < start + size) & (first + row < softmax.vocabulary)

    logits = product("td,vd->tv", hidden, rows, softmax.dtype) / softmax.temperature
    logits = jnp.where(counted(start + jnp.arange(size)), logits, MASKED)
    return start, rows, logits, jnp.where(counted(targets - first), targets - first - start, size)


def _forward(
    hidden: Hidden, head: Head, sources: Indices, targets: Indices, softmax: SoftmaxSettings
) -> tuple[Scored, tuple[Array, ...]]:
    def of_chunk(index: Array) -> tuple[Array, Scored]:
        _, _, logits, columns = _chunk(index, hidden, head, targets, softmax)
        return jax.nn.logsumexp(logits, axis=-1), logits.at[sources, columns].get(mode="fill", fill_value=0)

    masses, chosen = jax.lax.map(of_chunk, jnp.arange(_chunks(head)))
    log_normaliser = jax.nn.logsumexp(join_over_tensor(masses, axis=0), axis=0)
    log_probs = sum_over_tensor(chosen.sum(axis=0)) - log_normaliser[sources]
    return log_probs, (hidden, head, sources, targets, log_normaliser)


def _backward(softmax: SoftmaxSettings, saved: tuple[Array, ...], cotangent: Scored) -> tuple[Hidden, Head, None, None]:
    hidden, head, sources, targets, log_normaliser = saved
    cotangent = sum_over_tensor(cotangent) / softmax.temperature
    by_source = jax.ops.segment_sum(cotangent, sources, len(hidden))

    def add_chunk(index: Array, totals: tuple[Hidden, Head]) -> tuple[Hidden, Head]:
        d_hidden, d_head = totals
        start, rows, logits, columns = _chunk(index, hidden, head, targets, softmax)
        # One-hot minus softmax is formed in float32: for a confident token, bfloat16 would lose the difference.
        d_logits = -jnp.exp(logits - log_normaliser[:, None]) * by_source[:, None]
        d_logits = d_logits.at[sources, columns].add(cotangent, mode="drop")
        d_rows = jax.lax.dynamic_slice_in_dim(d_head, start, len(rows)) + summed_outer(d_logits, hidden, softmax.dtype)
        d_head = jax.lax.dynamic_update_slice_in_dim(d_head, d_rows.astype(head.dtype), start, axis=0)
        return d_hidden + product("tv,vd->td", d_logits, rows, softmax.dtype), d_head

    d_hidden, d_head = jax.lax.fori_loop(0, _chunks(head), add_chunk, (jnp.zeros_like(hidden), jnp.zeros_like(head)))
    return d_hidden, d_head, None, None


token_log_probs.defvjp(_forward, _backward)
