"""Matrix products whose operands are in the compute type and whose sums are in float32."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from grpo_jax.kernels.cpu import products as on_cpu
from grpo_jax.kernels.cpu.calls import matrix_product
from grpo_jax.kernels.cpu.library import TYPES, has_kernels
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import compiling_for_cpu


def product(subscripts: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    """Computes an einsum with one summed axis, whose result has the left operand's axes first."""
    if left.ndim == right.ndim == 2 and {left.dtype.name, right.dtype.name} <= TYPES and has_kernels(dtype):
        return matrix_product(subscripts, left, right, dtype)
    # Without HIGHEST, accelerators round float32 operands to fewer bits.
    precision = jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else None
    return jnp.einsum(
        subscripts, left.astype(dtype), right.astype(dtype), precision=precision, preferred_element_type=jnp.float32
    )


@jax.custom_vjp
def project(x: Float[Array, "tokens inputs"], weight: Float[Array, "outputs inputs"]) -> Float[Array, "tokens outputs"]:
    """Computes x Wᵀ in the weight's type. Autodiff would run the backward products in float32, the cotangent's type."""
    if len(x) <= on_cpu.FEW_ROWS and weight.dtype == jnp.float32 and compiling_for_cpu() and not has_kernels():
        return on_cpu.project_few(product, x, weight)
    return product("ti,oi->to", x, weight, weight.dtype)


def _project_forward(x: Array, weight: Array) -> tuple[Array, tuple[Array, Array]]:
    return project(x, weight), (x, weight)


def _project_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, weight = saved
    return (
        product("to,oi->ti", cotangent, weight, weight.dtype),
        summed_outer(cotangent, x, weight.dtype).astype(weight.dtype),
    )


project.defvjp(_project_forward, _project_backward)


def summed_outer(
    left: Float[Array, "tokens outputs"], right: Float[Array, "tokens inputs"], dtype: DTypeLike
) -> Float[Array, "outputs inputs"]:
    """Computes leftᵀ right, the gradient of a weight."""
    if compiling_for_cpu() and not has_kernels(dtype):
        return on_cpu.summed_outer_by_tiles(product, left, right, dtype)
    return product("to,ti->oi", left, right, dtype)


def large_product_options(hardware: Hardware) -> dict[str, Any]:
    """Returns the compiler options for the update's forward and backward passes."""
    return (
        on_cpu.legacy_compiler_options()
        if hardware.on_cpu and hardware.dtype == "float32" and not has_kernels()
        else {}
    )
