"""A checksum of each array, worked out on the devices that hold it.

It is a sum of integers, so it is the same for any mesh and any order, and only four bytes an array leave the devices.
Stored checkpoints hold its values: it must never change.
"""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped, UInt32

from grpo_jax.training.offsets import scrambled

ODD_MULTIPLIER = 0x9E3779B1


def checksums(arrays: Mapping[str, Array]) -> dict[str, int]:
    """Returns a checksum of each array, whose values must be of 32 bits. Every host takes part."""
    return dict(zip(arrays, np.asarray(_checksums(list(arrays.values()))).tolist(), strict=True))


@jax.jit
def _checksums(arrays: list[Shaped[Array, "..."]]) -> UInt32[Array, " arrays"]:
    return jnp.stack([_checksum(array) for array in arrays])


def _checksum(array: Shaped[Array, "..."]) -> UInt32[Array, ""]:
    """Σ scrambled(bits + ODD_MULTIPLIER · (place + 1)) mod 2³², so that values which trade places change it too."""
    bits = array.view(jnp.uint32) + np.uint32(ODD_MULTIPLIER)
    for axis in range(array.ndim):  # Axis by axis, so that each device counts its own shard's places.
        stride = np.uint32(ODD_MULTIPLIER * math.prod(array.shape[axis + 1 :]) % 2**32)
        bits += stride * jax.lax.broadcasted_iota(jnp.uint32, array.shape, axis)
    return scrambled(bits).sum(dtype=jnp.uint32)
