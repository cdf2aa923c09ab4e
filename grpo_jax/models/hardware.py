"""The devices that a run uses, and the sizes that suit them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import jax
import psutil
from jax.sharding import Mesh

from grpo_jax.errors import require
from grpo_jax.models.sharding import make_mesh
from grpo_jax.models.stream import stream_size

GIB = 2**30


@dataclass(frozen=True, kw_only=True)
class HardwareConfig:
    """A setting left at None is chosen for the devices that are found. Sizes are for one device."""

    devices: int | None = None
    dtype: Literal["float32", "bfloat16"] | None = None
    remat: bool | None = None
    micro_batch_tokens: int | None = None
    slots: int | None = None
    cache_gib: float | None = None
    check_fit: bool = True

    def __post_init__(self) -> None:
        for name in ("devices", "micro_batch_tokens", "slots", "cache_gib"):
            value = getattr(self, name)
            require(value is None or value > 0, f"hardware.{name} must be above 0, not {value}.")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    mesh: Mesh
    dtype: str
    remat: bool
    micro_batch_tokens: int
    slots: int
    cache_bytes: int
    memory_bytes: int

    @property
    def on_cpu(self) -> bool:
        return self.mesh.devices.flat[0].platform == "cpu"

    def __str__(self) -> str:
        return f"{self.mesh.size} × {self.mesh.devices.flat[0].device_kind}, {self.dtype}"


def find_hardware(config: HardwareConfig) -> Hardware:
    devices = jax.local_devices()
    require((config.devices or 1) <= len(devices), f"hardware.devices is {config.devices}, but JAX sees {devices}.")
    on_cpu = devices[0].platform == "cpu"
    memory = (devices[0].memory_stats() or {}).get("bytes_limit") or _host_memory()
    return Hardware(
        mesh=make_mesh(devices[: config.devices]),
        dtype=config.dtype or ("float32" if on_cpu and not _cpu_has_bfloat16() else "bfloat16"),
        remat=not on_cpu if config.remat is None else config.remat,
        micro_batch_tokens=stream_size(config.micro_batch_tokens or (1536 if on_cpu else 4096)),
        slots=config.slots or (64 if on_cpu else 256),
        cache_bytes=int(config.cache_gib * GIB) if config.cache_gib else memory // 8,
        memory_bytes=memory,
    )


def _host_memory() -> int:
    """In a container, its own limit."""
    cgroup = Path("/sys/fs/cgroup/memory.max")
    limit = cgroup.read_text().strip() if cgroup.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(limit)) if limit.isdigit() else total


def _cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 products are slower than float32 ones."""
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
