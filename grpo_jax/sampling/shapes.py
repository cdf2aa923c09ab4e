"""The shapes that the sampler compiles for.

A CPU pays for every row and token, so it has a ladder of sizes. An accelerator pays for every compilation, and decodes
hundreds of rows in about the time of one, so it has one size of each program.
"""

import jax.numpy as jnp
from jax.sharding import Mesh

from grpo_jax.errors import require
from grpo_jax.kernels.backends import PLAIN, stream_backend
from grpo_jax.kernels.interface import PAGE, CacheBackend, CacheShape
from grpo_jax.models.architecture import Architecture
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import TENSOR
from grpo_jax.runtime.sizes import power_of_two
from grpo_jax.sampling.programs import ReplicaSetup
from grpo_jax.sampling.queue import QueueSizes
from grpo_jax.sampling.tokens import SamplingParams

# Below this a step costs what reading the weights costs, however few the rows.
SMALLEST_BATCH = 8
# Each batch size is one more compilation, which a tail of short completions would not repay.
SHORTEST_TAIL = 32
# With fewer tokens an accelerator waits for the weights. With more, the few prompts of a refill would waste the rest.
FIXED_PREFILL_TOKENS = 1024
FIXED_NEW_PROMPTS = 16
# How many steps the devices decode before the host looks for stop strings; and before a CPU, whose steps are slow,
# shows its progress and heeds a signal.
STEPS_BETWEEN_STOPS, STEPS_ON_A_CPU = 8, 32


def cache_shape(
    model: Architecture, hardware: Hardware, longest: int, queued: int, decoding: SamplingParams, samples: int
) -> CacheShape:
    """Sizes a replica's KV cache, with the most slots that fit, for `queued` prompts of up to `longest` tokens."""
    require(
        longest + decoding.max_new_tokens <= model.context,
        f"A prompt of {longest} tokens and {decoding.max_new_tokens} new ones do not fit the model's context of "
        f"{model.context}. Lower max_new_tokens.",
    )
    if hardware.fixed_shapes:
        prompt_length = max(256, power_of_two(max(longest, min(decoding.prompt_room, model.context))))
    else:
        prompt_length = PAGE if longest <= PAGE else max(256, power_of_two(longest))
    own_length, queued = -(-decoding.max_new_tokens // PAGE) * PAGE, power_of_two(queued)
    values_a_token = 2 * model.layers * model.kv_heads // hardware.sampler_mesh.shape[TENSOR] * model.head_dim
    token_budget = hardware.cache_bytes // (values_a_token * jnp.dtype(hardware.dtype).itemsize)
    slots = min(hardware.slots, queued * samples)
    while True:
        # Stragglers keep their prompts, so there is room for twice the groups that would fill the slots.
        prompts = min(queued, slots, 2 * -(-slots // samples))
        if slots == 1 or prompts * prompt_length + slots * own_length <= token_budget:
            return CacheShape(
                slots=slots, prompts=prompts, samples=samples, prompt_length=prompt_length, own_length=own_length
            )
        slots //= 2


def queue_sizes(hardware: Hardware, shape: CacheShape, decoding: SamplingParams) -> QueueSizes:
    batches = [shape.slots]
    steps = STEPS_BETWEEN_STOPS if decoding.stop else STEPS_ON_A_CPU if hardware.on_cpu else decoding.max_new_tokens
    if hardware.fixed_shapes:
        tokens = max(shape.prompt_length, min(FIXED_PREFILL_TOKENS, hardware.micro_batch_tokens))
        return QueueSizes(batches=tuple(batches), prefill_tokens=tokens, prefill_fixed=True, steps=steps)
    least = max(SMALLEST_BATCH, shape.slots // 8)
    while decoding.max_new_tokens >= SHORTEST_TAIL and (half := power_of_two(batches[-1]) // 2) >= least:
        batches.append(half)
    return QueueSizes(
        batches=tuple(batches), prefill_tokens=hardware.micro_batch_tokens, prefill_fixed=False, steps=steps
    )


def replica_setup(hardware: Hardware, cache: CacheBackend, replica: Mesh) -> ReplicaSetup:
    """Chooses what a replica compiles for. Prefill is a small part of a rollout, so its attention is always plain."""
    prompts = cache.shape.prompts
    return ReplicaSetup(
        cache=cache,
        prefill_attention=stream_backend(PLAIN["attention"], hardware),
        new_prompts=min(prompts, FIXED_NEW_PROMPTS) if hardware.fixed_shapes else prompts,
        mesh=replica,
    )
