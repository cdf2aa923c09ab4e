"""MPNet with mean pooling, in float32. Each module takes its weights by their Hugging Face names."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

Hidden = Float[Array, "texts tokens width"]
Tensors = Callable[[str], np.ndarray]

# transformers fixes both, whatever config.json says.
PAD_ID = 1
BUCKETS = 32


class MPNetLinear(nnx.Module):
    def __init__(self, tensors: Tensors, name: str) -> None:
        self.weight = nnx.Param(tensors(f"{name}.weight"))
        self.bias = nnx.Param(tensors(f"{name}.bias"))

    def __call__(self, x: Float[Array, "texts tokens inputs"]) -> Float[Array, "texts tokens outputs"]:
        return jnp.einsum("bti,oi->bto", x, self.weight[...], precision="highest") + self.bias[...]


class LayerNorm(nnx.Module):
    def __init__(self, tensors: Tensors, name: str, eps: float) -> None:
        self.weight = nnx.Param(tensors(f"{name}.weight"))
        self.bias = nnx.Param(tensors(f"{name}.bias"))
        self.eps = eps

    def __call__(self, x: Hidden) -> Hidden:
        standard = jax.nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=self.eps)
        return standard * self.weight[...] + self.bias[...]


class MPNetLayer(nnx.Module):
    def __init__(self, tensors: Tensors, eps: float) -> None:
        self.q, self.k, self.v, self.o = (MPNetLinear(tensors, f"attention.attn.{name}") for name in "qkvo")
        self.attention_norm = LayerNorm(tensors, "attention.LayerNorm", eps)
        self.up = MPNetLinear(tensors, "intermediate.dense")
        self.down = MPNetLinear(tensors, "output.dense")
        self.output_norm = LayerNorm(tensors, "output.LayerNorm", eps)

    def __call__(self, x: Hidden, bias: Float[Array, "texts heads tokens tokens"]) -> Hidden:
        q, k, v = (linear(x).reshape(*x.shape[:2], bias.shape[1], -1) for linear in (self.q, self.k, self.v))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, precision="highest") * q.shape[-1] ** -0.5 + bias
        attended = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v, precision="highest")
        x = self.attention_norm(x + self.o(attended.reshape(x.shape)))
        return self.output_norm(x + self.down(jax.nn.gelu(self.up(x), approximate=False)))


class MPNet(nnx.Module):
    """The MPNet encoder. `layers` is one layer with stacked weights, so a pass compiles one layer, not all."""

    def __init__(self, tensors: Tensors, config: Mapping[str, Any]) -> None:
        def stacked(name: str) -> np.ndarray:
            return np.stack([tensors(f"encoder.layer.{index}.{name}") for index in range(config["num_hidden_layers"])])

        self.words = nnx.Param(tensors("embeddings.word_embeddings.weight"))
        self.positions = nnx.Param(tensors("embeddings.position_embeddings.weight"))
        self.norm = LayerNorm(tensors, "embeddings.LayerNorm", config["layer_norm_eps"])
        self.relative_bias = nnx.Param(tensors("encoder.relative_attention_bias.weight"))
        self.layers = MPNetLayer(stacked, config["layer_norm_eps"])

    def __call__(self, ids: Int[Array, "texts tokens"], lengths: Int[Array, " texts"]) -> Float[Array, "texts width"]:
        """Returns the mean of each text's final states, scaled to unit length."""
        present = jnp.arange(ids.shape[1]) < lengths[:, None]
        # Not the same as `present`: a text may spell out the pad token, which is then attended to but has no position.
        placed = ids != PAD_ID
        x = self.norm(self.words[...][ids] + self.positions[...][placed.cumsum(axis=1) * placed + PAD_ID])
        relative = self.relative_bias[...][relative_buckets(ids.shape[1])].transpose(2, 0, 1)
        bias = jnp.where(present[:, None, None, :], relative, -jnp.inf)
        x, _ = jax.lax.scan(lambda x, layer: (layer(x, bias), None), x, self.layers)
        total = jnp.sum(x, axis=1, where=present[..., None])
        return total / jnp.linalg.norm(total, axis=-1, keepdims=True)


def relative_buckets(tokens: int) -> Int[np.ndarray, "tokens tokens"]:
    """Buckets each pair of tokens by their relative position.

    Half of the buckets for each direction: one for each distance under 8, then two for each doubling.
    """
    offset = np.arange(tokens) - np.arange(tokens)[:, None]
    distance = np.abs(offset)
    far = 8 + np.log2(np.maximum(distance, 8) ** 2 / 64).astype(int)
    return (offset > 0) * (BUCKETS // 2) + np.where(distance < 8, distance, np.minimum(far, BUCKETS // 2 - 1))
