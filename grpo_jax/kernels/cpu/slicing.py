"""Slices bfloat16 weights. For a slice in a loop, XLA's CPU compiler would first copy all of them to float32."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from grpo_jax.runtime.sharding import compiling_for_cpu


def would_upcast(weight: Array) -> bool:
    return weight.dtype == jnp.bfloat16 and compiling_for_cpu()


def slice_weight(weight: Array, index: Array, take: Callable[[Array, Array], Array]) -> Array:
    """Returns `take(weight, index)` without copying the whole weight. A bfloat16 weight gets no gradient through it."""
    if not would_upcast(weight):
        return take(weight, index)
    # Tied to the index, the change of type stays in the loop and is fused with the slice.
    weight, index = jax.lax.optimization_barrier((weight, index))
    return take(weight.view(jnp.uint16), index).view(jnp.bfloat16)
