"""The rematerialisation policy: what a layer saves for the backward pass. All else is computed again."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array

SAVED = "saved"
# JAX hides cuDNN's softmax statistics, so they cannot be named. Without them its forward pass would run twice.
CUDNN_FORWARD = "dot_product_attention_fwd"


def saved(x: Array, dtype: DTypeLike = jnp.float32) -> Array:
    """Rounds `x` to `dtype`, and marks it to be saved for the backward pass."""
    return _saved_as_bfloat16(x) if dtype == jnp.bfloat16 else checkpoint_name(x, SAVED)


def is_saved(primitive: Any, *_: Any, **parameters: Any) -> bool:
    """The `jax.checkpoint` policy that keeps what `saved` has marked."""
    return primitive.name.startswith(CUDNN_FORWARD) or (primitive.name == "name" and parameters["name"] == SAVED)


@jax.custom_jvp
def _saved_as_bfloat16(x: Array) -> Array:
    """Saves the bits of `x` in bfloat16, since a CPU would widen that type to store it."""
    return checkpoint_name(x.astype(jnp.bfloat16).view(jnp.uint16), SAVED).view(jnp.bfloat16).astype(x.dtype)


@_saved_as_bfloat16.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _saved_as_bfloat16.fun(*primals), tangents[0]
