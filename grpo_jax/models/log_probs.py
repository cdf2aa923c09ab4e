"""Log-probs of chosen tokens. Logits exist only one chunk of the vocabulary at a time, in both passes."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from grpo_jax.models.attention import MASKED
from grpo_jax.models.decoder import Hidden
from grpo_jax.models.products import product

VOCAB_CHUNK = 2048
Head = Float[Array, "vocab width"]


def token_log_probs(
    hidden: Hidden,
    head: Head,
    sources: Int[Array, " scored"],
    targets: Int[Array, " scored"],
    *,
    temperature: float,
    vocabulary: int,
    dtype: DTypeLike,
) -> Float[Array, " scored"]:
    """log softmax(hidden[source] · head / temperature)[target], over the first `vocabulary` rows of the head."""
    chosen = product("nd,nd->n", hidden[sources], head[targets], dtype) / temperature
    return chosen - _log_normaliser(hidden, head, temperature, vocabulary, dtype)[sources]


def _chunk(
    index: Array, hidden: Hidden, head: Head, temperature: float, vocabulary: int, dtype: DTypeLike
) -> tuple[Array, Float[Array, "chunk width"], Float[Array, "tokens chunk"]]:
    size = min(VOCAB_CHUNK, vocabulary)
    # The last chunk is moved back to end at the vocabulary's end, and what it repeats is masked.
    start = jnp.minimum(index * size, vocabulary - size)
    rows = jax.lax.dynamic_slice_in_dim(head, start, size)
    logits = product("td,vd->tv", hidden, rows, dtype) / temperature
    return start, rows, jnp.where(start + jnp.arange(size) >= index * size, logits, MASKED)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def _log_normaliser(
    hidden: Hidden, head: Head, temperature: float, vocabulary: int, dtype: DTypeLike
) -> Float[Array, " tokens"]:
    def of_chunk(index: Array) -> Array:
        return jax.nn.logsumexp(_chunk(index, hidden, head, temperature, vocabulary, dtype)[2], axis=-1)

    return jax.nn.logsumexp(jax.lax.map(of_chunk, jnp.arange(-(-vocabulary // VOCAB_CHUNK))), axis=0)


def _forward(
    hidden: Hidden, head: Head, temperature: float, vocabulary: int, dtype: DTypeLike
) -> tuple[Array, tuple[Array, ...]]:
    log_normaliser = _log_normaliser(hidden, head, temperature, vocabulary, dtype)
    return log_normaliser, (hidden, head, log_normaliser)


def _backward(
    temperature: float, vocabulary: int, dtype: DTypeLike, saved: tuple[Array, ...], cotangent: Array
) -> tuple[Hidden, Head]:
    hidden, head, log_normaliser = saved

    def add_chunk(index: Array, totals: tuple[Hidden, Head]) -> tuple[Hidden, Head]:
        d_hidden, d_head = totals
        start, rows, logits = _chunk(index, hidden, head, temperature, vocabulary, dtype)
        d_logits = jnp.exp(logits - log_normaliser[:, None]) * (cotangent / temperature)[:, None]
        d_rows = jax.lax.dynamic_slice_in_dim(d_head, start, len(rows)) + product("tv,td->vd", d_logits, hidden, dtype)
        return (
            d_hidden + product("tv,vd->td", d_logits, rows, dtype),
            jax.lax.dynamic_update_slice_in_dim(d_head, d_rows.astype(head.dtype), start, axis=0),
        )

    chunks = -(-vocabulary // VOCAB_CHUNK)
    return jax.lax.fori_loop(0, chunks, add_chunk, (jnp.zeros_like(hidden), jnp.zeros_like(head)))


_log_normaliser.defvjp(_forward, _backward)
