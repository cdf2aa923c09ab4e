"""The devices that a run uses, and the sizes that suit them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import jax
import psutil
from jax.sharding import Mesh

from grpo_jax.errors import require
from grpo_jax.kernels.attention import Kernel
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.stream import stream_size
from grpo_jax.runtime import hosts
from grpo_jax.runtime.machines import GIB, Machine, parse_machine
from grpo_jax.runtime.sharding import FSDP, TENSOR, make_mesh


@dataclass(frozen=True, kw_only=True)
class HardwareConfig:
    """A setting left at None is chosen for the devices that are found. Sizes are for one device."""

    machine: str | None = None
    devices: int | None = None
    fsdp: int | None = None
    tensor: int = 1
    sampler_tensor: int | None = None
    hosts: int = 1
    coordinator: str | None = None
    host: int | None = None
    dtype: Literal["float32", "bfloat16"] | None = None
    attention: Kernel | None = None
    remat: bool | None = None
    micro_batch_tokens: int | None = None
    slots: int | None = None
    cache_gib: float | None = None
    check_fit: bool = True
    compilation_cache: str | None = "~/.cache/grpo_jax/compiled"
    profile_step: int | None = None

    def __post_init__(self) -> None:
        counts = ("devices", "fsdp", "tensor", "sampler_tensor", "hosts", "micro_batch_tokens", "slots", "profile_step")
        for name in (*counts, "cache_gib"):
            value = getattr(self, name)
            require(value is None or value > 0, f"hardware.{name} must be above 0, not {value}.")
        require(
            (self.coordinator is None) == (self.host is None) and (self.hosts > 1 or self.host is None),
            "hardware.coordinator and hardware.host go together, and with hardware.hosts above 1.",
        )
        require(0 <= (self.host or 0) < self.hosts, f"hardware.host must be from 0 to {self.hosts - 1}.")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """`micro_batch_tokens` and `remat` are starting points: `memory.size_update` fits them to a model."""

    platform: str
    device_kind: str
    mesh: Mesh
    sampler_mesh: Mesh
    dtype: str
    attention: Kernel
    remat: bool
    micro_batch_tokens: int
    slots: int
    cache_bytes: int
    memory_bytes: int

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def rows(self) -> int:
        return self.mesh.size // self.mesh.shape[TENSOR]

    @property
    def shards(self) -> int:
        """How many devices share one copy of the training weights."""
        return self.mesh.shape[FSDP] * self.mesh.shape[TENSOR]

    def __str__(self) -> str:
        axes = " × ".join(f"{size} {axis}" for axis, size in self.mesh.shape.items() if size > 1)
        return f"{self.mesh.size} × {self.device_kind}{axes and f' ({axes})'}, {self.dtype}"


def find_hardware(config: HardwareConfig) -> Hardware:
    own = jax.local_devices()
    require((config.devices or 1) <= len(own), f"hardware.devices is {config.devices}, but JAX sees {own}.")
    by_host = [jax.local_devices(host) for host in range(config.hosts)] if config.hosts > 1 else [own]
    memory = min(hosts.on_each(lambda: (own[0].memory_stats() or {}).get("bytes_limit") or _host_memory()))
    devices = [device for devices in by_host for device in devices[: config.devices]]
    if config.machine:
        named = parse_machine(config.machine)
        require(
            (own[0].platform, len(devices)) == (named.platform, named.chips),
            f"hardware.machine is {config.machine}, but JAX sees {len(devices)} × {own[0].device_kind}. Install the "
            "cuda or tpu extra, or use hardware=auto. To size a run for it from here, use python -m grpo_jax.fit.",
        )
    return arrange(config, devices, memory)


def arrange(
    config: HardwareConfig, devices: Sequence[jax.Device], memory_bytes: int, *, machine: Machine | None = None
) -> Hardware:
    """`devices` are listed host by host. With a `machine`, they only stand in for its chips."""
    chip = machine or devices[0]
    platform, sampler_tensor = chip.platform, config.sampler_tensor or config.tensor
    on_cpu, a_host = platform == "cpu", len(devices) // config.hosts
    for key, size, among in (
        ("tensor", config.tensor, a_host),
        ("sampler_tensor", sampler_tensor, a_host),
        ("fsdp", config.fsdp or 1, len(devices) // config.tensor),
    ):
        fitting = [divisor for divisor in range(1, among + 1) if among % divisor == 0]
        require(size in fitting, f"hardware.{key}={size} does not divide {among} devices. Choose one of {fitting}.")
    dtype = config.dtype or ("float32" if on_cpu and not _cpu_has_bfloat16() else "bfloat16")
    attention = config.attention or ("splash" if platform == "tpu" and dtype == "bfloat16" else "blockwise")
    require(
        attention != "cudnn" or (platform, dtype) == ("gpu", "bfloat16"),
        "hardware.attention=cudnn needs an NVIDIA GPU and bfloat16.",
    )
    require(attention != "splash" or platform != "gpu", "hardware.attention=splash is for TPUs.")
    return Hardware(
        platform=platform,
        device_kind=chip.device_kind,
        mesh=make_mesh(devices, fsdp=config.fsdp, tensor=config.tensor),
        sampler_mesh=make_mesh(devices, fsdp=1, tensor=sampler_tensor),
        dtype=dtype,
        attention=attention,
        remat=bool(config.remat),
        micro_batch_tokens=stream_size(config.micro_batch_tokens or (1536 if on_cpu else 8192)),
        slots=config.slots or (128 if on_cpu else 256),
        cache_bytes=int(config.cache_gib * GIB) if config.cache_gib else memory_bytes // 8,
        memory_bytes=memory_bytes,
    )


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
