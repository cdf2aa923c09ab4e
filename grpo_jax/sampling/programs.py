"""The sampler's compiled programs for one replica, and the state that they pass on and donate."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Bool, Float, Int, UInt32

from grpo_jax.kernels.blockwise import blockwise_attention
from grpo_jax.kernels.products import project
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.decoder import Decoder, Heads, Hidden, KeyValues, Layer
from grpo_jax.models.rope import Rotation, rotation_at
from grpo_jax.models.stream import Stream
from grpo_jax.runtime.sharding import join_over_tensor, spec, weight_specs
from grpo_jax.sampling.cache import PAGE, Cache, Seating, View, attend_cached, stored_type, view_of
from grpo_jax.sampling.layout import SamplerWeights
from grpo_jax.sampling.tokens import Decoding, choose_token

WHOLE, CACHE = spec(), spec(None, None, "kv_heads")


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


class Prompts(NamedTuple):
    cache: list[Cache]
    last_hidden: Float[Array, "prompts width"]


class Rows(NamedTuple):
    """The completions of the batch. The host holds them between calls, so it can move them to a smaller batch."""

    ids: Int[Array, "rows max_new_tokens"]
    log_probs: Float[Array, "rows max_new_tokens"]
    entropy_sums: Float[Array, " rows"]
    lengths: Int[Array, " rows"]
    live: Bool[Array, " rows"]
    seeds: UInt32[Array, "rows 2"]


def abstract_state(
    architecture: Architecture, dtype: Any, shape: Shape, max_new_tokens: int, mesh: Mesh
) -> tuple[Prompts, list[Cache]]:
    """The prompts' cache and the slots'."""

    def cache(entries: int, length: int) -> list[Cache]:
        pages, dim = (entries, -(-length // PAGE), architecture.kv_heads), architecture.head_dim
        array = partial(jax.ShapeDtypeStruct, dtype=stored_type(dtype), sharding=NamedSharding(mesh, CACHE))
        layer: Any = (array((*pages, dim, PAGE)), array((*pages, PAGE, dim)))
        return [Cache(*layer)] * architecture.layers

    last: Any = jax.ShapeDtypeStruct(
        (shape.prompts, architecture.width), jnp.float32, sharding=NamedSharding(mesh, WHOLE)
    )
    return Prompts(cache(shape.prompts, shape.prompt_length), last), cache(shape.slots, max_new_tokens)


def prefill(
    weights: SamplerWeights,
    prompts: Prompts,
    stream: Stream,
    places: Int[Array, "prompts prompt_length"],
    new: Bool[Array, " prompts"],
    mesh: Mesh,
) -> Prompts:
    """Fill the `new` entries from a stream. `places` is padded with each prompt's last place."""
    x, rotation = _embed(weights.ends, stream, mesh)
    cache = []
    for layer, old in zip(weights.layers, prompts.cache, strict=True):
        x, stored = prefill_layer(layer, old, x, rotation, stream.reach, places, new, mesh)
        cache.append(stored)
    return Prompts(cache, _store_last_hidden(weights.ends, prompts.last_hidden, x, places, new))


@partial(jax.jit, static_argnames="mesh")
def _embed(ends: Decoder, stream: Stream, mesh: Mesh) -> tuple[Hidden, Rotation]:
    embed = jax.shard_map(
        Decoder.embed, mesh=mesh, in_specs=(weight_specs(ends, mesh), WHOLE), out_specs=WHOLE, check_vma=False
    )
    return embed(ends, jnp.asarray(stream.ids)), rotation_at(jnp.asarray(stream.positions), ends.architecture)


@partial(jax.jit, static_argnames="mesh", donate_argnames="old")
def prefill_layer(
    layer: Layer, old: Cache, x: Hidden, rotation: Rotation, reach: Array, places: Array, new: Array, mesh: Mesh
) -> tuple[Hidden, Cache]:
    def on_device(layer: Layer, old: Cache, *shared: Any) -> tuple[Hidden, Cache]:
        x, rotation, reach, places, new = shared

        def attend(q: Heads, k: KeyValues, v: KeyValues) -> tuple[Heads, Cache]:
            pages = places.reshape(len(places), -1, PAGE)
            keys, values = (x.view(old.keys.dtype)[pages] for x in (k, v))
            fresh = Cache(keys.transpose(0, 1, 3, 4, 2), values.swapaxes(2, 3))
            stored = jax.tree.map(partial(jnp.where, new[:, None, None, None, None]), fresh, old)
            return blockwise_attention(q, k, v, reach), stored

        return layer(x, rotation, attend)

    in_specs = (weight_specs(layer, mesh), CACHE, *[WHOLE] * 5)
    program = jax.shard_map(on_device, mesh=mesh, in_specs=in_specs, out_specs=(WHOLE, CACHE), check_vma=False)
    return program(layer, old, x, rotation, reach, places, new)


@jax.jit
def _store_last_hidden(ends: Decoder, old: Array, x: Hidden, places: Array, new: Array) -> Array:
    return jnp.where(new[:, None], ends.norm(x[places[:, -1]]), old)


@partial(jax.jit, static_argnames=("rules", "mesh"), donate_argnames="cache")
def decode(
    weights: SamplerWeights,
    prompts: Prompts,
    cache: list[Cache],
    rows: Rows,
    seating: Seating,
    until_live: Int[Array, ""],
    rules: Rules,
    mesh: Mesh,
) -> tuple[list[Cache], Rows]:
    """Start the live rows that have no token yet, then decode until at most `until_live` are unfinished."""
    prompt_specs: Any = (CACHE, WHOLE)
    return jax.shard_map(
        partial(_decode, rules=rules),
        mesh=mesh,
        in_specs=(weight_specs(weights, mesh), Prompts(*prompt_specs), CACHE, WHOLE, WHOLE, WHOLE),
        out_specs=(CACHE, WHOLE),
        check_vma=False,
    )(weights, prompts, cache, rows, seating, until_live)


def _decode(
    weights: SamplerWeights,
    prompts: Prompts,
    cache: list[Cache],
    rows: Rows,
    seating: Seating,
    until_live: Array,
    rules: Rules,
) -> tuple[list[Cache], Rows]:
    ends, index = weights.ends, jnp.arange(len(rows.live))
    # A table, or the compiler would work out the sines again for every head of every layer.
    longest = PAGE * (prompts.cache[0].keys.shape[1] + cache[0].keys.shape[1])
    cosines, sines = rotation_at(jnp.arange(longest), ends.architecture)

    def append(rows: Rows, hidden: Hidden, where: Bool[Array, " rows"]) -> Rows:
        logits = join_over_tensor(project(hidden, ends.head), axis=1)[:, : rules.vocabulary]
        keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(rows.seeds, impl="threefry2x32"), rows.lengths)
        ids, log_probs, entropies = jax.vmap(partial(choose_token, decoding=rules.decoding))(logits, keys)
        column = jnp.where(where, rows.lengths, rules.decoding.max_new_tokens)
        lengths = rows.lengths + where
        ended = jnp.isin(ids, jnp.array(rules.stop_ids, jnp.int32)) | (lengths == rules.decoding.max_new_tokens)
        return rows._replace(
            ids=rows.ids.at[index, column].set(ids, mode="drop"),
            log_probs=rows.log_probs.at[index, column].set(log_probs, mode="drop"),
            entropy_sums=rows.entropy_sums + jnp.where(where, entropies, 0),
            lengths=lengths,
            live=jnp.where(where, ~ended, rows.live),
        )

    def step(state: tuple[list[Cache], Rows]) -> tuple[list[Cache], Rows]:
        cache, rows = state
        written = jnp.maximum(rows.lengths - 1, 0)
        view = view_of(seating, written, rows.live, prompts.cache[0], cache[0])
        positions = seating.prompt_lengths[seating.prompt] + written
        rotation = (cosines[positions], sines[positions])
        x, updated = ends.embed(rows.ids[index, written]), []
        for layer, shared, own in zip(weights.layers, prompts.cache, cache, strict=True):
            x, own = _decode_layer(layer, x, rotation, shared, own, view)
            updated.append(own)
        return updated, append(rows, ends.norm(x), rows.live)

    rows = append(rows, prompts.last_hidden[seating.prompt], rows.live & (rows.lengths == 0))
    return jax.lax.while_loop(lambda state: state[1].live.sum() > until_live, step, (cache, rows))


@jax.jit  # Traced once, not once a layer.
def _decode_layer(
    layer: Layer, x: Hidden, rotation: Rotation, prompts: Cache, own: Cache, view: View
) -> tuple[Hidden, Cache]:
    return layer(x, rotation, partial(attend_cached, prompts=prompts, own=own, view=view))
