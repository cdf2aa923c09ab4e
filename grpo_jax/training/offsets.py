"""Master weights for a bfloat16 run.

Published weights lie on bfloat16's grid, so a master would have to drift half a grid step before the policy changed,
while Adam pushed on with no feedback. Each master therefore starts at a seeded, uniform place among the float32 values
that round to its weight. The first policy is the same to the bit, and on average a step moves it by its own size.
"""

import zlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import KeyPath
from jaxtyping import Array, Float, UInt32

from grpo_jax.models.decoder import Decoder
from grpo_jax.runtime.sharding import sharded, weight_name

# In units of float32's last bit. One more would be a tie between two bfloat16 values.
LARGEST_OFFSET = 0x7FFF


@partial(jax.jit, static_argnames="mesh")
def with_offsets(base: Decoder, seed: np.uint32, mesh: Mesh) -> Decoder:
    """Returns float32 master weights that round to `base`, which is in bfloat16."""
    return sharded(jax.tree.map_with_path(partial(_start, seed=seed), base), mesh)


@partial(jax.jit, donate_argnames="masters")
def without_offsets(masters: Decoder, base: Decoder, rounded: Decoder, seed: np.uint32) -> Decoder:
    """Returns the float32 `base`, moved by as much as training moved the masters, which began at its `rounded` form."""

    def moved(path: KeyPath, now: Array, old: Array, start: Array) -> Array:
        return old + (now - _start(path, start, seed))

    return jax.tree.map_with_path(moved, masters, base, rounded)


def _start(path: KeyPath, weight: Float[Array, "*shape"], seed: np.uint32) -> Float[Array, "*shape"]:
    rounded = weight.astype(jnp.bfloat16).view(jnp.uint16).astype(jnp.uint32) << 16
    places = jax.lax.iota(jnp.uint32, weight.size).reshape(weight.shape)
    noise = scrambled(scrambled(places) ^ scrambled(seed ^ np.uint32(zlib.crc32(weight_name(path).encode()))))
    moved = (rounded + noise % (2 * LARGEST_OFFSET + 1) - LARGEST_OFFSET).view(jnp.float32)
    # Around zero the grid is finer than any step, and an offset would cross the sign bit.
    return jnp.where(rounded << 1 == 0, weight.astype(jnp.float32), moved)


def scrambled(x: UInt32[Array, "*shape"] | np.uint32) -> UInt32[Array, "*shape"]:
    """Hashes integers. It is not JAX's generator, since an export years later needs the same offsets."""
    bits = jnp.asarray(x)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)
