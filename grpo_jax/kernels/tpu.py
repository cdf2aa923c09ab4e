"""Attention by JAX's Pallas kernels for TPUs. On a CPU, Pallas interprets them."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from grpo_jax.kernels.interface import (
    PAGE,
    Cache,
    CacheBackend,
    DecodeStep,
    Heads,
    InLanes,
    KeyValues,
    LaneReach,
    SlidingWindow,
    SlotAssignment,
    visible,
)
from grpo_jax.kernels.plain import write_tokens
from grpo_jax.kernels.saving import SAVED
from grpo_jax.runtime.sharding import compiling_for_cpu

LARGEST_BLOCK = 512
PAGES_AT_ONCE = 4


def lane_attention(
    queries: InLanes, keys: InLanes, values: InLanes, reach: LaneReach, window: SlidingWindow | None
) -> InLanes:
    """Splash attention with a mask that is known only at run time. It skips the blocks that are wholly masked."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # Pallas is slow to import.

    names = ("q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq")
    blocks: Any = {f"block_{name}": math.gcd(reach.shape[1], LARGEST_BLOCK) for name in names}

    def attend(lane: tuple[Any, ...]) -> Array:
        *arrays, reach, window = lane
        kernel = splash.make_splash_mha_single_device(
            visible(jnp.arange(len(reach)), reach, window)[None],
            block_sizes=splash.BlockSizes(**blocks),
            residual_checkpoint_name=SAVED,
            interpret=compiling_for_cpu(),
        )
        # JAX turns this flag into a traced array, and then tests it in Python.
        kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=True)
        return kernel(*(x.swapaxes(0, 1) for x in arrays)).swapaxes(0, 1)

    return jax.lax.map(attend, (queries, keys, values, reach, window))


@dataclass(frozen=True)
class PagedCache(CacheBackend):
    """A KV cache that is one pool of pages, the prompts' and then the slots'.

    A row's page table lists its prompt's full pages, then its own. The kernel allows no gap in a row, so a slot begins
    with a copy of its prompt's last, partly filled page.
    """

    KV_HEAD_AXIS = 0
    WINDOWS = False

    @property
    def _prompt_pages(self) -> int:
        return self.shape.prompt_length // PAGE

    @property
    def _own_pages(self) -> int:
        return self.shape.own_length // PAGE + 1

    def _first_page(self, slot: Any) -> Any:
        return self.shape.prompts * self._prompt_pages + slot * self._own_pages

    def _shapes(self, kv_heads: int, dim: int) -> list[tuple[int, ...]]:
        return [(kv_heads, self._first_page(self.shape.slots), PAGE, dim)] * 2

    def store_prompts(self, cache: Cache, keys: KeyValues, values: KeyValues, places: Array, entries: Array) -> Cache:
        pages = (entries[:, None] * self._prompt_pages + jnp.arange(self._prompt_pages)).ravel()
        wanted = pages < self._first_page(0)
        fresh = (x.view(self.stored).swapaxes(0, 1)[:, places.reshape(-1, PAGE)] for x in (keys, values))
        return tuple(_write_pages(pool, pages, new, wanted) for pool, new in zip(cache, fresh, strict=True))

    def begin(self, cache: Cache, assignment: SlotAssignment, fresh: Bool[Array, " rows"]) -> Cache:
        last = assignment.prompt * self._prompt_pages + assignment.prompt_lengths[assignment.prompt] // PAGE
        return tuple(_write_pages(pool, self._first_page(assignment.slot), pool[:, last], fresh) for pool in cache)

    def plan(self, step: DecodeStep) -> DecodeStep:
        assignment = step.assignment
        length, first = assignment.prompt_lengths[assignment.prompt], self._first_page(assignment.slot)
        full = length[:, None] // PAGE
        column = jnp.arange(-(-(self._prompt_pages + self._own_pages) // PAGES_AT_ONCE) * PAGES_AT_ONCE)
        own = first[:, None] + jnp.minimum(column - full, self._own_pages - 1)
        table = jnp.where(column < full, assignment.prompt[:, None] * self._prompt_pages + column, own)
        seen = (length + step.written) * step.live + 1
        return step._replace(plan=(table, seen, first * PAGE + length % PAGE + step.written))

    def attend(
        self, queries: Heads, keys: KeyValues, values: KeyValues, cache: Cache, step: DecodeStep
    ) -> tuple[Heads, Cache]:
        from jax.experimental.pallas import tpu as pltpu
        from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention

        (table, seen, place), (kv_heads, pages, _, dim) = step.plan, cache[0].shape
        places = jnp.arange(kv_heads) * pages * PAGE + place[:, None]
        cache = write_tokens(cache[0], places, keys), write_tokens(cache[1], places, values)
        key_pool, value_pool = (pool.view(keys.dtype) for pool in cache)
        with pltpu.force_tpu_interpret_mode() if compiling_for_cpu() else nullcontext():
            output = paged_attention(
                queries * dim**-0.5, key_pool, value_pool, seen, table, pages_per_compute_block=PAGES_AT_ONCE
            )
        return output, cache


def _write_pages(pool: Array, pages: Int[Array, " new"], new: Array, wanted: Bool[Array, " new"]) -> Array:
    kv_heads, count = pool.shape[:2]
    places = jnp.where(wanted, jnp.arange(kv_heads)[:, None] * count + pages, kv_heads * count)
    return pool.reshape(-1, *pool.shape[2:]).at[places].set(new, mode="drop").reshape(pool.shape)
