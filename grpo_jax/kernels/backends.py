"""Looks up each attention backend by its name in the settings. `choice.py` picks among them."""

from grpo_jax.kernels import gpu, plain, tpu
from grpo_jax.kernels.cpu.blockwise import blockwise_attention
from grpo_jax.kernels.cpu.cache import CpuCache
from grpo_jax.kernels.interface import CacheBackend, CacheShape, LaneAttention, StreamAttention
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import compiling_for_cpu

# By the key of the setting: the backend that runs anywhere, and each platform's kernel for bfloat16.
PLAIN = {"attention": "blockwise", "decode_attention": "plain"}
KERNELS = {
    "attention": {"gpu": "cudnn", "tpu": "splash"},
    "decode_attention": {"gpu": "cudnn", "tpu": "paged"},
}

_BY_LANE = {"blockwise": plain.lane_attention, "cudnn": gpu.lane_attention, "splash": tpu.lane_attention}
_CACHES: dict[str, type[CacheBackend]] = {"plain": plain.DenseCache, "cudnn": gpu.CudnnCache, "paged": tpu.PagedCache}


def stream_backend(name: str, hardware: Hardware, lane: int | None = None) -> StreamAttention:
    if name == PLAIN["attention"] and not hardware.fixed_shapes:
        return blockwise_attention
    return LaneAttention(_BY_LANE[name], lane)


def plain_stream_backend() -> StreamAttention:
    """Returns the plain stream attention for the platform that the current program is being traced for."""
    return blockwise_attention if compiling_for_cpu() else LaneAttention(plain.lane_attention)


def cache_backend(name: str, hardware: Hardware, shape: CacheShape) -> CacheBackend:
    # To write one token of bfloat16, a CPU would convert the whole cache there and back.
    stored = "uint16" if hardware.on_cpu and hardware.dtype == "bfloat16" else hardware.dtype
    backend = CpuCache if name == PLAIN["decode_attention"] and not hardware.fixed_shapes else _CACHES[name]
    return backend(shape, stored)
