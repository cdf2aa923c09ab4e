"""One replica's queue: which completion sits in which slot, and when its prompt is prefilled."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from grpo_jax.models.filling import fill_streams
from grpo_jax.models.stream import Ids, build_stream, power_of_two, stream_size
from grpo_jax.sampling import programs
from grpo_jax.sampling.cache import Seating
from grpo_jax.sampling.layout import SamplerWeights
from grpo_jax.sampling.programs import Rows, Rules, Shape

# Below this a step costs what reading the weights costs, however few the rows.
SMALLEST_BATCH = 8
# Each batch size is one more compilation, which a tail of short completions would not repay.
SHORTEST_TAIL = 32


@dataclass(frozen=True, kw_only=True)
class Request:
    """`noise` names the prompt's random numbers, such as (seed, step, problem)."""

    prompt: Ids
    noise: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The sampled ids, with the stop token if there was one, their log-probs, and the mean entropy at them."""

    token_ids: list[int]
    log_probs: list[float]
    finish_reason: Literal["stop", "length"]
    entropy: float


Finished = tuple[int, int, Completion]


def empty_rows(shape: Shape, max_new_tokens: int, samples: int) -> tuple[Any, Any]:
    """The Rows and Seating of a full batch, on the host."""
    slots, outputs = shape.slots, (shape.slots, max_new_tokens)
    by_token, by_row = [np.int32, np.float32], [np.float32, np.int32, bool]
    rows = [*((outputs, dtype) for dtype in by_token), *((slots, dtype) for dtype in by_row), ((slots, 2), np.uint32)]
    seating = Seating._make(
        np.zeros(size, np.int32) for size in (slots, slots, slots, (shape.prompts, samples), shape.prompts)
    )
    every_slot: Any = np.arange(slots, dtype=np.int32)
    return Rows._make(np.zeros(*array) for array in rows), seating._replace(slot=every_slot)


class Queue:
    def __init__(
        self,
        weights: SamplerWeights,
        requests: Sequence[Request],
        *,
        samples: int,
        shape: Shape,
        rules: Rules,
        prefill_tokens: int,
        mesh: Mesh,
    ) -> None:
        self._weights, self._requests, self._shape, self._rules = weights, requests, shape, rules
        self._prefill_tokens, self._mesh = prefill_tokens, mesh
        length = rules.decoding.max_new_tokens
        self._prompts, self._cache = jax.tree.map(
            lambda array: jnp.zeros(array.shape, array.dtype, device=array.sharding),
            programs.abstract_state(weights.ends.architecture, weights.ends.head.dtype, shape, length, mesh),
        )
        self._rows, self._seating = empty_rows(shape, length, samples)
        self._waiting = deque((request, sample) for request in range(len(requests)) for sample in range(samples))
        self._running: dict[int, tuple[int, int]] = {}
        self._entry_of: dict[int, int] = {}
        self._unfinished = [samples] * len(requests)

    def drain(self) -> Iterator[list[Finished]]:
        """Yield (request, sample, completion) as they finish."""
        while self._waiting or self._running:
            self._admit()
            if self._waiting:
                # Coming back for every single free slot would cost more in small prefills than it saves.
                self._decode(self._shape.slots, max(0, len(self._running) - max(1, self._shape.slots // 16)))
            else:
                self._decode(*self._tail())
            yield list(self._collect())

    def _tail(self) -> tuple[int, int]:
        """The batch that holds what is still running, and how few must be left before it halves."""
        batch = self._shape.slots
        if self._rules.decoding.max_new_tokens < SHORTEST_TAIL:
            return batch, 0
        while (half := power_of_two(batch) // 2) >= max(SMALLEST_BATCH, self._shape.slots // 8):
            if len(self._running) > half:
                return batch, half
            batch = half
        return batch, 0

    def _decode(self, batch: int, until_live: int) -> None:
        slots = np.argsort(~self._rows.live, kind="stable")[:batch].astype(np.int32)
        prompt, sample, live = self._seating.prompt[slots], self._seating.sample[slots], self._rows.live[slots]
        row = np.zeros_like(self._seating.row)
        row[prompt[live], sample[live]] = np.flatnonzero(live)
        seating = self._seating._replace(slot=slots, prompt=prompt, sample=sample, row=row)
        rows = Rows._make(array[slots] for array in self._rows)
        self._cache, rows = programs.decode(
            self._weights, self._prompts, self._cache, rows, seating, until_live, self._rules, self._mesh
        )
        for array, decoded in zip(self._rows, jax.device_get(rows), strict=True):
            array[slots] = decoded

    def _admit(self) -> None:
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
            self._seating.prompt[slot], self._seating.sample[slot] = self._entry_of[request], sample
            self._rows.lengths[slot], self._rows.entropy_sums[slot], self._rows.live[slot] = 0, 0, True
            self._rows.seeds[slot] = np.random.SeedSequence([sample, *self._requests[request].noise]).generate_state(2)
        self._prefill(unfilled)

    def _prefill(self, requests: list[int]) -> None:
        prompts = [self._requests[request].prompt for request in requests]
        for members, tokens in fill_streams(prompts, self._prefill_tokens):
            stream, places = build_stream([prompts[member] for member in members], stream_size(tokens))
            table: Any = np.zeros((self._shape.prompts, self._shape.prompt_length), np.int32)
            new: Any = np.zeros(self._shape.prompts, bool)
            for member, place in zip(members, places, strict=True):
                entry = self._entry_of[requests[member]]
                table[entry] = np.pad(place, (0, self._shape.prompt_length - len(place)), mode="edge")
                self._seating.prompt_lengths[entry], new[entry] = len(place), True
            self._prompts = programs.prefill(self._weights, self._prompts, stream, table, new, self._mesh)

    def _collect(self) -> Iterator[Finished]:
        rows = self._rows
        for slot in [slot for slot in self._running if not rows.live[slot]]:
            request, sample = self._running.pop(slot)
            self._unfinished[request] -= 1
            if not self._unfinished[request]:
                del self._entry_of[request]
            ids = rows.ids[slot, : rows.lengths[slot]].tolist()
            reason: Literal["stop", "length"] = "stop" if ids[-1] in self._rules.stop_ids else "length"
            log_probs = rows.log_probs[slot, : len(ids)].tolist()
            entropy = float(rows.entropy_sums[slot]) / len(ids)
            yield request, sample, Completion(token_ids=ids, log_probs=log_probs, finish_reason=reason, entropy=entropy)
