"""The kernels for attention over a stream, as one differentiable function."""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from grpo_jax.kernels.cpu.calls import floats
from grpo_jax.kernels.interface import Heads, KeyValues
from grpo_jax.kernels.saving import saved


@jax.custom_vjp
def stream_attention(queries: Heads, keys: KeyValues, values: KeyValues, mask: Int[Array, "3 tokens"]) -> Heads:
    """`blockwise_attention`, for queries that are already scaled. `mask` stacks the reach and the window."""
    return _attend_forward(queries, keys, values, mask)[0]


def _attend_forward(queries: Heads, keys: KeyValues, values: KeyValues, mask: Array) -> tuple[Heads, tuple[Array, ...]]:
    tokens, heads, _ = queries.shape
    call = jax.ffi.ffi_call("grpo_jax_stream_attention", (floats(*queries.shape), floats(heads, tokens)))
    output, log_total = map(saved, call(queries, keys, values, mask))
    return output, (queries, keys, values, mask, output, log_total)


def _attend_backward(kept: tuple[Array, ...], cotangent: Heads) -> tuple[Heads, KeyValues, KeyValues, None]:
    queries, keys, values, mask, output, log_total = kept
    call = jax.ffi.ffi_call("grpo_jax_stream_attention_gradient", [floats(*queries.shape)] * 3)
    d_queries, *by_head = call(queries, keys, values, mask, cotangent, log_total, (cotangent * output).sum(axis=-1).T)
    by_group = (x.reshape(*keys.shape[:2], -1, keys.shape[2]) for x in by_head)
    d_keys, d_values = (reduce(jnp.add, jnp.unstack(x, axis=2)).astype(keys.dtype) for x in by_group)
    return d_queries, d_keys, d_values, None


stream_attention.defvjp(_attend_forward, _attend_backward)
