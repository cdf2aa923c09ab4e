"""Attention by cuDNN, in bfloat16."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from grpo_jax.kernels.interface import Grouped, InLanes, LaneReach, SlidingWindow, visible
from grpo_jax.kernels.plain import CachedHeads, DenseCache, LogSumExp, WindowStart


def lane_attention(
    queries: InLanes, keys: InLanes, values: InLanes, reach: LaneReach, window: SlidingWindow | None
) -> InLanes:
    """Attends within each lane. The mask is causal already, but saying so lets cuDNN skip half of the blocks."""
    mask = visible(jnp.arange(reach.shape[1]), reach, window)[:, None]
    return jax.nn.dot_product_attention(
        queries, keys, values, mask=mask, scale=1.0, is_causal=True, implementation="cudnn"
    )


@dataclass(frozen=True)
class CudnnCache(DenseCache):
    """A dense KV cache read by cuDNN. Queries that share a KV head go in as one sequence, so each key is read once."""

    def attend_part(
        self, queries: Grouped, keys: CachedHeads, values: CachedHeads, lengths: Int[Array, " rows"], first: WindowStart
    ) -> tuple[Grouped, LogSumExp]:
        if first is not None:  # cuDNN's rows begin at their first token. Layers without a window still get it.
            return super().attend_part(queries, keys, values, lengths, first)
        # jax.nn's wrapper rounds the log-sum-exp to bfloat16, which would weigh prompt against slot wrongly.
        from jax._src.cudnn import fused_attention_stablehlo as cudnn

        output, mass = cudnn.dot_product_attention(
            queries.astype(keys.dtype),
            keys,
            values,
            q_seqlen=jnp.full_like(lengths, queries.shape[2]),
            kv_seqlen=lengths,
            scale=1.0,
            mask_type=cudnn.MaskType.PADDING,
            qkv_layout="BNTH",
            return_residual=True,
        )
        return output.astype(jnp.float32), mass
