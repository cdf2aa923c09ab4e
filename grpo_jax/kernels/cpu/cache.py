"""The KV cache for decoding on a CPU. It is cut into pages, and attention visits only the live ones."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Int

from grpo_jax.kernels.cpu.calls import PagedKeyValues, paged_attention
from grpo_jax.kernels.cpu.library import has_kernels
from grpo_jax.kernels.interface import MASKED, PAGE, Cache, CacheBackend, DecodeStep, Grouped, Heads, KeyValues
from grpo_jax.kernels.plain import (
    LogSumExp,
    WindowStart,
    by_prompt,
    merge_attention,
    prompts_in_use,
    window_starts_by_query,
)
from grpo_jax.kernels.products import product

FEW_PAGES = 8
FEW_QUERIES = 8
# A round of this many stays in the processor's cache.
PAGES_AT_ONCE = 32


class LivePages(NamedTuple):
    """The pages to visit, in rounds, and where each row of queries finds its own among them."""

    row: Int[Array, "rounds at_once"]
    entry: Int[Array, "rounds at_once"]
    page: Int[Array, "rounds at_once"]
    filled: Int[Array, "rounds at_once"]
    rounds: Int[Array, ""]
    of_row: Int[Array, "rows pages"]


@dataclass(frozen=True)
class CpuCache(CacheBackend):
    """A paged KV cache. Rows find their slots through the slot assignment, so a batch may be smaller than it."""

    KV_HEAD_AXIS = 2

    def _shapes(self, kv_heads: int, dim: int) -> list[tuple[int, ...]]:
        shape = self.shape
        return [
            (entries, length // PAGE, kv_heads, *page)
            for entries, length in ((shape.prompts, shape.prompt_length), (shape.slots, shape.own_length))
            for page in ((dim, PAGE), (PAGE, dim))
        ]

    def store_prompts(self, cache: Cache, keys: KeyValues, values: KeyValues, places: Array, entries: Array) -> Cache:
        keys, values = (x.view(self.stored)[places.reshape(len(places), -1, PAGE)] for x in (keys, values))
        return (
            cache[0].at[entries].set(keys.transpose(0, 1, 3, 4, 2), mode="drop"),
            cache[1].at[entries].set(values.swapaxes(2, 3), mode="drop"),
            *cache[2:],
        )

    def plan(self, step: DecodeStep) -> DecodeStep:
        if has_kernels():
            return step
        shape = self.shape
        of_prompts = _live_pages(jnp.arange(shape.prompts), prompts_in_use(step), shape.prompt_length // PAGE)
        of_slots = _live_pages(step.assignment.slot, (step.written + 1) * step.live, shape.own_length // PAGE)
        return step._replace(plan=(of_prompts, of_slots))

    def attend(
        self, queries: Heads, keys: KeyValues, values: KeyValues, cache: Cache, step: DecodeStep
    ) -> tuple[Heads, Cache]:
        rows, kv_heads, dim = keys.shape
        assignment, page, place = step.assignment, step.written // PAGE, step.written % PAGE
        own = (
            cache[2].at[assignment.slot, page, :, :, place].set(keys.view(self.stored)),
            cache[3].at[assignment.slot, page, :, place].set(values.view(self.stored)),
        )
        queries = queries.reshape(rows, kv_heads, -1, dim) * dim**-0.5
        if has_kernels():
            firsts = [jnp.zeros_like(step.written) if first is None else first for first in step.window_starts()]
            lengths = assignment.prompt_lengths[assignment.prompt] * step.live, (step.written + 1) * step.live
            of_prompt = PagedKeyValues(cache[0], cache[1], assignment.prompt, lengths[0], firsts[0])
            output = paged_attention(queries, of_prompt, PagedKeyValues(*own, assignment.slot, lengths[1], firsts[1]))
        else:
            first_of_prompt, first_own = window_starts_by_query(step, queries.shape[2])
            shared = _attend(by_prompt(queries, assignment), cache[:2], step.plan[0], first_of_prompt, keys.dtype)
            output = merge_attention(_attend(queries, own, step.plan[1], first_own, keys.dtype), shared, assignment)
        return output.reshape(rows, -1, dim), (*cache[:2], *own)


def _live_pages(entries: Int[Array, " rows"], lengths: Int[Array, " rows"], pages: int) -> LivePages:
    """Lists the pages to visit, where row r attends to the first lengths[r] tokens of cache entry entries[r]."""
    filled = (lengths[:, None] - PAGE * jnp.arange(pages)).ravel()
    live = filled > 0
    at_once = min(PAGES_AT_ONCE, 2 * len(entries), len(filled))
    size = -(-len(filled) // at_once) * at_once
    order = jnp.nonzero(live, size=size)[0].reshape(-1, at_once)
    return LivePages(
        row=order // pages,
        entry=entries[order // pages],
        page=order % pages,
        filled=filled[order],
        rounds=-(-live.sum() // at_once),
        of_row=jnp.where(live, jnp.cumsum(live) - 1, size).reshape(-1, pages),
    )


def _attend(
    queries: Grouped, cache: Cache, live: LivePages, first: WindowStart, dtype: DTypeLike
) -> tuple[Grouped, LogSumExp]:
    """Attends over the live pages, and returns the output and its log-sum-exp."""
    rounds, at_once = live.row.shape
    # The bfloat16 kernel is the slower one for a few queries to a page.
    operands = jnp.float32 if queries.shape[2] <= FEW_QUERIES else dtype

    def visit(index: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        keys, values = (
            x.at[live.entry[index], live.page[index]].get(mode="promise_in_bounds").view(dtype) for x in cache
        )
        scores = product("phqd,phdk->phqk", queries[live.row[index]], keys, operands)
        seen = jnp.arange(PAGE) < live.filled[index, :, None, None, None]
        if first is not None:
            seen &= PAGE * live.page[index, :, None, None, None] + jnp.arange(PAGE) >= first[live.row[index]]
        scores = jnp.where(seen, scores, MASKED)
        peak = scores.max(axis=-1, keepdims=True)
        weights = jnp.exp(scores - peak)
        total = weights.sum(axis=-1, keepdims=True)
        output = product("phqk,phkd->phqd", weights, values, operands) / total
        return jax.tree.map(
            lambda x, new: jax.lax.dynamic_update_slice_in_dim(x, new, index * at_once, 0),
            found,
            (output, peak + jnp.log(total)),
        )

    # One more than the pages: the last stays empty, for a row's pages that are not live.
    empty = jnp.zeros((rounds * at_once + 1, *queries.shape[1:]))
    outputs, masses = jax.lax.fori_loop(0, live.rounds, visit, (empty, empty[..., :1] + MASKED))
    output, mass = _over_pages(outputs, masses, live.of_row)
    return output, mass[..., 0]


def _over_pages(outputs: Array, masses: Array, of_row: Int[Array, "rows pages"]) -> tuple[Array, Array]:
    if of_row.shape[1] <= FEW_PAGES:
        # Written out, it is one fused loop; a CPU's reduction over a middle axis is several times slower.
        peak = reduce(jnp.maximum, (masses[page] for page in of_row.T))
        shares = [jnp.exp(masses[page] - peak) for page in of_row.T]
        total = reduce(jnp.add, shares)
        output = reduce(jnp.add, (outputs[page] * share for page, share in zip(of_row.T, shares, strict=True)))
        return output / total, peak + jnp.log(total)
    mass = jax.nn.logsumexp(masses[of_row], axis=1)
    return (outputs[of_row] * jnp.exp(masses[of_row] - mass[:, None])).sum(axis=1), mass
