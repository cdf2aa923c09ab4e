"""One layer's keys and values while decoding: each prompt's once, and each slot's own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from grpo_jax.models.attention import MASKED
from grpo_jax.models.decoder import Heads, KeyValues
from grpo_jax.models.products import product


class Cache(NamedTuple):
    keys: Float[Array, "entries kv_heads dim length"]
    values: Float[Array, "entries kv_heads length dim"]


class Seating(NamedTuple):
    """Which sample of which prompt each slot decodes, and the other way round."""

    prompt: Int[Array, " slots"]
    sample: Int[Array, " slots"]
    slot: Int[Array, "prompts samples"]
    prompt_lengths: Int[Array, " prompts"]


def attend_cached(
    queries: Heads,
    keys: KeyValues,
    values: KeyValues,
    *,
    prompts: Cache,
    own: Cache,
    seating: Seating,
    written: Int[Array, " slots"],
) -> tuple[Heads, Cache]:
    """Add one token a slot to its own cache, at `written`, and attend to its prompt and its own tokens."""
    slots, kv_heads, dim = keys.shape
    index = jnp.arange(slots)
    own = Cache(own.keys.at[index, :, :, written].set(keys), own.values.at[index, :, written].set(values))
    queries = queries.reshape(slots, kv_heads, -1, dim) * dim**-0.5
    own_output, own_mass = _attend(queries, own, written + 1)

    # The queries go to their prompt, rather than a copy of its cache to each slot.
    entries, samples = seating.slot.shape
    grouped = queries[seating.slot].swapaxes(1, 2).reshape(entries, kv_heads, -1, dim)
    prompt_output, prompt_mass = (
        x.reshape(entries, kv_heads, samples, -1, x.shape[-1])[seating.prompt, :, seating.sample]
        for x in _attend(grouped, prompts, seating.prompt_lengths)
    )
    own_share = jax.nn.sigmoid(own_mass - prompt_mass)
    return (own_share * own_output + (1 - own_share) * prompt_output).reshape(slots, -1, dim), own


def _attend(
    queries: Float[Array, "entries kv_heads rows dim"], cache: Cache, lengths: Int[Array, " entries"]
) -> tuple[Float[Array, "entries kv_heads rows dim"], Float[Array, "entries kv_heads rows 1"]]:
    """The attention output, and the log of its softmax's denominator."""
    scores = product("ehqd,ehdk->ehqk", queries, cache.keys, cache.keys.dtype)
    scores = jnp.where(jnp.arange(scores.shape[-1]) < lengths[:, None, None, None], scores, MASKED)
    peak = scores.max(axis=-1, keepdims=True)
    weights = jnp.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    return product("ehqk,ehkd->ehqd", weights, cache.values, cache.values.dtype) / total, peak + jnp.log(total)
