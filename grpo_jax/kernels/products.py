"""Matrix products whose operands are in the compute type and whose sums are in float32."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from grpo_jax.kernels.cpu.calls import matrix_product
from grpo_jax.kernels.cpu.library import has_kernels
from grpo_jax.runtime.sharding import compiling_for_cpu

FEW_ROWS = 64
TILE = 64
# The name of the results that a layer keeps for the backward pass.
SAVED = "saved"


def product(subscripts: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    """An einsum with one sum, whose result has the left operand's axes first."""
    if left.ndim == right.ndim == 2 and has_kernels(dtype):
        return matrix_product(subscripts, left, right, dtype)
    # Without HIGHEST, accelerators round float32 operands to fewer bits.
    precision = jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else None
    return jnp.einsum(
        subscripts, left.astype(dtype), right.astype(dtype), precision=precision, preferred_element_type=jnp.float32
    )


@jax.custom_vjp
def project(x: Float[Array, "tokens inputs"], weight: Float[Array, "outputs inputs"]) -> Float[Array, "tokens outputs"]:
    """x Wᵀ in the weight's type. Autodiff would run the backward products in float32, the cotangent's type."""
    if len(x) <= FEW_ROWS and weight.dtype == jnp.float32 and compiling_for_cpu() and not has_kernels():
        # A CPU repacks the right operand for every product, which in decoding costs more than the product does.
        return _transposed(jax.lax.optimization_barrier(product("oi,it->ot", weight, _transposed(x), weight.dtype)))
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
    """leftᵀ right, the gradient of a weight."""
    if not compiling_for_cpu() or has_kernels(dtype):
        return product("to,ti->oi", left, right, dtype)
    # XLA folds a plain transposition into the product, which then runs in float32. One by tiles stays, and is quicker.
    tiles = left.reshape(-1, math.gcd(len(left), TILE), left.shape[1])
    return product("ot,ti->oi", tiles.transpose(2, 0, 1).reshape(-1, len(left)), right, dtype)


def _transposed(x: Array) -> Array:
    """Really transposed: XLA would fold the transposition into the product and take a slower kernel."""
    return jax.lax.optimization_barrier(x.T)


def large_product_options(dtype: str, platform: str) -> dict[str, Any]:
    """On a CPU, XLA's older kernels run large float32 products a tenth faster than its default ones, YNNPACK's."""
    if dtype != "float32" or platform != "cpu" or has_kernels():
        return {}
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may drop it.
        return {}
    return options
