"""The decoder that every family shares. Attribute names are those of the Hugging Face tensors.

Modules are built abstract, with shapes for weights, and are pytrees: `weights.py` fills them in. Activations are
float32; matrix products run in the type that the weights have been cast to. Under tensor parallelism a module holds
its device's share of the heads, the MLP and the vocabulary.
"""

from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from grpo_jax.kernels.backends import plain_stream_backend
from grpo_jax.kernels.cpu.slicing import slice_weight, would_upcast
from grpo_jax.kernels.interface import Heads, KeyValues, SlidingWindow, StreamAttention
from grpo_jax.kernels.products import project
from grpo_jax.kernels.saving import is_saved, saved
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.rope import Rotation, rotate, rotation_at
from grpo_jax.models.stream import Stream
from grpo_jax.runtime.sharding import first_own_row, sum_over_tensor

Hidden = Float[Array, "tokens width"]
Cache = TypeVar("Cache")
Carry = TypeVar("Carry")
Weights = TypeVar("Weights")
Attend = Callable[[Heads, KeyValues, KeyValues], tuple[Heads, Cache]]


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
}


def _abstract(*shape: int) -> nnx.Param[Any]:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


class Adapter(nnx.Module):
    """A LoRA adapter, which adds scale · up · down to a weight of the given shape."""

    def __init__(self, shape: tuple[int, ...], rank: int, scale: float) -> None:
        *stack, outputs, inputs = shape
        self.scale = scale
        self.down = _abstract(*stack, rank, inputs)
        self.up = _abstract(*stack, outputs, rank)

    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return project(self.scale * project(x, self.down[...]), self.up[...])


class Linear(nnx.Module):
    """A linear layer, with an optional LoRA adapter. `stack` gives its weights a leading layer axis."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = False, stack: tuple[int, ...] = ()) -> None:
        self.weight = _abstract(*stack, outputs, inputs)
        self.bias = _abstract(*stack, outputs) if bias else None
        self.adapter: Adapter | None = nnx.data(None)

    def __call__(
        self, x: Float[Array, "tokens inputs"], *, split_inputs: bool = False
    ) -> Float[Array, "tokens outputs"]:
        """Applies the layer. With `split_inputs`, each device of the tensor axis holds a share of the inputs."""
        y = project(x, self.weight[...])
        y = y if self.adapter is None else y + self.adapter(x)
        y = saved(sum_over_tensor(y) if split_inputs else y, self.weight.dtype)
        return y if self.bias is None else y + self.bias[...]


class RMSNorm(nnx.Module):
    def __init__(self, architecture: Architecture, stack: tuple[int, ...] = (), size: int | None = None) -> None:
        self.eps, self.offset = architecture.norm_eps, architecture.norm_offset
        self.weight = _abstract(*stack, size or architecture.width)

    def __call__(self, x: Float[Array, "*tokens size"]) -> Float[Array, "*tokens size"]:
        """Normalises `x`. One that is narrower than the weight is this device's share along the tensor axis."""
        weight, square, own = self.weight[...].astype(jnp.float32), jnp.mean(x * x, -1, keepdims=True), x.shape[-1]
        if own < len(weight):
            square = sum_over_tensor(square) * own / len(weight)
            weight = jax.lax.dynamic_slice_in_dim(weight, first_own_row(own), own)
        return x * jax.lax.rsqrt(square + self.eps) * (self.offset + weight)


class SelfAttention(nnx.Module):
    def __init__(self, architecture: Architecture, stack: tuple[int, ...]) -> None:
        width, bias, self.head_dim = architecture.width, architecture.qkv_bias, architecture.head_dim
        query_width, key_width = architecture.heads * self.head_dim, architecture.kv_heads * self.head_dim
        self.q_proj = Linear(width, query_width, bias=bias, stack=stack)
        self.k_proj = Linear(width, key_width, bias=bias, stack=stack)
        self.v_proj = Linear(width, key_width, bias=bias, stack=stack)
        self.o_proj = Linear(query_width, width, bias=architecture.output_bias, stack=stack)
        self.norm_per_head, self.query_scale = architecture.qk_norm_per_head, architecture.query_scale
        sizes = (self.head_dim, self.head_dim) if self.norm_per_head else (query_width, key_width)
        self.q_norm = RMSNorm(architecture, stack, sizes[0]) if architecture.qk_norm else None
        self.k_norm = RMSNorm(architecture, stack, sizes[1]) if architecture.qk_norm else None

    def __call__(self, x: Hidden, rotation: Rotation, attend: Attend[Cache]) -> tuple[Hidden, Cache]:
        def heads(projected: Array, norm: RMSNorm | None = None) -> Heads:
            by_head = projected.reshape(len(x), -1, self.head_dim)
            return norm(by_head if self.norm_per_head else projected).reshape(by_head.shape) if norm else by_head

        q = heads(self.q_proj(x), self.q_norm) * self.query_scale
        k, v = heads(self.k_proj(x), self.k_norm), heads(self.v_proj(x))
        dtype = self.k_proj.weight.dtype
        attended, cache = attend(rotate(q, rotation), rotate(k, rotation).astype(dtype), v.astype(dtype))
        return self.o_proj(attended.reshape(len(x), -1), split_inputs=True), cache


class MLP(nnx.Module):
    def __init__(self, architecture: Architecture, stack: tuple[int, ...]) -> None:
        width, mlp_width, bias = architecture.width, architecture.mlp_width, architecture.mlp_bias
        self.activation = architecture.activation
        self.gate_proj = Linear(width, mlp_width, bias=bias, stack=stack)
        self.up_proj = Linear(width, mlp_width, bias=bias, stack=stack)
        self.down_proj = Linear(mlp_width, width, bias=bias, stack=stack)

    def __call__(self, x: Hidden) -> Hidden:
        return self.down_proj(ACTIVATIONS[self.activation](self.gate_proj(x)) * self.up_proj(x), split_inputs=True)


class Layer(nnx.Module):
    """One transformer block: attention and an MLP, with norms where the family has them."""

    def __init__(self, architecture: Architecture, stack: tuple[int, ...]) -> None:
        self.self_attn = SelfAttention(architecture, stack)
        self.mlp = MLP(architecture, stack)
        self.norms = tuple(architecture.norms)
        for name in filter(None, self.norms):
            setattr(self, name, RMSNorm(architecture, stack))

    def __call__(self, x: Hidden, rotation: Rotation, attend: Attend[Cache]) -> tuple[Hidden, Cache]:
        before_attention, after_attention, before_mlp, after_mlp = (
            getattr(self, name) if name else lambda x: x for name in self.norms
        )
        attended, cache = self.self_attn(before_attention(x), rotation, attend)
        x = x + after_attention(attended)
        return x + after_mlp(self.mlp(before_mlp(x))), cache


class Decoder(nnx.Module):
    """A decoder-only transformer. `layers` is one Layer with stacked weights, so a pass compiles one layer, not all."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.embed_tokens = Linear(architecture.width, architecture.vocab_size)
        self.layers = Layer(architecture, stack=(architecture.layers,))
        self.norm = RMSNorm(architecture)
        self.lm_head = None if architecture.tied_head else Linear(architecture.width, architecture.vocab_size)

    @property
    def head(self) -> Float[Array, "vocab width"]:
        return (self.embed_tokens if self.lm_head is None else self.lm_head).weight[...]

    def without_layers(self) -> "Decoder":
        non_layers: Any = jax.tree.map(lambda weight: weight, self)
        non_layers.layers = nnx.data(None)
        return non_layers

    def for_length(self, tokens: int) -> "Decoder":
        """Returns the same weights, with the RoPE for sequences of up to this length."""
        decoder = jax.tree.map(lambda weight: weight, self)
        decoder.architecture = self.architecture.for_length(tokens)
        return decoder

    def embed(self, ids: Int[Array, " tokens"]) -> Hidden:
        """Looks up the embeddings, rounded to the compute type whichever type the table is held in."""
        table = jnp.asarray(self.embed_tokens.weight[...])
        own = ids - first_own_row(len(table))
        rows = slice_weight(
            table, own, lambda x, at: x.at[at].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        )
        x = sum_over_tensor(rows.astype(self.norm.weight.dtype).astype(jnp.float32))
        return x * self.architecture.width**0.5 if self.architecture.scaled_embedding else x

    def __call__(self, stream: Stream) -> Hidden:
        """Returns the final hidden states."""
        attention = plain_stream_backend()
        return self.run(stream, None, lambda carry, layer, _: (carry, layer), remat=False, attention=attention)[0]

    def run(
        self,
        stream: Stream,
        carry: Carry,
        prepare: Callable[[Carry, Layer, Int[Array, ""]], tuple[Carry, Layer]],
        *,
        remat: bool,
        attention: StreamAttention,
    ) -> tuple[Hidden, Carry]:
        """Scans the layers over a stream, and returns the final hidden states and the carry.

        `prepare` gets each layer and its index just before it is used, and passes `carry` on. For the backward pass, a
        layer keeps the results of its products or, with `remat`, only its input.
        """
        model, positions, reach = self.architecture, jnp.asarray(stream.positions), jnp.asarray(stream.reach)
        rotations = rotation_at(positions, model)

        def apply(state: tuple[Hidden, Carry], numbered: tuple[Layer, Array]) -> tuple[tuple[Hidden, Carry], None]:
            layer, index = numbered
            # Where the scan's own slice would cost a copy of all layers, it goes unused.
            layer = jax.tree.map(
                lambda stack, own: slice_weight(stack, index, getitem) if would_upcast(stack) else own,
                self.layers,
                layer,
            )
            carry, layer = prepare(state[1], layer, index)
            rotation, window = rotation_and_window(index, rotations, positions, model)
            x, _ = layer(state[0], rotation, lambda q, k, v: (attention(q, k, v, reach, window), None))
            return (x, carry), None

        policy = None if remat else is_saved
        start, numbered = (self.embed(jnp.asarray(stream.ids)), carry), (self.layers, jnp.arange(model.layers))
        (x, carry), _ = jax.lax.scan(jax.checkpoint(apply, policy=policy, prevent_cse=False), start, numbered)
        return self.norm(x), carry


def rotation_and_window(
    index: Int[Array, ""] | int, rotations: Rotation, positions: Int[Array, " tokens"], model: Architecture
) -> tuple[Rotation, SlidingWindow | None]:
    """Returns a layer's RoPE rotation and sliding window. They are data, so layers of all kinds share one program."""
    kind = jnp.array(model.layer_kinds)[index] if len(model.kinds) > 1 else 0
    rotation = rotations[0][kind], rotations[1][kind]
    if not any(one.window for one in model.kinds):
        return rotation, None
    sizes = jnp.array([one.window or model.context for one in model.kinds])
    return rotation, SlidingWindow(positions, positions + sizes[kind])


def cast(weights: Weights, dtype: DTypeLike) -> Weights:
    return jax.tree.map(lambda weight: weight.astype(dtype), weights)
