"""The sampler's compiled programs for one replica, and the state that they pass on and donate."""

from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int, UInt32

from grpo_jax.kernels.interface import (
    Cache,
    CacheBackend,
    CacheShape,
    DecodeStep,
    Heads,
    KeyValues,
    SlotAssignment,
    StreamAttention,
)
from grpo_jax.kernels.products import project
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.decoder import Decoder, Hidden, Layer, rotation_and_window
from grpo_jax.models.rope import Rotation, rotation_at
from grpo_jax.models.stream import Stream
from grpo_jax.runtime.sharding import join_over_tensor, spec, weight_specs
from grpo_jax.sampling.layout import SamplerWeights
from grpo_jax.sampling.tokens import SamplingParams, choose_token

WHOLE = spec()


@dataclass(frozen=True, kw_only=True)
class SamplingRules:
    """How tokens are sampled and which end a completion. The decode loop is compiled for these."""

    decoding: SamplingParams
    vocabulary: int
    stop_ids: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class ReplicaSetup:
    """What a replica's programs are compiled for. One stream prefills at most `new_prompts` prompts."""

    cache: CacheBackend
    prefill_attention: StreamAttention
    new_prompts: int
    mesh: Mesh

    @property
    def cache_spec(self) -> PartitionSpec:
        return spec(*[None] * self.cache.KV_HEAD_AXIS, "kv_heads")


class DecodeState(NamedTuple):
    """A replica's KV cache for each layer, and the last hidden state of each cached prompt."""

    caches: list[Cache]
    last_hidden: Float[Array, "prompts width"]


class PartialCompletions(NamedTuple):
    """The completions of the batch. The host holds them between calls, so it can move them to a smaller batch.

    A row's first `given` ids are known already, such as a tool's answer. They are fed as they are, and not sampled.
    """

    ids: Int[Array, "rows max_new_tokens"]
    log_probs: Float[Array, "rows max_new_tokens"]
    entropies: Float[Array, "rows max_new_tokens"]
    lengths: Int[Array, " rows"]
    given: Int[Array, " rows"]
    live: Bool[Array, " rows"]
    seeds: UInt32[Array, "rows 2"]


def abstract_state(architecture: Architecture, setup: ReplicaSetup) -> DecodeState:
    def placed(array: Any, layout: PartitionSpec) -> Any:
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(setup.mesh, layout))

    arrays = setup.cache.abstract(architecture.kv_heads, architecture.head_dim)
    last = jax.ShapeDtypeStruct((setup.cache.shape.prompts, architecture.width), jnp.float32)
    return DecodeState([tuple(placed(x, setup.cache_spec) for x in arrays)] * architecture.layers, placed(last, WHOLE))


def decoding_windows(model: Architecture, shape: CacheShape) -> list[int | None]:
    """Returns each kind of attention's sliding window, or None if it would hide nothing that the cache can hold."""
    longest = shape.prompt_length + shape.own_length
    return [kind.window if kind.window and kind.window < longest else None for kind in model.kinds]


def prefill(
    weights: SamplerWeights,
    state: DecodeState,
    stream: Stream,
    places: Int[Array, "new prompt_length"],
    entries: Int[Array, " new"],
    setup: ReplicaSetup,
) -> DecodeState:
    """Runs a stream of prompts and fills their cache `entries`. `places` is padded with each prompt's last index."""
    x, rotations = _embed(weights.non_layers, stream, setup.mesh)
    model, caches = weights.non_layers.architecture, []
    for index, (layer, old) in enumerate(zip(weights.layers, state.caches, strict=True)):
        x, stored = prefill_layer(layer, old, x, index, rotations, stream, places, entries, model, setup)
        caches.append(stored)
    return DecodeState(caches, _store_last_hidden(weights.non_layers, state.last_hidden, x, places, entries))


@partial(jax.jit, static_argnames="mesh")
def _embed(non_layers: Decoder, stream: Stream, mesh: Mesh) -> tuple[Hidden, Rotation]:
    embed = jax.shard_map(
        Decoder.embed, mesh=mesh, in_specs=(weight_specs(non_layers, mesh), WHOLE), out_specs=WHOLE, check_vma=False
    )
    return embed(non_layers, jnp.asarray(stream.ids)), rotation_at(
        jnp.asarray(stream.positions), non_layers.architecture
    )


@partial(jax.jit, static_argnames=("model", "setup"), donate_argnames="old")
def prefill_layer(
    layer: Layer,
    old: Cache,
    x: Hidden,
    index: int,
    rotations: Rotation,
    stream: Stream,
    places: Array,
    entries: Array,
    model: Architecture,
    setup: ReplicaSetup,
) -> tuple[Hidden, Cache]:
    def on_device(layer: Layer, old: Cache, shared: Any) -> tuple[Hidden, Cache]:
        x, (rotation, window), reach, places, entries = shared

        def attend(q: Heads, k: KeyValues, v: KeyValues) -> tuple[Heads, Cache]:
            attended = setup.prefill_attention(q, k, v, reach, window)
            return attended, setup.cache.store_prompts(old, k, v, places, entries)

        return layer(x, rotation, attend)

    return jax.shard_map(
        on_device,
        mesh=setup.mesh,
        in_specs=(weight_specs(layer, setup.mesh), setup.cache_spec, WHOLE),
        out_specs=(WHOLE, setup.cache_spec),
        check_vma=False,
    )(
        layer,
        old,
        (x, rotation_and_window(index, rotations, jnp.asarray(stream.positions), model), stream.reach, places, entries),
    )


@jax.jit
def _store_last_hidden(non_layers: Decoder, old: Array, x: Hidden, places: Array, entries: Array) -> Array:
    return old.at[entries].set(non_layers.norm(x[places[:, -1]]), mode="drop")


@partial(jax.jit, static_argnames="setup")
def keep_rows(by_row: Array, rows: Int[Array, " kept"], setup: ReplicaSetup) -> Array:
    """Returns one array of the cache for a smaller batch."""
    specs = setup.cache_spec, WHOLE
    return jax.shard_map(getitem, mesh=setup.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)(by_row, rows)


@partial(jax.jit, static_argnames=("rules", "setup"), donate_argnames="caches")
def decode(
    weights: SamplerWeights,
    caches: list[Cache],
    last_hidden: Float[Array, "prompts width"],
    rows: PartialCompletions,
    assignment: SlotAssignment,
    until_live: Int[Array, ""],
    most_steps: Int[Array, ""],
    rules: SamplingRules,
    setup: ReplicaSetup,
) -> tuple[list[Cache], PartialCompletions]:
    """Starts the live rows that have no token yet, then decodes `most_steps` tokens or until `until_live` are left."""
    return jax.shard_map(
        partial(_decode, rules=rules, backend=setup.cache),
        mesh=setup.mesh,
        in_specs=(weight_specs(weights, setup.mesh), setup.cache_spec, *[WHOLE] * 5),
        out_specs=(setup.cache_spec, WHOLE),
        check_vma=False,
    )(weights, caches, last_hidden, rows, assignment, until_live, most_steps)


def _decode(
    weights: SamplerWeights,
    caches: list[Cache],
    last_hidden: Float[Array, "prompts width"],
    rows: PartialCompletions,
    assignment: SlotAssignment,
    until_live: Array,
    most_steps: Array,
    rules: SamplingRules,
    backend: CacheBackend,
) -> tuple[list[Cache], PartialCompletions]:
    non_layers, index = weights.non_layers, jnp.arange(len(rows.live))
    # A table, or the compiler would work out the sines again for every head of every layer.
    cosines, sines = rotation_at(
        jnp.arange(backend.shape.prompt_length + backend.shape.own_length), non_layers.architecture
    )
    windows = decoding_windows(non_layers.architecture, backend.shape)

    def append(rows: PartialCompletions, hidden: Hidden, where: Bool[Array, " rows"]) -> PartialCompletions:
        logits = join_over_tensor(project(hidden, non_layers.head), axis=1)[:, : rules.vocabulary]
        keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(rows.seeds, impl="threefry2x32"), rows.lengths)
        ids, log_probs, entropies = jax.vmap(partial(choose_token, decoding=rules.decoding))(logits, keys)
        sampled = where & (rows.lengths >= rows.given)
        column = jnp.where(sampled, rows.lengths, rules.decoding.max_new_tokens)
        lengths = rows.lengths + where
        # Never empty: on a tensor axis, an empty constant crashes JAX 0.11's compiler.
        stops = jnp.array(rules.stop_ids or (-1,), jnp.int32)
        ended = jnp.isin(ids, stops) | (lengths == rules.decoding.max_new_tokens)
        return rows._replace(
            ids=rows.ids.at[index, column].set(ids, mode="drop"),
            log_probs=rows.log_probs.at[index, column].set(log_probs, mode="drop"),
            entropies=rows.entropies.at[index, column].set(entropies, mode="drop"),
            lengths=lengths,
            live=jnp.where(sampled, ~ended, rows.live),
        )

    def one_token(
        state: tuple[list[Cache], PartialCompletions, Array],
    ) -> tuple[list[Cache], PartialCompletions, Array]:
        caches, rows, steps_left = state
        step = backend.plan(DecodeStep(assignment, jnp.maximum(rows.lengths - 1, 0), rows.live))
        positions = assignment.prompt_lengths[assignment.prompt] + step.written
        rotations = list(zip(cosines[:, positions], sines[:, positions], strict=True))
        x, updated = non_layers.embed(rows.ids[index, step.written]), []
        for layer, kind, cache in zip(weights.layers, non_layers.architecture.layer_kinds, caches, strict=True):
            x, cache = _decode_layer(layer, x, rotations[kind], cache, step._replace(window=windows[kind]), backend)
            updated.append(cache)
        return updated, append(rows, non_layers.norm(x), rows.live), steps_left - 1

    fresh = rows.live & (rows.lengths == 0)
    start = (
        [backend.begin(cache, assignment, fresh) for cache in caches],
        jax.lax.cond(fresh.any(), lambda: append(rows, last_hidden[assignment.prompt], fresh), lambda: rows),
    )
    caches, rows, _ = jax.lax.while_loop(
        lambda state: (state[1].live.sum() > until_live) & (state[2] > 0), one_token, (*start, most_steps)
    )
    return caches, rows


@partial(jax.jit, static_argnames="backend")  # Traced once, not once a layer.
def _decode_layer(
    layer: Layer, x: Hidden, rotation: Rotation, cache: Cache, step: DecodeStep, backend: CacheBackend
) -> tuple[Hidden, Cache]:
    return layer(x, rotation, partial(backend.attend, cache=cache, step=step))
