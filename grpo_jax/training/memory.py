"""What a device holds in training, by arithmetic, and the update's sizes that follow from it."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from grpo_jax.models.architecture import Architecture
from grpo_jax.models.log_probs import VOCAB_CHUNK
from grpo_jax.models.lora import LoraConfig, abstract_trainable
from grpo_jax.runtime.hardware import Hardware, HardwareConfig
from grpo_jax.runtime.sharding import TENSOR
from grpo_jax.runtime.sizes import SMALLEST_STREAM, stream_size

FLOAT32 = 4
# The arithmetic knows nothing of the compiler's temporaries, so activations get only this share of what is free.
SHARE_OF_FREE = 0.6
SMALLEST_USEFUL_STREAM = 1024


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """Bytes on one device. `held` is there throughout; sampling and the update take turns."""

    held: float
    sampler_weights: float
    update_weights: float
    update_a_token: float

    @property
    def floor(self) -> float:
        return self.held + max(self.sampler_weights, self.update_weights)


def footprint(architecture: Architecture, hardware: Hardware, lora: LoraConfig, *, reference: bool = True) -> Footprint:
    compute, tensor = jnp.dtype(hardware.dtype).itemsize, hardware.mesh.shape[TENSOR]
    shards, parameters = hardware.shards, architecture.matrix_parameters
    trained = FLOAT32 * sum(leaf.size for leaf in jax.tree.leaves(abstract_trainable(architecture, lora))) / shards
    # The vocabulary's tables and their gradients are held whole, as is one layer at a time.
    tables = architecture.vocab_size * architecture.width * (1 if architecture.tied_head else 2)
    gathered = 2 * FLOAT32 * (tables + (parameters - tables) / architecture.layers) / tensor
    attention = 2 * (architecture.heads + architecture.kv_heads) * architecture.head_dim
    layer = 2 * architecture.width + (attention + 2 * architecture.mlp_width) / tensor
    kept = FLOAT32 * architecture.width + (0 if hardware.remat else compute * layer)
    return Footprint(
        held=3 * trained + (compute * parameters / shards if reference or lora.rank else 0),
        sampler_weights=compute * parameters / hardware.sampler_mesh.shape[TENSOR],
        update_weights=trained + gathered,
        update_a_token=architecture.layers * kept + 3 * FLOAT32 * (layer + VOCAB_CHUNK),
    )


def size_update(
    hardware: Hardware, config: HardwareConfig, architecture: Architecture, lora: LoraConfig, longest: int
) -> Hardware:
    """Choose what `config` leaves open: the largest micro-batch that fits, and remat only if it is needed."""

    def room(remat: bool) -> float:
        needs = footprint(architecture, replace(hardware, remat=remat), lora)
        return SHARE_OF_FREE * (hardware.memory_bytes - needs.held - needs.update_weights) / needs.update_a_token

    needed = stream_size(max(longest, config.micro_batch_tokens or SMALLEST_USEFUL_STREAM))
    remat = room(remat=False) < needed if config.remat is None else config.remat
    rungs = {stream_size(tokens) for tokens in range(1, hardware.micro_batch_tokens + 1, SMALLEST_STREAM)}
    fitting = max((rung for rung in rungs if rung <= room(remat)), default=SMALLEST_STREAM)
    return replace(hardware, remat=remat, micro_batch_tokens=max(rungs) if config.micro_batch_tokens else fitting)
