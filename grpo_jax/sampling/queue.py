"""One data shard's queue: which completion sits in which slot, and when its prompt is prefilled."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from grpo_jax.models.stream import Ids, build_stream, fill_streams, stream_size
from grpo_jax.sampling import programs
from grpo_jax.sampling.cache import Seating
from grpo_jax.sampling.programs import Rules, SamplerWeights, Shape


@dataclass(frozen=True, kw_only=True)
class Request:
    """`noise` names the prompt's random numbers, such as (seed, step, problem)."""

    prompt: Ids
    noise: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The sampled ids, with the stop token if there was one, and their log-probs."""

    token_ids: list[int]
    log_probs: list[float]
    finish_reason: Literal["stop", "length"]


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
    ) -> None:
        self._weights, self._requests, self._shape, self._rules = weights, requests, shape, rules
        self._samples, self._prefill_tokens = samples, prefill_tokens
        self._prompts, self._slots = programs.empty_state(weights.decoder, shape, rules.decoding.max_new_tokens)
        self._waiting = deque((request, sample) for request in range(len(requests)) for sample in range(samples))
        self._running: dict[int, tuple[int, int]] = {}
        self._entry_of: dict[int, int] = {}
        self._unfinished = [samples] * len(requests)
        self._seeds = np.zeros((shape.slots, 2), np.uint32)
        sizes = (shape.slots, shape.slots, (shape.prompts, samples), shape.prompts)
        self._seating: Any = Seating._make(np.zeros(size, np.int32) for size in sizes)

    def drain(self) -> Iterator[tuple[int, int, Completion]]:
        """Yield (request, sample, completion) as they finish."""
        while self._waiting or self._running:
            new = self._admit()
            # Coming back for every single free slot would cost more in small prefills than it saves.
            until_live = max(0, len(self._running) - max(1, self._shape.slots // 8)) if self._waiting else 0
            self._slots = programs.decode(
                self._weights, self._prompts, self._slots, self._seating, self._seeds, new, until_live, self._rules
            )
            yield from self._collect()

    def _admit(self) -> np.ndarray:
        new = np.zeros(self._shape.slots, bool)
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
            entry = self._entry_of[request]
            self._running[slot], new[slot] = self._waiting.popleft(), True
            self._seating.prompt[slot], self._seating.sample[slot] = entry, sample
            self._seating.slot[entry, sample] = slot
            self._seeds[slot] = np.random.SeedSequence([sample, *self._requests[request].noise]).generate_state(2)
        self._prefill(unfilled)
        return new

    def _prefill(self, requests: list[int]) -> None:
        prompts = [self._requests[request].prompt for request in requests]
        for members, tokens in fill_streams(prompts, self._prefill_tokens):
            stream, places = build_stream([prompts[member] for member in members], stream_size(tokens))
            table = np.zeros((self._shape.prompts, self._shape.prompt_length), np.int32)
            new = np.zeros(self._shape.prompts, bool)
            for member, place in zip(members, places, strict=True):
                entry = self._entry_of[requests[member]]
                table[entry] = np.pad(place, (0, self._shape.prompt_length - len(place)), mode="edge")
                self._seating.prompt_lengths[entry], new[entry] = len(place), True
            prefilled = programs.prefill(self._weights.decoder, stream)
            self._prompts = programs.store_prompts(self._prompts, prefilled, table, new)

    def _collect(self) -> Iterator[tuple[int, int, Completion]]:
        slots = jax.device_get(self._slots._replace(cache=[]))
        for slot in [slot for slot in self._running if not slots.live[slot]]:
            request, sample = self._running.pop(slot)
            self._unfinished[request] -= 1
            if not self._unfinished[request]:
                del self._entry_of[request]
            ids = slots.ids[slot, : slots.lengths[slot]].tolist()
            reason: Literal["stop", "length"] = "stop" if ids[-1] in self._rules.stop_ids else "length"
            log_probs = slots.log_probs[slot, : len(ids)].tolist()
            yield request, sample, Completion(token_ids=ids, log_probs=log_probs, finish_reason=reason)
