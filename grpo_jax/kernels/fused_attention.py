"""Attention by an accelerator's own kernel. These know only causal masks, so the stream is gathered into sequences."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jaxtyping import Array, Float

from grpo_jax.kernels.blockwise import SAVED
from grpo_jax.models.stream import Sequences
from grpo_jax.runtime.sharding import compiling_for_cpu

Batched = Float[Array, "sequences length heads dim"]
LARGEST_SPLASH_BLOCK = 512


def gathered_attention(
    kernel: Callable[[Batched, Batched, Batched], Batched],
    queries: Float[Array, "tokens heads dim"],
    keys: Float[Array, "tokens kv_heads dim"],
    values: Float[Array, "tokens kv_heads dim"],
    sequences: Sequences,
) -> Float[Array, "tokens heads dim"]:
    """A sequence's padding follows its tokens, so the causal mask hides it. The kernel does not scale the queries."""
    queries = (queries * queries.shape[-1] ** -0.5).astype(keys.dtype)
    output = kernel(*(x[sequences.places] for x in (queries, keys, values)))
    return output.reshape(-1, *queries.shape[1:])[sequences.home].astype(jnp.float32)


def cudnn_kernel(queries: Batched, keys: Batched, values: Batched) -> Batched:
    output = jax.nn.dot_product_attention(queries, keys, values, scale=1.0, is_causal=True, implementation="cudnn")
    return checkpoint_name(output, SAVED)


def splash_kernel(queries: Batched, keys: Batched, values: Batched) -> Batched:
    """On a CPU, Pallas interprets it."""
    kernel = _splash(queries.shape[2], queries.shape[1], interpret=compiling_for_cpu())
    return jax.vmap(kernel)(*(x.swapaxes(1, 2) for x in (queries, keys, values))).swapaxes(1, 2)


@cache
def _splash(heads: int, length: int, *, interpret: bool) -> Any:
    names = ("q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq")
    blocks: Any = {f"block_{name}": min(length, LARGEST_SPLASH_BLOCK) for name in names}
    with jax.ensure_compile_time_eval():
        kernel = splash.make_splash_mha_single_device(
            splash.MultiHeadMask([splash.CausalMask((length, length))] * heads),
            block_sizes=splash.BlockSizes(**blocks),
            residual_checkpoint_name=SAVED,
            interpret=interpret,
        )
    return jax.device_get(kernel)
