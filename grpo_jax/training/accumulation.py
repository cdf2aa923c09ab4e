"""Adding each layer's gradient to the running total as the backward pass reaches it.

Autodiff alone would first build a second whole gradient, as large as the weights, for every micro-batch.
"""

from typing import Any

import jax
from flax import nnx
from jaxtyping import Array, Int

from grpo_jax.models.decoder import Decoder, Layer
from grpo_jax.models.lora import Trainable
from grpo_jax.runtime.sharding import sum_over_copies


def route_gradient(stack: Layer, layer: Layer, index: Int[Array, ""], layout: Any) -> tuple[Layer, Layer]:
    """The identity. Backwards, `layer`'s gradient is added to row `index` of `stack`'s, which starts as the total."""

    def backward(index: Array, cotangents: tuple[Layer, Layer]) -> tuple[Layer, None, None]:
        total, gradient = cotangents[0], jax.tree.map(sum_over_copies, cotangents[1], layout)

        def add(rows: Array, row: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(rows, rows[index] + row, index, 0)

        return jax.tree.map(add, total, gradient), None, None

    identity = jax.custom_vjp(lambda stack, layer, _: (stack, layer))
    identity.defvjp(lambda stack, layer, index: ((stack, layer), index), backward)
    return identity(stack, layer, index)


def apart_from_layers(trainable: Trainable) -> tuple[Trainable, Layer | None]:
    """Adapters are small, so they stay together and take the ordinary way."""
    return (trainable.without_layers(), trainable.layers) if isinstance(trainable, Decoder) else (trainable, None)


def with_layers(rest: Trainable, layers: Layer | None) -> Trainable:
    if layers is None:
        return rest
    decoder: Any = jax.tree.map(lambda weight: weight, rest)
    decoder.layers = nnx.data(layers)
    return decoder
