"""Attention in XLA's own operations, for any accelerator. Every loop's length is known, so none waits for the host."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from grpo_jax.kernels.interface import (
    MASKED,
    Cache,
    CacheBackend,
    DecodeStep,
    Grouped,
    Heads,
    InLanes,
    KeyValues,
    LaneReach,
    SlidingWindow,
    SlotAssignment,
    visible,
)
from grpo_jax.kernels.products import product
from grpo_jax.kernels.saving import saved

BLOCK = 256
# Each part of a lane's queries is compiled apart, against only the keys up to its end.
PARTS = 4

CachedHeads = Float[Array, "rows kv_heads length dim"]
LogSumExp = Float[Array, "rows kv_heads group"]
# The first place that each query sees, where there is a window.
WindowStart = Int[Array, "rows 1 group 1"] | None


def lane_attention(
    queries: InLanes, keys: InLanes, values: InLanes, reach: LaneReach, window: SlidingWindow | None
) -> InLanes:
    """Attends within each lane. Scores exist for one block of queries at a time, in both passes."""
    (lanes, lane, kv_heads, dim), dtype = keys.shape, keys.dtype
    block = math.gcd(lane, BLOCK)
    blocks = queries.reshape(lanes, lane // block, block, kv_heads, -1, dim).swapaxes(0, 1)
    # In float32, so that the blocks' gradients are summed in it.
    keys, values = keys.astype(jnp.float32), values.astype(jnp.float32)

    @partial(jax.checkpoint, prevent_cse=False)
    def attend(keys: InLanes, values: InLanes, numbered: tuple[Array, Array]) -> Array:
        seen = visible(numbered[1] * block + jnp.arange(block), reach[:, : keys.shape[1]], window)
        scores = jnp.where(seen[:, None, None], product("lqhgd,lkhd->lhgqk", numbered[0], keys, dtype), MASKED)
        return product("lhgqk,lkhd->lhgqd", jax.nn.softmax(scores), values, dtype)

    outputs = []
    for part in np.array_split(np.arange(len(blocks)), min(PARTS, len(blocks))):
        start, end = part[0], part[-1] + 1
        against = partial(attend, keys[:, : end * block], values[:, : end * block])
        outputs.append(jax.lax.map(against, (blocks[start:end], part)))
    return saved(jnp.concatenate(outputs).transpose(1, 0, 4, 2, 3, 5).reshape(queries.shape), dtype)


@dataclass(frozen=True)
class DenseCache(CacheBackend):
    """A KV cache that holds each prompt's and each slot's tokens contiguously. Slots are in the order of the rows."""

    KV_HEAD_AXIS = 1
    BY_ROW = (2, 3)

    def _shapes(self, kv_heads: int, dim: int) -> list[tuple[int, int, int, int]]:
        shape = self.shape
        of_prompts, of_slots = (
            (shape.prompts, kv_heads, shape.prompt_length),
            (shape.slots, kv_heads, shape.own_length),
        )
        return [(*of_prompts, dim)] * 2 + [(*of_slots, dim)] * 2

    def store_prompts(self, cache: Cache, keys: KeyValues, values: KeyValues, places: Array, entries: Array) -> Cache:
        fresh = (x.view(self.stored)[places].swapaxes(1, 2) for x in (keys, values))
        return *(old.at[entries].set(new, mode="drop") for old, new in zip(cache[:2], fresh, strict=True)), *cache[2:]

    def attend(
        self, queries: Heads, keys: KeyValues, values: KeyValues, cache: Cache, step: DecodeStep
    ) -> tuple[Heads, Cache]:
        (rows, kv_heads, dim), assignment = keys.shape, step.assignment
        places = jnp.arange(rows * kv_heads).reshape(rows, kv_heads) * self.shape.own_length + step.written[:, None]
        cache = (*cache[:2], write_tokens(cache[2], places, keys), write_tokens(cache[3], places, values))
        prompt_keys, prompt_values, own_keys, own_values = (x.view(keys.dtype) for x in cache)
        queries = queries.reshape(rows, kv_heads, -1, dim) * dim**-0.5
        first_of_prompt, first_own = window_starts_by_query(step, queries.shape[2])
        # A kernel may give NaN for no keys at all, so what is not in use still sees one.
        own = self.attend_part(queries, own_keys, own_values, step.written * step.live + 1, first_own)
        lengths = jnp.maximum(prompts_in_use(step), 1)
        of_prompt = self.attend_part(
            by_prompt(queries, assignment), prompt_keys, prompt_values, lengths, first_of_prompt
        )
        return merge_attention(own, of_prompt, assignment).reshape(rows, -1, dim), cache

    def attend_part(
        self, queries: Grouped, keys: CachedHeads, values: CachedHeads, lengths: Int[Array, " rows"], first: WindowStart
    ) -> tuple[Grouped, LogSumExp]:
        """Attends over each row's first `lengths` tokens, and returns the output and its log-sum-exp."""
        scores = product("rhqd,rhkd->rhqk", queries, keys, keys.dtype)
        places = jnp.arange(keys.shape[2])
        seen = places < lengths[:, None, None, None]
        scores = jnp.where(seen if first is None else seen & (places >= first), scores, MASKED)
        mass = jax.nn.logsumexp(scores, axis=-1)
        return product("rhqk,rhkd->rhqd", jnp.exp(scores - mass[..., None]), values, keys.dtype), mass


def write_tokens(stored: Array, places: Int[Array, "rows kv_heads"], tokens: KeyValues) -> Array:
    """Scatters tokens into the cache, seen as one matrix. For a scatter over several axes, XLA may copy it all."""
    matrix = stored.reshape(-1, stored.shape[-1])
    return matrix.at[places].set(tokens.view(stored.dtype), unique_indices=True).reshape(stored.shape)


def prompts_in_use(step: DecodeStep) -> Int[Array, " prompts"]:
    """Returns each prompt's length, or 0 if no live row uses it."""
    lengths = step.assignment.prompt_lengths
    return lengths * ((step.assignment.prompt == jnp.arange(len(lengths))[:, None]) & step.live).any(axis=1)


def by_prompt(queries: Grouped, assignment: SlotAssignment) -> Grouped:
    """Groups the queries by prompt, so that a prompt's cache need not be copied to each slot."""
    return queries[assignment.row].swapaxes(1, 2).reshape(len(assignment.row), queries.shape[1], -1, queries.shape[-1])


def window_starts_by_query(step: DecodeStep, group: int) -> tuple[WindowStart, WindowStart]:
    """Lays out `DecodeStep.window_starts` as the queries are: by prompt, and by row."""
    of_prompt, own = step.window_starts()
    if of_prompt is None or own is None:
        return None, None
    of_prompt, own = (jnp.broadcast_to(x[:, None, None, None], (len(x), 1, group, 1)) for x in (of_prompt, own))
    return by_prompt(of_prompt, step.assignment), own


def merge_attention(
    own: tuple[Grouped, LogSumExp], of_prompt: tuple[Grouped, LogSumExp], assignment: SlotAssignment
) -> Grouped:
    """Merges the attention over a row's own tokens and over its prompt into one softmax."""
    output, mass = (
        x.reshape(*x.shape[:2], assignment.row.shape[1], -1, *x.shape[3:])[assignment.prompt, :, assignment.sample]
        for x in of_prompt
    )
    own_share = jax.nn.sigmoid(own[1] - mass)[..., None]
    return own_share * own[0] + (1 - own_share) * output
