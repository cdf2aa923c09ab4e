"""The shapes that the sampler compiles for.

A CPU pays for every row and token, so it has a ladder of sizes. An accelerator pays for every compilation, so it has
one size of prefill, and a ladder of batches only for the long rollouts that every step repeats.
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
SHORTEST_TAIL, SHORTEST_FIXED_TAIL = 32, 128
# An accelerator's batches, in 32nds of its slots. Halving alone would leave a quarter of the rows dead.
FIXED_BATCHES = (24, 16, 12, 8, 4, 2, 1)
# With fewer tokens an accelerator waits for the weights. With more, the few prompts of a refill would waste the rest.
FIXED_PREFILL_TOKENS = 1024
FIXED_NEW_PROMPTS = 16
# How many steps the devices decode before the host grades, shows its progress and heeds a signal; and before it looks
# for stop strings and tools' answers. A CPU's steps are so slow that it looks for answers after each.
STEPS_A_CALL, STEPS_BETWEEN_STOPS = 32, 8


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


def queue_sizes(hardware: Hardware, shape: CacheShape, decoding: SamplingParams, *, turns: bool = False) -> QueueSizes:
    """Chooses a queue's sizes. With `turns`, completions get answers."""
    slots, longest, tokens = shape.slots, decoding.max_new_tokens, hardware.micro_batch_tokens
    if hardware.fixed_shapes:
        tokens = max(shape.prompt_length, min(FIXED_PREFILL_TOKENS, tokens))
        is_repaid = decoding.prompt_room and longest >= SHORTEST_FIXED_TAIL
        smaller = [slots * share // 32 // SMALLEST_BATCH * SMALLEST_BATCH for share in FIXED_BATCHES if is_repaid]
    else:
        halves = (power_of_two(slots) >> times for times in range(1, 4) if longest >= SHORTEST_TAIL)
        smaller = [half for half in halves if half >= max(SMALLEST_BATCH, slots // 8)]
    steps = STEPS_BETWEEN_STOPS if decoding.stop or turns else STEPS_A_CALL
    return QueueSizes(
        batches=tuple(sorted({slots, *filter(None, smaller)}, reverse=True)),
        prefill_tokens=tokens,
        fixed=hardware.fixed_shapes,
        steps=1 if turns and hardware.on_cpu else steps,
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
