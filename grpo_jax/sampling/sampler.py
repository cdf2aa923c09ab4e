"""Completions for any number of prompts, with one queue of slots on each device."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from grpo_jax.errors import require
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.decoder import Decoder, cast
from grpo_jax.models.hardware import Hardware
from grpo_jax.sampling.programs import Rules, SamplerWeights, Shape, unstack_layers
from grpo_jax.sampling.queue import Completion, Queue, Request
from grpo_jax.sampling.tokens import Decoding


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Holds no weights, so it cannot hold stale ones. Ids from `vocabulary` up are never sampled."""

    hardware: Hardware
    vocabulary: int
    stop_ids: tuple[int, ...]

    def generate(
        self,
        decoder: Decoder,
        requests: Sequence[Request],
        decoding: Decoding,
        samples: int,
        on_completion: Callable[[], None] = lambda: None,
    ) -> list[list[Completion]]:
        """`samples` completions for each request."""
        if not requests:
            return []
        devices = list(self.hardware.mesh.devices.flat)[: len(requests)]
        shape = self._shape(decoder.architecture, requests, decoding, samples, len(devices))
        rules = Rules(decoding=decoding, vocabulary=self.vocabulary, stop_ids=self.stop_ids)
        weights = SamplerWeights(cast(decoder, self.hardware.dtype), unstack_layers(decoder, self.hardware.dtype))
        replicas = [jax.device_put(weights, device) for device in devices]
        finished: dict[tuple[int, int], Completion] = {}
        abandoned = threading.Event()

        def drain(shard: int) -> None:
            queue = Queue(
                replicas[shard],
                requests[shard :: len(devices)],
                samples=samples,
                shape=shape,
                rules=rules,
                prefill_tokens=self.hardware.micro_batch_tokens,
            )
            for request, sample, completion in queue.drain():
                if abandoned.is_set():
                    return
                finished[request * len(devices) + shard, sample] = completion
                on_completion()

        with ThreadPoolExecutor(len(devices)) as pool:
            try:
                list(pool.map(drain, range(len(devices))))
            finally:
                abandoned.set()  # After Ctrl-C or an error, the other queues stop too.
        return [[finished[request, sample] for sample in range(samples)] for request in range(len(requests))]

    def _shape(
        self, architecture: Architecture, requests: Sequence[Request], decoding: Decoding, samples: int, shards: int
    ) -> Shape:
        longest = max(len(request.prompt) for request in requests)
        require(
            longest + decoding.max_new_tokens <= architecture.context,
            f"A prompt of {longest} tokens and {decoding.max_new_tokens} new ones do not fit the model's context of "
            f"{architecture.context}. Lower max_new_tokens.",
        )
        prompt_length = 64 if longest <= 64 else max(256, _power_of_two(longest))
        queued = _power_of_two(-(-len(requests) // shards))
        values_a_token = 2 * architecture.layers * architecture.kv_heads * architecture.head_dim
        token_budget = self.hardware.cache_bytes // (values_a_token * jnp.dtype(self.hardware.dtype).itemsize)
        slots = min(self.hardware.slots, queued * samples)
        while True:
            # Stragglers keep their prompts, so there is room for twice the groups that would fill the slots.
            prompts = min(queued, slots, 2 * -(-slots // samples))
            if slots == 1 or prompts * prompt_length + slots * decoding.max_new_tokens <= token_budget:
                return Shape(slots=slots, prompts=prompts, prompt_length=prompt_length)
            slots //= 2


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
