"""One layer's keys and values while decoding: each prompt's once, and each slot's own.

Both are cut into pages, and attention visits only the pages that hold a live token.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, Num

from grpo_jax.kernels.blockwise import MASKED
from grpo_jax.kernels.cpu.calls import Pages, paged_attention
from grpo_jax.kernels.cpu.library import has_kernels
from grpo_jax.kernels.products import product
from grpo_jax.models.decoder import Heads, KeyValues
from grpo_jax.runtime.sharding import compiling_for_cpu

PAGE = 64
FEW_PAGES = 8
FEW_QUERIES = 8


class Cache(NamedTuple):
    """In the `stored_type` of the compute type."""

    keys: Num[Array, "entries pages kv_heads dim page"]
    values: Num[Array, "entries pages kv_heads page dim"]


def stored_type(dtype: DTypeLike) -> DTypeLike:
    """bfloat16 is held as its bits: to write one token of it, a CPU would convert the whole cache there and back."""
    return jnp.uint16 if dtype == jnp.bfloat16 else dtype


class Seating(NamedTuple):
    """For each row of the batch, its slot and which sample of which prompt it decodes; and the other way round."""

    slot: Int[Array, " rows"]
    prompt: Int[Array, " rows"]
    sample: Int[Array, " rows"]
    row: Int[Array, "prompts samples"]
    prompt_lengths: Int[Array, " prompts"]


class LivePages(NamedTuple):
    """The pages to visit, in rounds, and where each row of queries finds its own among them."""

    row: Int[Array, "rounds at_once"]
    entry: Int[Array, "rounds at_once"]
    page: Int[Array, "rounds at_once"]
    filled: Int[Array, "rounds at_once"]
    rounds: Int[Array, ""]
    of_row: Int[Array, "rows pages"]


class View(NamedTuple):
    """What every layer of one decoding step needs to know. `written` is the new token's place in its slot."""

    seating: Seating
    written: Int[Array, " rows"]
    live: Bool[Array, " rows"]
    prompt_pages: LivePages
    own_pages: LivePages


def view_of(
    seating: Seating, written: Int[Array, " rows"], live: Bool[Array, " rows"], prompts: Cache, own: Cache
) -> View:
    entries, rows = len(seating.prompt_lengths), len(written)
    in_use = jnp.zeros(entries, bool).at[seating.prompt].max(live)
    prompt_pages, own_pages = prompts.keys.shape[1], own.keys.shape[1]
    # A CPU wants a round to stay in its cache; an accelerator wants few rounds.
    at_once = (min(32, 2 * entries), min(32, 2 * rows))
    if not compiling_for_cpu():
        at_once = (-(-entries * prompt_pages // 2), -(-rows * own_pages // 4))
    return View(
        seating=seating,
        written=written,
        live=live,
        prompt_pages=_live_pages(jnp.arange(entries), seating.prompt_lengths * in_use, prompt_pages, at_once[0]),
        own_pages=_live_pages(seating.slot, (written + 1) * live, own_pages, at_once[1]),
    )


def _live_pages(entries: Int[Array, " rows"], lengths: Int[Array, " rows"], pages: int, at_once: int) -> LivePages:
    """Row r of the queries attends to the first lengths[r] tokens of the cache's entry entries[r]."""
    filled = (lengths[:, None] - PAGE * jnp.arange(pages)).ravel()
    live = filled > 0
    at_once = min(at_once, len(filled))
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


def attend_cached(
    queries: Heads, keys: KeyValues, values: KeyValues, *, prompts: Cache, own: Cache, view: View
) -> tuple[Heads, Cache]:
    """Add one token a row to its slot's cache, and attend to its prompt and its own tokens."""
    rows, kv_heads, dim = keys.shape
    seating, page, place = view.seating, view.written // PAGE, view.written % PAGE
    own = Cache(
        own.keys.at[seating.slot, page, :, :, place].set(keys.view(own.keys.dtype)),
        own.values.at[seating.slot, page, :, place].set(values.view(own.values.dtype)),
    )
    queries = queries.reshape(rows, kv_heads, -1, dim) * dim**-0.5
    if has_kernels():
        of_prompt = Pages(*prompts, seating.prompt, seating.prompt_lengths[seating.prompt] * view.live)
        of_slot = Pages(*own, seating.slot, (view.written + 1) * view.live)
        return paged_attention(queries, of_prompt, of_slot).reshape(rows, -1, dim), own
    own_output, own_mass = _attend(queries, own, view.own_pages, keys.dtype)

    # The queries go to their prompt, rather than a copy of its cache to each slot.
    entries, samples = seating.row.shape
    grouped = queries[seating.row].swapaxes(1, 2).reshape(entries, kv_heads, -1, dim)
    prompt_output, prompt_mass = (
        x.reshape(entries, kv_heads, samples, -1, x.shape[-1])[seating.prompt, :, seating.sample]
        for x in _attend(grouped, prompts, view.prompt_pages, keys.dtype)
    )
    own_share = jax.nn.sigmoid(own_mass - prompt_mass)
    return (own_share * own_output + (1 - own_share) * prompt_output).reshape(rows, -1, dim), own


def _attend(
    queries: Float[Array, "rows kv_heads queries dim"], cache: Cache, live: LivePages, dtype: DTypeLike
) -> tuple[Float[Array, "rows kv_heads queries dim"], Float[Array, "rows kv_heads queries 1"]]:
    """The attention output, and the log of its softmax's denominator."""
    rounds, at_once = live.row.shape
    # On a CPU, the bfloat16 kernel is the slower one for a few queries to a page.
    operands = jnp.float32 if compiling_for_cpu() and queries.shape[2] <= FEW_QUERIES else dtype

    def visit(index: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        keys, values = (
            x.at[live.entry[index], live.page[index]].get(mode="promise_in_bounds").view(dtype) for x in cache
        )
        scores = product("phqd,phdk->phqk", queries[live.row[index]], keys, operands)
        scores = jnp.where(jnp.arange(PAGE) < live.filled[index, :, None, None, None], scores, MASKED)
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
    return _merged(outputs, masses, live.of_row)


def _merged(outputs: Array, masses: Array, of_row: Int[Array, "rows pages"]) -> tuple[Array, Array]:
    if compiling_for_cpu() and of_row.shape[1] <= FEW_PAGES:
        # Written out, it is one fused loop; a CPU's reduction over a middle axis is several times slower.
        peak = reduce(jnp.maximum, (masses[page] for page in of_row.T))
        shares = [jnp.exp(masses[page] - peak) for page in of_row.T]
        total = reduce(jnp.add, shares)
        output = reduce(jnp.add, (outputs[page] * share for page, share in zip(of_row.T, shares, strict=True)))
        return output / total, peak + jnp.log(total)
    mass = jax.nn.logsumexp(masses[of_row], axis=1)
    return (outputs[of_row] * jnp.exp(masses[of_row] - mass[:, None])).sum(axis=1), mass
