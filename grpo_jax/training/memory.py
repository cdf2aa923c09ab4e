"""Estimates a device's memory use in training, and chooses the micro-batch size and remat from it."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from grpo_jax.models.architecture import Architecture
from grpo_jax.models.log_probs import VOCAB_CHUNK
from grpo_jax.models.lora import LoraConfig, abstract_trainable
from grpo_jax.runtime.hardware import Hardware, HardwareConfig
from grpo_jax.runtime.sharding import FSDP, TENSOR
from grpo_jax.runtime.sizes import SMALLEST_STREAM, lane_length, stream_size
from grpo_jax.sampling.layout import is_one_cpu
from grpo_jax.sampling.shapes import FIXED_PREFILL_TOKENS

FLOAT32 = 4
# The arithmetic knows nothing of the compiler's temporaries, so activations get only this share of what is free. For
# a GPU it has been checked against the compiler's figures, which are lower, and the rest is left for fragmentation.
SHARE_OF_FREE, GPU_SHARE_OF_FREE = 0.6, 0.8
SMALLEST_USEFUL_STREAM = 1024
# Python, JAX, its compiler and the tokenizer, which on a CPU share the memory with the arrays.
PROCESS_BYTES = 1.5e9


@dataclass(frozen=True, kw_only=True)
class MemoryFootprint:
    """Bytes on one device. `held` is there throughout; sampling and the update take turns."""

    held: float
    sampling: float
    update_weights: float
    update_a_token: float

    def update(self, hardware: Hardware, longest: int) -> float:
        """The update's bytes with the largest micro-batch, which holds at least one sequence of `longest` tokens."""
        least = lane_length(longest) if hardware.fixed_shapes else stream_size(longest)
        return self.update_weights + max(hardware.micro_batch_tokens, least) * self.update_a_token

    def peak(self, hardware: Hardware, longest: int) -> float:
        return self.held + max(self.sampling, self.update(hardware, longest))


def footprint(
    architecture: Architecture, hardware: Hardware, lora: LoraConfig | None, *, reference: bool = True
) -> MemoryFootprint:
    """Estimates the bytes on one device. With None for `lora`, the model is only scored."""
    compute, tensor = jnp.dtype(hardware.dtype).itemsize, hardware.mesh.shape[TENSOR]
    shards, parameters = hardware.shards, architecture.matrix_parameters
    frozen = lora is None or bool(lora.rank)
    trainable = jax.tree.leaves(abstract_trainable(architecture, lora)) if lora else []
    trained = FLOAT32 * sum(leaf.size for leaf in trainable) / shards
    # The weights and Adam's two moments; and on a CPU their copy, while a checkpoint is written in the background.
    held = (6 * trained + PROCESS_BYTES) if hardware.on_cpu else 3 * trained
    held += compute * parameters / shards if reference or frozen else 0

    attention = 2 * (architecture.heads + architecture.kv_heads) * architecture.head_dim
    layer = 2 * architecture.width + (attention + 2 * architecture.mlp_width) / tensor
    shares_weights = is_one_cpu(hardware.sampler_mesh) and (frozen or compute == FLOAT32)
    sampler_weights = 0 if shares_weights else compute * parameters / hardware.sampler_mesh.shape[TENSOR]
    prefill = FLOAT32 * layer * (FIXED_PREFILL_TOKENS if hardware.fixed_shapes else hardware.micro_batch_tokens)

    # One layer is held whole at a time, and so are the vocabulary's tables. Trained ones have a gradient too.
    tables = architecture.vocab_size * architecture.width * (1 if architecture.tied_head else 2)
    one_layer = (parameters - tables) / architecture.layers
    of_frozen = compute * (2 * one_layer + tables * (hardware.mesh.shape[FSDP] > 1))
    gathered = (of_frozen if frozen else 2 * FLOAT32 * (tables + one_layer)) / tensor
    kept = FLOAT32 * architecture.width + (0 if hardware.remat else compute * layer)
    return MemoryFootprint(
        held=held,
        sampling=sampler_weights + hardware.cache_bytes + prefill,
        update_weights=trained + gathered if lora else 0,
        update_a_token=architecture.layers * kept + 3 * FLOAT32 * (layer + VOCAB_CHUNK) if lora else 0,
    )


def size_update(
    hardware: Hardware, config: HardwareConfig, architecture: Architecture, lora: LoraConfig, longest: int
) -> Hardware:
    """Chooses what `config` leaves open: the largest micro-batch that fits, and remat only if it is needed."""

    def room(remat: bool) -> float:
        needs = footprint(architecture, replace(hardware, remat=remat), lora)
        share = GPU_SHARE_OF_FREE if hardware.platform == "gpu" else SHARE_OF_FREE
        return share * (hardware.memory_bytes - needs.held - needs.update_weights) / needs.update_a_token

    needed = stream_size(max(longest, config.micro_batch_tokens or SMALLEST_USEFUL_STREAM))
    remat = room(remat=False) < needed if config.remat is None else config.remat
    rungs = {stream_size(tokens) for tokens in range(1, hardware.micro_batch_tokens + 1, SMALLEST_STREAM)}
    most = room(remat)
    fitting = max((rung for rung in rungs if rung <= most), default=SMALLEST_STREAM)
    return replace(hardware, remat=remat, micro_batch_tokens=max(rungs) if config.micro_batch_tokens else fitting)
