"""Continuous batching on one replica: which completion is in which slot, and when its prompt is prefilled."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from queue import Empty, SimpleQueue
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from grpo_jax.kernels.interface import CacheShape, SlotAssignment
from grpo_jax.models.bin_packing import fill_streams
from grpo_jax.models.stream import Ids, build_stream
from grpo_jax.runtime.sizes import stream_size
from grpo_jax.sampling import programs
from grpo_jax.sampling.layout import SamplerWeights
from grpo_jax.sampling.programs import PartialCompletions, ReplicaSetup, SamplingRules

# How long a queue in which every completion waits for a tool goes without looking up.
PATIENCE_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Request:
    """A prompt to sample from.

    `rng_seed` determines its random numbers, such as (seed, step, problem).
    Its samples take those of a group's samples from `first_sample` on.

    With `respond`, a sample that stops is not over. It is called with the sample's number and its ids so far, and the
    ids that its future holds are appended, after which sampling goes on. With no ids, the sample ends.
    """

    prompt: Ids
    rng_seed: tuple[int, ...]
    first_sample: int = 0
    respond: Callable[[int, Ids], Future[Ids]] | None = None


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The ids after the prompt, with the stop token if there was one, their log-probs, and the mean entropy.

    `sampled` is false for the ids that were appended between turns, whose log-probs are 0.
    """

    token_ids: list[int]
    sampled: list[bool]
    log_probs: list[float]
    finish_reason: Literal["stop", "length"]
    entropy: float


Finished = tuple[int, int, Completion]


@dataclass(frozen=True, kw_only=True)
class QueueSizes:
    """The batch and prefill sizes of a queue.

    A queue shrinks through `batches` as it runs dry. With `fixed`, every stream is of the full size, and the queue goes
    through every batch size, so that none is compiled hours into a run. One call decodes at most `steps` tokens a row.
    """

    batches: tuple[int, ...]
    prefill_tokens: int
    fixed: bool
    steps: int


def empty_rows(shape: CacheShape, max_new_tokens: int) -> tuple[Any, Any]:
    """Allocates the PartialCompletions and the SlotAssignment of a full batch, on the host."""
    slots, samples, outputs = shape.slots, shape.samples, (shape.slots, max_new_tokens)
    by_token, by_row = [np.int32, np.float32, np.float32], [np.int32, np.int32, bool]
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
        self._sampled = np.ones_like(self._rows.ids, bool)
        self._answered: SimpleQueue[tuple[int, Future[Ids]]] = SimpleQueue()
        self._batch = np.arange(self._shape.slots, dtype=np.int32)

    def drain(self) -> Iterator[list[Finished]]:
        """Yields (request, sample, completion) as they finish, in a list for each call of the devices."""
        refill_at = 0
        while self._waiting or self._running:
            if self._waiting and (len(self._running) <= refill_at or not self._rows.live.any()):
                for _ in self._prefill(self._admit()):
                    yield []
                # Coming back for every single free slot would cost more in small prefills than it saves.
                refill_at = max(0, len(self._running) - max(1, self._shape.slots // 16))
            finished = list(self._take_answers())
            if live := np.flatnonzero(self._rows.live).tolist():
                smaller = self._choose_batch()
                self._decode(min(len(live) - 1, max(smaller, refill_at if self._waiting else 0)))
                finished += self._collect(live)
            yield finished
        if self._sizes.fixed:
            self._shrink(self._sizes.batches[-1])

    def _choose_batch(self) -> int:
        """Puts the smallest batch together that holds the work, and returns the next smaller size."""
        needed = self._rows.live.sum()
        if self._sizes.fixed:  # Such a batch never grows again.
            needed = self._shape.slots if self._waiting else len(self._running)
        size, smaller = next(pair for pair in pairwise((*self._sizes.batches, 0)) if needed > pair[1])
        if self._sizes.fixed:
            self._shrink(size)
        else:
            self._batch = _first(self._rows.live, size)
        return smaller

    def _shrink(self, least: int) -> None:
        """Drops free slots from the batch and from the cache, one size after another."""
        for size in (size for size in self._sizes.batches if least <= size < len(self._batch)):
            kept, caches = _first(np.isin(self._batch, list(self._running)), size), self._state.caches
            for layer, cache in enumerate(caches):  # In place, so that only one layer is held twice.
                caches[layer] = tuple(
                    programs.keep_rows(array, kept, self._setup) if place in self._setup.cache.BY_ROW else array
                    for place, array in enumerate(cache)
                )
            self._batch = self._batch[kept]
            self._decode(until_live=size)

    def _decode(self, until_live: int) -> None:
        slots = self._batch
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
            self._rows.lengths[slot] = self._rows.given[slot] = 0
            self._rows.live[slot] = self._sampled[slot] = True
            seed = [self._requests[request].first_sample + sample, *self._requests[request].rng_seed]
            self._rows.seeds[slot] = np.random.SeedSequence(seed).generate_state(2)
        return unfilled

    def _prefill(self, requests: list[int]) -> Iterator[None]:
        """Prefills the requests' prompts, yielding after each stream."""
        prompts = [self._requests[request].prompt for request in requests]
        shape, budget, most = self._shape, self._sizes.prefill_tokens, self._setup.new_prompts
        for sharing, tokens in fill_streams(prompts, budget):
            for start in range(0, len(sharing), most):
                members = sharing[start : start + most]
                size = budget if self._sizes.fixed else stream_size(tokens)
                stream, places = build_stream([prompts[member] for member in members], size)
                table: Any = np.zeros((most, shape.prompt_length), np.int32)
                entries: Any = np.full(most, shape.prompts, np.int32)
                for nth, (member, place) in enumerate(zip(members, places, strict=True)):
                    table[nth] = np.pad(place, (0, shape.prompt_length - len(place)), mode="edge")
                    entries[nth] = self._entry_of[requests[member]]
                    self._assignment.prompt_lengths[entries[nth]] = len(place)
                self._state = programs.prefill(self._weights, self._state, stream, table, entries, self._setup)
                yield

    def _collect(self, slots: Sequence[int]) -> Iterator[Finished]:
        """Yields the completions in these slots that are over. One that may get an answer keeps its slot."""
        rows = self._rows
        for slot in slots:
            stopped_at = self._stop_string_end(rows.ids[slot, rows.given[slot] : rows.lengths[slot]])
            if rows.live[slot] and not stopped_at:
                continue
            rows.live[slot] = False
            rows.lengths[slot] = rows.given[slot] + stopped_at if stopped_at else rows.lengths[slot]
            ids, (request, sample) = rows.ids[slot, : rows.lengths[slot]].tolist(), self._running[slot]
            if not (stopped_at or ids[-1] in self._rules.stop_ids):
                yield self._finish(slot, "length")
            elif respond := self._requests[request].respond:
                respond(sample, ids).add_done_callback(partial(self._note_answer, slot))
            else:
                yield self._finish(slot, "stop")

    def _note_answer(self, slot: int, answer: Future[Ids]) -> None:
        self._answered.put((slot, answer))

    def _take_answers(self) -> Iterator[Finished]:
        """Appends the answers that have come, and waits for one only if there is nothing to decode."""
        rows = self._rows
        with suppress(Empty):
            while self._running:
                slot, answer = self._answered.get(block=not rows.live.any(), timeout=PATIENCE_SECONDS)
                if not (ids := answer.result()):
                    yield self._finish(slot, "stop")
                    continue
                span = slot, slice(rows.lengths[slot], rows.lengths[slot] + len(ids))
                rows.ids[span], rows.log_probs[span], self._sampled[span] = ids, 0, False
                rows.given[slot], rows.live[slot] = span[1].stop, True

    def _finish(self, slot: int, reason: Literal["stop", "length"]) -> Finished:
        request, sample = self._running.pop(slot)
        self._unfinished[request] -= 1
        if not self._unfinished[request]:
            del self._entry_of[request]
        rows, span = self._rows, (slot, slice(self._rows.lengths[slot]))
        completion = Completion(
            token_ids=rows.ids[span].tolist(),
            sampled=self._sampled[span].tolist(),
            log_probs=rows.log_probs[span].tolist(),
            finish_reason=reason,
            entropy=float(rows.entropies[span][self._sampled[span]].mean()),
        )
        return request, sample, completion

    def _stop_string_end(self, ids: Any) -> int | None:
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


def _first(wanted: Bool[np.ndarray, " rows"], count: int) -> Int[np.ndarray, " count"]:
    """Returns `count` indices in order: those that are wanted, and as many others as it takes."""
    return np.sort(np.argsort(~wanted, kind="stable")[:count]).astype(np.int32)
