"""Generates completions for any number of prompts, with one queue of slots on each of this host's replicas."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue

from grpo_jax.errors import InputError
from grpo_jax.kernels.choice import choose_cache
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.stream import Ids
from grpo_jax.runtime import hosts
from grpo_jax.runtime.hardware import Hardware, large_allocation
from grpo_jax.runtime.sharding import TENSOR
from grpo_jax.sampling.layout import local_replicas, on_replica, weights_for_sampler
from grpo_jax.sampling.programs import SamplingRules, decoding_windows
from grpo_jax.sampling.queue import Completion, DecodeQueue, Finished, Request
from grpo_jax.sampling.shapes import cache_shape, queue_sizes, replica_setup
from grpo_jax.sampling.tokens import SamplingParams


def _no_text(ids: Ids) -> str:
    raise InputError("This model has no tokenizer files, so it cannot stop at a string.")


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Generates completions from the weights that each call is given, so it cannot hold stale ones.

    Ids from `vocabulary` up are never sampled.
    """

    hardware: Hardware
    vocabulary: int
    stop_ids: tuple[int, ...]
    to_text: Callable[[Ids], str] = _no_text

    def generate(
        self, decoder: Decoder, requests: Sequence[Request], decoding: SamplingParams, samples: int
    ) -> list[list[Completion]]:
        """Returns `samples` completions for each request."""
        batches = self.stream(decoder, requests, decoding, samples)
        found = {(request, sample): completion for batch in batches for request, sample, completion in batch}
        return [[found[request, sample] for sample in range(samples)] for request in range(len(requests))]

    def stream(
        self, decoder: Decoder, requests: Sequence[Request], decoding: SamplingParams, samples: int
    ) -> Iterator[list[Finished]]:
        """Yields completions as they finish. The devices go on decoding while the caller works on them."""
        # Even with no requests: other hosts may have some, and need this one's shards.
        with large_allocation(self.hardware):
            weights = weights_for_sampler(decoder, self.hardware.dtype, self.hardware.sampler_mesh)
        replicas = local_replicas(self.hardware.sampler_mesh)
        longest = max((len(request.prompt) for request in requests), default=0)
        # The same shapes on every host, so that all have the same kernels.
        longest, queued = map(max, zip(*hosts.on_each(lambda: (longest, len(requests))), strict=True))
        if not queued:
            return
        model, hardware = decoder.architecture, self.hardware
        shape = cache_shape(model, hardware, longest, -(-queued // len(replicas)), decoding, samples)
        heads = model.head_shape(hardware.dtype, hardware.sampler_mesh.shape[TENSOR])
        backend = choose_cache(hardware, heads, shape, windows=any(decoding_windows(model, shape)))
        sizes = queue_sizes(hardware, shape, decoding, turns=any(request.respond for request in requests))
        replicas = replicas[: len(requests)]
        if not replicas:
            return
        rules = SamplingRules(decoding=decoding, vocabulary=self.vocabulary, stop_ids=self.stop_ids)
        results: SimpleQueue[list[Finished] | Future[None]] = SimpleQueue()
        abandoned = threading.Event()
        views = [on_replica(weights, replica) for replica in replicas]  # Listing an array's shards is not thread-safe.

        def drain(shard: int) -> None:
            setup = replica_setup(hardware, backend, replicas[shard])
            queue = DecodeQueue(views[shard], requests[shard :: len(replicas)], rules, setup, sizes, self.to_text)
            for batch in queue.drain():
                if abandoned.is_set():
                    return
                results.put([(request * len(replicas) + shard, sample, done) for request, sample, done in batch])

        with ThreadPoolExecutor(len(replicas)) as pool:
            try:
                for shard in range(len(replicas)):
                    pool.submit(drain, shard).add_done_callback(results.put)
                for _ in replicas:
                    while isinstance(batch := results.get(), list):
                        yield batch
                    batch.result()
            finally:
                abandoned.set()  # After Ctrl-C or an error, the other queues stop too.
