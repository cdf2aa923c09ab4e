"""Attention over a stream on a CPU, block by block with a running softmax. Wholly masked blocks are skipped."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from grpo_jax.kernels.cpu.calls import stream_attention
from grpo_jax.kernels.cpu.library import has_kernels
from grpo_jax.kernels.interface import MASKED, SlidingWindow
from grpo_jax.kernels.products import product
from grpo_jax.kernels.saving import saved

# It stays in the processor's cache.
BLOCK = 128

Queries = Float[Array, "blocks kv_heads rows dim"]
Keys = Float[Array, "blocks kv_heads block dim"]


class StreamMask(NamedTuple):
    """The attention mask of a stream, as each token's reach and sliding window, cut into blocks."""

    reach: Int[Array, "blocks block"]
    positions: Int[Array, "blocks block"]
    ends: Int[Array, "blocks block"]


def blockwise_attention(
    queries: Float[Array, "tokens heads dim"],
    keys: Float[Array, "tokens kv_heads dim"],
    values: Float[Array, "tokens kv_heads dim"],
    reach: Int[Array, " tokens"],
    window: SlidingWindow | None = None,
) -> Float[Array, "tokens heads dim"]:
    """Computes `StreamAttention` on a CPU, with the C++ kernel if it is built and with XLA otherwise."""
    tokens, heads, dim = queries.shape
    mask = jnp.stack([reach, *(window or SlidingWindow(jnp.zeros_like(reach), jnp.ones_like(reach)))])
    if has_kernels(keys.dtype):
        return stream_attention(queries * dim**-0.5, keys, values, mask)
    kv_heads = keys.shape[1]
    block = math.gcd(tokens, BLOCK)

    def in_blocks(x: Array) -> Array:
        return x.reshape(-1, block, kv_heads, x.shape[1] // kv_heads, dim).transpose(0, 2, 3, 1, 4)

    blocked = (in_blocks(x).reshape(tokens // block, kv_heads, -1, dim) for x in (queries * dim**-0.5, keys, values))
    output = _attend(*blocked, StreamMask(*mask.reshape(3, -1, block)))
    return output.reshape(-1, heads, block, dim).transpose(0, 2, 1, 3).reshape(tokens, heads, dim)


def _visible_blocks(mask: StreamMask) -> tuple[Int[Array, "blocks blocks"], Int[Array, " blocks"]]:
    """Lists the key blocks for each query block, the visible ones first, and counts those."""
    index = jnp.arange(len(mask.reach))
    visible = (index <= index[:, None]) & (mask.reach.max(axis=1) > index[:, None] * mask.reach.shape[1])
    visible &= mask.positions.min(axis=1)[:, None] < mask.ends.max(axis=1)
    return jnp.argsort(~visible, axis=1), visible.sum(axis=1)


def _seen(mask: StreamMask, rows: int, row: Array, column: Array) -> Bool[Array, "rows block"]:
    block = mask.reach.shape[1]
    place = (jnp.arange(rows) % block)[:, None]
    i = row * block + place
    in_window = mask.positions[row][place] < mask.ends[column]
    return (column * block + jnp.arange(block) <= i) & (i < mask.reach[column]) & in_window


@jax.custom_vjp
def _attend(queries: Queries, keys: Keys, values: Keys, mask: StreamMask) -> Queries:
    return _attend_forward(queries, keys, values, mask)[0]


def _attend_forward(queries: Queries, keys: Keys, values: Keys, mask: StreamMask) -> tuple[Queries, tuple[Any, ...]]:
    columns, counts = _visible_blocks(mask)

    def attend_row(row: Array) -> tuple[Array, Array]:
        query = queries[row]

        def add_block(nth: Array, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            peak, total, output = running
            column = columns[row, nth]
            scores = product("hqd,hkd->hqk", query, keys[column], keys.dtype)
            scores = jnp.where(_seen(mask, query.shape[1], row, column), scores, MASKED)
            new_peak = jnp.maximum(peak, scores.max(axis=-1, keepdims=True))
            weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
            output = output * decay + product("hqk,hkd->hqd", weights, values[column], keys.dtype)
            return new_peak, total * decay + weights.sum(axis=-1, keepdims=True), output

        zeros = jnp.zeros_like(query[..., :1])
        peak, total, output = jax.lax.fori_loop(0, counts[row], add_block, (zeros + MASKED, zeros, zeros * query))
        return output / total, peak + jnp.log(total)

    output, log_total = map(saved, jax.lax.map(attend_row, jnp.arange(len(queries))))
    return output, (queries, keys, values, mask, output, log_total)


def _attend_backward(kept: tuple[Any, ...], cotangent: Queries) -> tuple[Queries, Keys, Keys, None]:
    """Computes the gradient.

    Scores are held transposed, so that every product sums over its left operand's last axis, as a CPU needs.
    """
    queries, keys, values, mask, output, log_total = kept
    columns, counts = _visible_blocks(mask)
    expected, log_total = (cotangent * output).sum(axis=-1)[:, :, None], log_total.swapaxes(2, 3)
    times, turned_keys = partial(product, dtype=keys.dtype), keys.swapaxes(2, 3)

    def differentiate_row(totals: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        query, d_output = queries[row], cotangent[row]

        def add_block(nth: Array, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            d_query, d_keys, d_values = running
            column = columns[row, nth]
            scores = times("hkd,hqd->hkq", keys[column], query)
            weights = jnp.exp(jnp.where(_seen(mask, query.shape[1], row, column).T, scores, MASKED) - log_total[row])
            d_scores = weights * (times("hkd,hqd->hkq", values[column], d_output) - expected[row])
            return (
                d_query + times("hdk,hkq->hdq", turned_keys[column], d_scores),
                d_keys.at[column].add(times("hkq,hqd->hkd", d_scores, query)),
                d_values.at[column].add(times("hkq,hqd->hkd", weights, d_output)),
            )

        start = (jnp.zeros_like(query).swapaxes(1, 2), *totals)
        d_query, d_keys, d_values = jax.lax.fori_loop(0, counts[row], add_block, start)
        return (d_keys, d_values), d_query

    zeros = jnp.zeros(keys.shape, jnp.float32)
    (d_keys, d_values), d_queries = jax.lax.scan(differentiate_row, (zeros, zeros), jnp.arange(len(queries)))
    return d_queries.swapaxes(2, 3), d_keys.astype(keys.dtype), d_values.astype(values.dtype), None


_attend.defvjp(_attend_forward, _attend_backward)
