"""Attention over a stream, by whichever kernel suits the device."""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, Float

from grpo_jax.kernels.blockwise import blockwise_attention
from grpo_jax.models.stream import Stream

Kernel = Literal["blockwise", "splash", "cudnn"]


def stream_attention(
    queries: Float[Array, "tokens heads dim"],
    keys: Float[Array, "tokens kv_heads dim"],
    values: Float[Array, "tokens kv_heads dim"],
    stream: Stream,
    kernel: Kernel,
) -> Float[Array, "tokens heads dim"]:
    """Each token attends to its own prefix. Products run in the type of the keys."""
    if kernel == "blockwise":
        return blockwise_attention(queries, keys, values, jnp.asarray(stream.reach))
    from grpo_jax.kernels import fused_attention  # Pallas is slow to import.

    assert stream.sequences is not None
    fused = fused_attention.splash_kernel if kernel == "splash" else fused_attention.cudnn_kernel
    return fused_attention.gathered_attention(fused, queries, keys, values, stream.sequences)
