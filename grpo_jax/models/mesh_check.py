"""Whether a model can be split over a mesh's tensor axis."""

import math

from grpo_jax.errors import require
from grpo_jax.models.architecture import Architecture
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import TENSOR


def check_mesh(hardware: Hardware, architecture: Architecture) -> None:
    whole = math.gcd(architecture.kv_heads, architecture.mlp_width, architecture.vocab_size)
    devices = hardware.mesh.size
    fitting = [size for size in range(1, whole + 1) if whole % size == 0 and devices % size == 0]
    for key, mesh in (("tensor", hardware.mesh), ("sampler_tensor", hardware.sampler_mesh)):
        offers = [
            f"hardware.{key}={size}" + f" hardware.fsdp={devices // size}" * (key == "tensor") for size in fitting
        ]
        require(
            mesh.shape[TENSOR] in fitting,
            f"hardware.{key}={mesh.shape[TENSOR]} must divide the model's {architecture.kv_heads} KV heads, its MLP "
            f"width and its vocabulary. On {devices} devices, these fit: {'; '.join(offers)}.",
        )
