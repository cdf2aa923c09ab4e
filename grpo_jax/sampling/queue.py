"""Continuous batching on one replica: which completion is in which slot, and when its prompt is prefilled."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from grpo_jax.kernels.interface import CacheShape, SlotAssignment
from grpo_jax.models.bin_packing import fill_streams
from grpo_jax.models.stream import Ids, build_stream
from grpo_jax.runtime.sizes import stream_size
from grpo_jax.sampling import programs
from grpo_jax.sampling.layout import SamplerWeights
from grpo_jax.sampling.programs import PartialCompletions, ReplicaSetup, SamplingRules


@dataclass(frozen=True, kw_only=True)
class Request:
    """A prompt to sample from. `rng_seed` determines its random numbers, such as (seed, step, problem)."""

    prompt: Ids
    rng_seed: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The sampled ids, with the stop token if there was one, their log-probs, and the mean entropy at them."""

    token_ids: list[int]
    log_probs: list[float]
    finish_reason: Literal["stop", "length"]
    entropy: float


Finished = tuple[int, int, Completion]


@dataclass(frozen=True, kw_only=True)
class QueueSizes:
    """The batch and prefill sizes of a queue.

    A queue shrinks through `batches` as it runs dry. With `prefill_fixed`, every stream is of the full size. One call
    decodes at most `steps` tokens a row.
    """

    batches: tuple[int, ...]
    prefill_tokens: int
    prefill_fixed: bool
    steps: int


def empty_rows(shape: CacheShape, max_new_tokens: int) -> tuple[Any, Any]:
    """Allocates the PartialCompletions and the SlotAssignment of a full batch, on the host."""
    slots, samples, outputs = shape.slots, shape.samples, (shape.slots, max_new_tokens)
    by_token, by_row = [np.int32, np.float32, np.float32], [np.int32, bool]
    rows = [*((outputs, dtype) for dtype in by_token), *((slots, dtype) for dtype in by_row), ((slots, 2), np.uint32)]
    assignment = SlotAssignment._make(
        np.zeros(size, np.int32) for size in (slots, slots, slots, (shape.prompts, samples), shape.prompts)
    )
    every_slot: Any = np.arange(slots, dtype=np.int32)
    return PartialCompletions._make(np.zeros(*array) for array in rows), assignment._replace(slot=every_slot)


class DecodeQueue:
    """Decodes all samples of some requests on one replica, refilling slots as completions finish."""

    def __init__(
        self,
        weights: SamplerWeights,
        requests: Sequence[Request],
        rules: SamplingRules,
        setup: ReplicaSetup,
        sizes: QueueSizes,
        to_text: Callable[[Ids], str],
    ) -> None:
        self._to_text = to_text
        self._weights, self._requests, self._rules, self._setup, self._sizes = weights, requests, rules, setup, sizes
        self._shape, samples = setup.cache.shape, setup.cache.shape.samples
        self._state: programs.DecodeState = jax.tree.map(
            lambda array: jnp.zeros(array.shape, array.dtype, device=array.sharding),
            programs.abstract_state(weights.non_layers.architecture, setup),
        )
        self._rows, self._assignment = empty_rows(self._shape, rules.decoding.max_new_tokens)
        self._waiting = deque((request, sample) for request in range(len(requests)) for sample in range(samples))
        self._running: dict[int, tuple[int, int]] = {}
        self._entry_of: dict[int, int] = {}
        self._unfinished = [samples] * len(requests)

    def drain(self) -> Iterator[list[Finished]]:
        """Yields (request, sample, completion) as they finish, in a list for each call of the devices."""
        while self._waiting or self._running:
            for _ in self._prefill(self._admit()):
                yield []
            # Coming back for every single free slot would cost more in small prefills than it saves.
            refill = self._shape.slots, max(0, len(self._running) - max(1, self._shape.slots // 16))
            batch, until_live = refill if self._waiting else self._tail()
            while len(self._running) > until_live:
                self._decode(batch, until_live)
                yield list(self._collect())

    def _tail(self) -> tuple[int, int]:
        """Returns the batch size for what is still running, and how few rows must be left before it shrinks."""
        return next(pair for pair in pairwise((*self._sizes.batches, 0)) if len(self._running) > pair[1])

    def _decode(self, batch: int, until_live: int) -> None:
        # In order, so that in a full batch each row is its own slot.
        slots = np.sort(np.argsort(~self._rows.live, kind="stable")[:batch]).astype(np.int32)
        prompt, sample, live = self._assignment.prompt[slots], self._assignment.sample[slots], self._rows.live[slots]
        row = np.zeros_like(self._assignment.row)
        row[prompt[live], sample[live]] = np.flatnonzero(live)
        assignment = self._assignment._replace(slot=slots, prompt=prompt, sample=sample, row=row)
        rows = PartialCompletions._make(array[slots] for array in self._rows)
        caches, rows = programs.decode(
            self._weights, *self._state, rows, assignment, until_live, self._sizes.steps, self._rules, self._setup
        )
        self._state = self._state._replace(caches=caches)
        for array, decoded in zip(self._rows, jax.device_get(rows), strict=True):
            array[slots] = decoded

    def _admit(self) -> list[int]:
        """Fills the free slots, and returns the requests whose prompts are not in the cache yet."""
        free_entries = sorted(set(range(self._shape.prompts)) - set(self._entry_of.values()))
        unfilled = []
        for slot in range(self._shape.slots):
            if slot in self._running or not self._waiting:
                continue
            request, sample = self._waiting[0]
            if request not in self._entry_of:
                if not free_entries:
                    break
                self._entry_of[request] = free_entries.pop()
                unfilled.append(request)
            self._running[slot] = self._waiting.popleft()
            self._assignment.prompt[slot], self._assignment.sample[slot] = self._entry_of[request], sample
            self._rows.lengths[slot], self._rows.live[slot] = 0, True
            self._rows.seeds[slot] = np.random.SeedSequence([sample, *self._requests[request].rng_seed]).generate_state(
                2
            )
        return unfilled

    def _prefill(self, requests: list[int]) -> Iterator[None]:
        """Prefills the requests' prompts, yielding after each stream."""
        prompts = [self._requests[request].prompt for request in requests]
        shape, budget, most = self._shape, self._sizes.prefill_tokens, self._setup.new_prompts
        for sharing, tokens in fill_streams(prompts, budget):
            for start in range(0, len(sharing), most):
                members = sharing[start : start + most]
                size = budget if self._sizes.prefill_fixed else stream_size(tokens)
                stream, places = build_stream([prompts[member] for member in members], size)
                table: Any = np.zeros((most, shape.prompt_length), np.int32)
                entries: Any = np.full(most, shape.prompts, np.int32)
                for nth, (member, place) in enumerate(zip(members, places, strict=True)):
                    table[nth] = np.pad(place, (0, shape.prompt_length - len(place)), mode="edge")
                    entries[nth] = self._entry_of[requests[member]]
                    self._assignment.prompt_lengths[entries[nth]] = len(place)
                self._state = programs.prefill(self._weights, self._state, stream, table, entries, self._setup)
                yield

    def _collect(self) -> Iterator[Finished]:
        rows = self._rows
        for slot in list(self._running):
            ids = rows.ids[slot, : rows.lengths[slot]]
            stopped_at = self._stop_string_end(ids)
            if rows.live[slot] and not stopped_at:
                continue
            rows.live[slot], ids = False, ids[:stopped_at].tolist()
            request, sample = self._running.pop(slot)
            self._unfinished[request] -= 1
            if not self._unfinished[request]:
                del self._entry_of[request]
            reason: Literal["stop", "length"] = "stop" if stopped_at or ids[-1] in self._rules.stop_ids else "length"
            log_probs = rows.log_probs[slot, : len(ids)].tolist()
            entropy = float(rows.entropies[slot, : len(ids)].mean())
            yield request, sample, Completion(token_ids=ids, log_probs=log_probs, finish_reason=reason, entropy=entropy)

    def _stop_string_end(self, ids: Ids) -> int | None:
        """Counts the ids up to the end of the first stop string, if any. The devices may have decoded past it."""
        stops = self._rules.decoding.stop

        def holds_stop(some: Ids) -> bool:
            text = self._to_text(some)
            return any(stop in text for stop in stops)

        if not stops:
            return None
        # A token holds at least a byte. The two more are a call's first token, and one that keeps a leading space.
        recent = self._sizes.steps + max(len(stop.encode()) for stop in stops) + 2
        if not (holds_stop(ids[-recent:]) and holds_stop(ids)):
            return None
        return bisect_left(range(len(ids)), True, key=lambda count: holds_stop(ids[:count]))
