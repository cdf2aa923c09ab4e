"""Matrix products whose operands are in the compute type and whose sums are in float32."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float


def product(subscripts: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    # Without HIGHEST, accelerators round float32 operands to fewer bits.
    precision = jax.lax.Precision.HIGHEST if dtype == jnp.float32 else None
    return jnp.einsum(
        subscripts, left.astype(dtype), right.astype(dtype), precision=precision, preferred_element_type=jnp.float32
    )


@jax.custom_vjp
def project(x: Float[Array, "tokens inputs"], weight: Float[Array, "outputs inputs"]) -> Float[Array, "tokens outputs"]:
    """x Wᵀ in the weight's type. Autodiff would run the backward products in float32, the cotangent's type."""
    return product("ti,oi->to", x, weight, weight.dtype)


def _project_forward(x: Array, weight: Array) -> tuple[Array, tuple[Array, Array]]:
    return project(x, weight), (x, weight)


def _project_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, weight = saved
    return (
        product("to,oi->ti", cotangent, weight, weight.dtype),
        product("to,ti->oi", cotangent, x, weight.dtype).astype(weight.dtype),
    )


project.defvjp(_project_forward, _project_backward)
