"""Wraps the C++ kernels as JAX functions, through XLA's FFI."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Num

from grpo_jax.kernels.cpu.library import TYPES
from grpo_jax.kernels.interface import Grouped, Heads, KeyValues
from grpo_jax.kernels.saving import saved


def matrix_product(subscripts: str, left: Array, right: Array, dtype: DTypeLike) -> Float[Array, "rows columns"]:
    """Multiplies two matrices by einsum subscripts, whose result must have the left one's axis first."""
    first, second, result = subscripts.replace("->", ",").split(",")
    if jnp.dtype(dtype).name not in TYPES:
        raise TypeError(f"The CPU kernels multiply in float32 or bfloat16, not {jnp.dtype(dtype)}.")
    rows, columns = first.index(result[0]), second.index(result[1])
    return jax.ffi.ffi_call("grpo_jax_product", floats(left.shape[rows], right.shape[columns]))(
        left, right, left_axis=1 - rows, right_axis=1 - columns, bfloat16=bool(jnp.dtype(dtype) == jnp.bfloat16)
    )


class PagedKeyValues(NamedTuple):
    """A paged KV cache, of which row r sees entry `entries[r]` from token `firsts[r]` up to `lengths[r]`."""

    keys: Num[Array, "entries pages kv_heads dim page"]
    values: Num[Array, "entries pages kv_heads page dim"]
    entries: Int[Array, " rows"]
    lengths: Int[Array, " rows"]
    firsts: Int[Array, " rows"]


def paged_attention(queries: Grouped, *caches: PagedKeyValues) -> Grouped:
    """Attends with one softmax over what each row sees of all the caches. The queries are already scaled."""
    return jax.ffi.ffi_call("grpo_jax_paged_attention", floats(*queries.shape))(queries, *jax.tree.leaves(caches))


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


@jax.custom_vjp
def stream_attention(queries: Heads, keys: KeyValues, values: KeyValues, mask: Int[Array, "3 tokens"]) -> Heads:
    """Computes `blockwise_attention` for queries that are already scaled. `mask` stacks the reach and the window."""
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
