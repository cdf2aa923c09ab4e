"""Matrix products written as XLA runs them fastest on a CPU, for when the C++ kernels are not built."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

FEW_ROWS = 64
TILE = 64

Product = Callable[[str, Array, Array, DTypeLike], Array]


def project_few(
    product: Product, x: Float[Array, "tokens inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "tokens outputs"]:
    """Computes x Wᵀ for a few rows, with the weight as the left operand.

    XLA repacks the right operand for every product, which in decoding costs more than the product does.
    """
    return _transposed(jax.lax.optimization_barrier(product("oi,it->ot", weight, _transposed(x), weight.dtype)))


def summed_outer_by_tiles(
    product: Product, left: Float[Array, "tokens outputs"], right: Float[Array, "tokens inputs"], dtype: DTypeLike
) -> Float[Array, "outputs inputs"]:
    """Computes leftᵀ right, transposing `left` tile by tile.

    XLA folds a plain transposition into the product, which then runs in float32. One by tiles stays.
    """
    tiles = left.reshape(-1, math.gcd(len(left), TILE), left.shape[1])
    return product("ot,ti->oi", tiles.transpose(2, 0, 1).reshape(-1, len(left)), right, dtype)


def legacy_compiler_options() -> dict[str, Any]:
    """Returns the options for XLA's older kernels, which run large float32 products a tenth faster than YNNPACK's."""
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may drop it.
        return {}
    return options


def _transposed(x: Array) -> Array:
    """Transposes in memory. XLA would fold a plain transposition into the product and take a slower kernel."""
    return jax.lax.optimization_barrier(x.T)
