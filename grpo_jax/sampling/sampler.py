"""Completions for any number of prompts, with one queue of slots on each of this host's replicas."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue

import jax.numpy as jnp

from grpo_jax.errors import require
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.stream import power_of_two
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import TENSOR
from grpo_jax.sampling.cache import PAGE
from grpo_jax.sampling.layout import lay_out, local_replicas, on_replica
from grpo_jax.sampling.programs import Rules, Shape
from grpo_jax.sampling.queue import Completion, Finished, Queue, Request
from grpo_jax.sampling.tokens import Decoding


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Holds no weights, so it cannot hold stale ones. Ids from `vocabulary` up are never sampled."""

    hardware: Hardware
    vocabulary: int
    stop_ids: tuple[int, ...]

    def generate(
        self, decoder: Decoder, requests: Sequence[Request], decoding: Decoding, samples: int
    ) -> list[list[Completion]]:
        """`samples` completions for each request."""
        batches = self.stream(decoder, requests, decoding, samples)
        found = {(request, sample): completion for batch in batches for request, sample, completion in batch}
        return [[found[request, sample] for sample in range(samples)] for request in range(len(requests))]

    def stream(
        self, decoder: Decoder, requests: Sequence[Request], decoding: Decoding, samples: int
    ) -> Iterator[list[Finished]]:
        """Completions as they finish. The devices go on decoding while the caller works on them."""
        # Even with no requests: other hosts may have some, and need this one's shards.
        weights = lay_out(decoder, self.hardware.dtype, self.hardware.sampler_mesh)
        replicas = local_replicas(self.hardware.sampler_mesh)[: len(requests)]
        if not replicas:
            return
        longest, queued = max(len(request.prompt) for request in requests), -(-len(requests) // len(replicas))
        shape = self.shape(decoder.architecture, longest, queued, decoding, samples)
        news: SimpleQueue[list[Finished] | Future[None]] = SimpleQueue()
        abandoned = threading.Event()
        views = [on_replica(weights, replica) for replica in replicas]  # Listing an array's shards is not thread-safe.

        def drain(shard: int) -> None:
            queue = Queue(
                views[shard],
                requests[shard :: len(replicas)],
                samples=samples,
                shape=shape,
                rules=Rules(decoding=decoding, vocabulary=self.vocabulary, stop_ids=self.stop_ids),
                prefill_tokens=self.hardware.micro_batch_tokens,
                mesh=replicas[shard],
            )
            for batch in queue.drain():
                if abandoned.is_set():
                    return
                news.put([(request * len(replicas) + shard, sample, done) for request, sample, done in batch])

        with ThreadPoolExecutor(len(replicas)) as pool:
            try:
                for shard in range(len(replicas)):
                    pool.submit(drain, shard).add_done_callback(news.put)
                for _ in replicas:
                    while isinstance(batch := news.get(), list):
                        yield batch
                    batch.result()
            finally:
                abandoned.set()  # After Ctrl-C or an error, the other queues stop too.

    def shape(self, architecture: Architecture, longest: int, queued: int, decoding: Decoding, samples: int) -> Shape:
        """The most slots that the cache's budget allows a replica with `queued` prompts of up to `longest` tokens."""
        require(
            longest + decoding.max_new_tokens <= architecture.context,
            f"A prompt of {longest} tokens and {decoding.max_new_tokens} new ones do not fit the model's context of "
            f"{architecture.context}. Lower max_new_tokens.",
        )
        prompt_length = PAGE if longest <= PAGE else max(256, power_of_two(longest))
        own_length, queued = -(-decoding.max_new_tokens // PAGE) * PAGE, power_of_two(queued)
        kv_heads = architecture.kv_heads // self.hardware.sampler_mesh.shape[TENSOR]
        values_a_token = 2 * architecture.layers * kv_heads * architecture.head_dim
        token_budget = self.hardware.cache_bytes // (values_a_token * jnp.dtype(self.hardware.dtype).itemsize)
        slots = min(self.hardware.slots, queued * samples)
        while True:
            # Stragglers keep their prompts, so there is room for twice the groups that would fill the slots.
            prompts = min(queued, slots, 2 * -(-slots // samples))
            if slots == 1 or prompts * prompt_length + slots * own_length <= token_budget:
                return Shape(slots=slots, prompts=prompts, prompt_length=prompt_length)
            slots //= 2
