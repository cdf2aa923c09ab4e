"""The sampler's compiled programs, and the state that they pass on and donate."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt32

from grpo_jax.models.decoder import Decoder, Hidden, Layer, cast
from grpo_jax.models.products import project
from grpo_jax.models.rope import rotation_at
from grpo_jax.models.stream import Stream
from grpo_jax.sampling.cache import Cache, Seating, attend_cached
from grpo_jax.sampling.tokens import Decoding, choose_token


@dataclass(frozen=True, kw_only=True)
class Shape:
    slots: int
    prompts: int
    prompt_length: int


@dataclass(frozen=True, kw_only=True)
class Rules:
    decoding: Decoding
    vocabulary: int
    stop_ids: tuple[int, ...]


class SamplerWeights(NamedTuple):
    """`layers` holds each layer apart: slicing a stacked weight would copy it for every token."""

    decoder: Decoder
    layers: list[Layer]


class Prompts(NamedTuple):
    cache: list[Cache]
    last_hidden: Float[Array, "prompts width"]


class Slots(NamedTuple):
    cache: list[Cache]
    ids: Int[Array, "slots max_new_tokens"]
    log_probs: Float[Array, "slots max_new_tokens"]
    lengths: Int[Array, " slots"]
    live: Bool[Array, " slots"]


@partial(jax.jit, static_argnames="dtype")
def unstack_layers(decoder: Decoder, dtype: DTypeLike) -> list[Layer]:
    def layer(index: int) -> Layer:
        return jax.tree.map(lambda weight: weight[index], decoder.layers)

    return [cast(layer(index), dtype) for index in range(decoder.architecture.layers)]


def empty_state(decoder: Decoder, shape: Shape, max_new_tokens: int) -> tuple[Prompts, Slots]:
    architecture = decoder.architecture
    zeros = partial(jnp.zeros, device=decoder.head.sharding)

    def cache(entries: int, length: int) -> list[Cache]:
        heads, dim, dtype = (entries, architecture.kv_heads), architecture.head_dim, decoder.head.dtype
        return [
            Cache(zeros((*heads, dim, length), dtype), zeros((*heads, length, dim), dtype))
            for _ in range(architecture.layers)
        ]

    prompts = Prompts(cache(shape.prompts, shape.prompt_length), zeros((shape.prompts, architecture.width)))
    outputs = (shape.slots, max_new_tokens)
    return prompts, Slots(
        cache=cache(shape.slots, max_new_tokens),
        ids=zeros(outputs, jnp.int32),
        log_probs=zeros(outputs),
        lengths=zeros(shape.slots, jnp.int32),
        live=zeros(shape.slots, bool),
    )


@jax.jit
def prefill(decoder: Decoder, stream: Stream) -> tuple[Hidden, tuple[Array, Array]]:
    return decoder(stream)


def store_prompts(
    prompts: Prompts,
    prefilled: tuple[Hidden, tuple[Array, Array]],
    places: Int[np.ndarray, "prompts prompt_length"],
    new: Bool[np.ndarray, " prompts"],
) -> Prompts:
    """Copy the `new` entries out of a prefilled stream. `places` is padded with each prompt's last place."""
    hidden, (keys, values) = prefilled
    cache = [_store_layer(old, keys, values, layer, places, new) for layer, old in enumerate(prompts.cache)]
    return Prompts(cache, _store_last_hidden(prompts.last_hidden, hidden, places, new))


@partial(jax.jit, donate_argnames="old")
def _store_layer(old: Cache, keys: Array, values: Array, layer: int, places: Array, new: Array) -> Cache:
    fresh = Cache(keys[layer][places].transpose(0, 2, 3, 1), values[layer][places].swapaxes(1, 2))
    return jax.tree.map(partial(jnp.where, new[:, None, None, None]), fresh, old)


@jax.jit
def _store_last_hidden(old: Array, hidden: Hidden, places: Array, new: Array) -> Array:
    return jnp.where(new[:, None], hidden[places[:, -1]], old)


@partial(jax.jit, static_argnames="rules", donate_argnames="slots")
def decode(
    weights: SamplerWeights,
    prompts: Prompts,
    slots: Slots,
    seating: Seating,
    seeds: UInt32[Array, "slots 2"],
    new: Bool[Array, " slots"],
    until_live: Int[Array, ""],
    rules: Rules,
) -> Slots:
    """Start the `new` slots, then decode until at most `until_live` are unfinished."""
    decoder = weights.decoder
    index = jnp.arange(len(new))

    def append(slots: Slots, hidden: Hidden, where: Bool[Array, " slots"]) -> Slots:
        logits = project(hidden, decoder.head)[:, : rules.vocabulary]
        keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(seeds, impl="threefry2x32"), slots.lengths)
        ids, log_probs = jax.vmap(partial(choose_token, decoding=rules.decoding))(logits, keys)
        column = jnp.where(where, slots.lengths, rules.decoding.max_new_tokens)
        lengths = slots.lengths + where
        ended = jnp.isin(ids, jnp.array(rules.stop_ids, jnp.int32)) | (lengths == rules.decoding.max_new_tokens)
        return slots._replace(
            ids=slots.ids.at[index, column].set(ids, mode="drop"),
            log_probs=slots.log_probs.at[index, column].set(log_probs, mode="drop"),
            lengths=lengths,
            live=jnp.where(where, ~ended, slots.live),
        )

    def step(slots: Slots) -> Slots:
        written = jnp.maximum(slots.lengths - 1, 0)
        x = decoder.embed(slots.ids[index, written])
        rotation = rotation_at(seating.prompt_lengths[seating.prompt] + written, decoder.architecture)
        cache = []
        for layer, shared, own in zip(weights.layers, prompts.cache, slots.cache, strict=True):
            x, own = layer(
                x, rotation, partial(attend_cached, prompts=shared, own=own, seating=seating, written=written)
            )
            cache.append(own)
        return append(slots._replace(cache=cache), decoder.norm(x), slots.live)

    slots = append(slots._replace(lengths=jnp.where(new, 0, slots.lengths)), prompts.last_hidden[seating.prompt], new)
    return jax.lax.while_loop(lambda slots: slots.live.sum() > until_live, step, slots)
