"""The devices that a run uses, and the sizes that suit them."""

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from platform import libc_ver
from typing import Any, Literal

import jax
import psutil
from jax.sharding import Mesh

from grpo_jax.errors import require
from grpo_jax.runtime import hosts
from grpo_jax.runtime.machines import GIB, Machine, parse_machine
from grpo_jax.runtime.sharding import FSDP, TENSOR, make_mesh
from grpo_jax.runtime.sizes import stream_size

# A program that has been started has its buffers after this long.
ALLOCATION_SECONDS, LARGE_BYTES = 0.1, 2**28


@dataclass(frozen=True, kw_only=True)
class HardwareConfig:
    """The `hardware.*` settings. One left at None is chosen for the devices found. Sizes are for one device."""

    machine: str | None = None
    devices: int | None = None
    fsdp: int | None = None
    tensor: int = 1
    sampler_tensor: int | None = None
    hosts: int = 1
    coordinator: str | None = None
    host: int | None = None
    dtype: Literal["float32", "bfloat16"] | None = None
    attention: Literal["blockwise", "splash", "cudnn"] | None = None
    decode_attention: Literal["plain", "paged", "cudnn"] | None = None
    emulate: Literal["gpu", "tpu"] | None = None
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
    """The devices of a run, with every hardware setting resolved.

    `micro_batch_tokens` and `remat` are starting points: `memory.size_update` fits them to a model. `target_platform`
    is the one whose shapes and kernels are used, which differs under emulation. An attention of None is left to
    `kernels.choice`, which keeps what it chose in `run_dir`.
    """

    platform: str
    target_platform: str
    device_kind: str
    mesh: Mesh
    sampler_mesh: Mesh
    dtype: str
    attention: str | None
    decode_attention: str | None
    remat: bool
    micro_batch_tokens: int
    slots: int
    cache_bytes: int
    memory_bytes: int
    run_dir: Path | None = None

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def fixed_shapes(self) -> bool:
        """Whether to compile a few programs of fixed sizes, as on an accelerator, rather than one for each bucket."""
        return self.target_platform != "cpu"

    @property
    def rows(self) -> int:
        """The number of data-parallel rows in a micro-batch."""
        return self.mesh.size // self.mesh.shape[TENSOR]

    @property
    def shards(self) -> int:
        """How many devices share one copy of the training weights."""
        return self.mesh.shape[FSDP] * self.mesh.shape[TENSOR]

    def __str__(self) -> str:
        axes = " × ".join(f"{size} {axis}" for axis, size in self.mesh.shape.items() if size > 1)
        return f"{self.mesh.size} × {self.device_kind}{axes and f' ({axes})'}, {self.dtype}"


def find_hardware(config: HardwareConfig, run_dir: Path | None = None) -> Hardware:
    """Resolves the settings for the devices that JAX sees."""
    own = jax.local_devices()
    require((config.devices or 1) <= len(own), f"hardware.devices is {config.devices}, but JAX sees {own}.")
    by_host = [jax.local_devices(host) for host in range(config.hosts)] if config.hosts > 1 else [own]
    memory = min(hosts.on_each(lambda: (own[0].memory_stats() or {}).get("bytes_limit") or host_memory()))
    devices = [device for devices in by_host for device in devices[: config.devices]]
    if config.machine:
        require(
            parse_machine(config.machine).is_made_of(own[0].device_kind, len(devices)),
            f"hardware.machine is {config.machine}, but JAX sees {len(devices)} × {own[0].device_kind}. Install the "
            "cuda or tpu extra, or use hardware=auto. To size a run for it from here, use python -m grpo_jax.fit.",
        )
    return replace(make_hardware(config, devices, memory), run_dir=run_dir)


def make_hardware(
    config: HardwareConfig, devices: Sequence[jax.Device], memory_bytes: int, *, machine: Machine | None = None
) -> Hardware:
    """Builds the meshes and resolves the settings.

    `devices` are listed host by host. With a `machine`, they only stand in for its chips.
    """
    chip: Any = machine or devices[0]
    platform, sampler_tensor = chip.platform, config.sampler_tensor or config.tensor
    target, a_host = config.emulate or platform, len(devices) // config.hosts
    for key, size, among in (
        ("tensor", config.tensor, a_host),
        ("sampler_tensor", sampler_tensor, a_host),
        ("fsdp", config.fsdp or 1, len(devices) // config.tensor),
    ):
        fitting = [divisor for divisor in range(1, among + 1) if among % divisor == 0]
        require(size in fitting, f"hardware.{key}={size} does not divide {among} devices. Choose one of {fitting}.")
    dtype = config.dtype or ("bfloat16" if _has_bfloat16(chip) else "float32")
    require(
        platform == "cpu" or target == platform, f"hardware.emulate is for a CPU, and this is a {chip.device_kind}."
    )
    for key in ("attention", "decode_attention"):
        kernel = getattr(config, key)
        require(
            kernel != "cudnn" or (platform, dtype) == ("gpu", "bfloat16"),
            f"hardware.{key}=cudnn needs an NVIDIA GPU and bfloat16.",
        )
        require(kernel not in ("splash", "paged") or platform != "gpu", f"hardware.{key}={kernel} is for TPUs.")
    require(
        config.decode_attention != "paged" or dtype == "bfloat16", "hardware.decode_attention=paged needs bfloat16."
    )
    return Hardware(
        platform=platform,
        target_platform=target,
        device_kind=chip.device_kind,
        mesh=make_mesh(devices, fsdp=config.fsdp, tensor=config.tensor),
        sampler_mesh=make_mesh(devices, fsdp=1, tensor=sampler_tensor),
        dtype=dtype,
        attention=config.attention,
        decode_attention=config.decode_attention,
        remat=bool(config.remat),
        micro_batch_tokens=stream_size(config.micro_batch_tokens or (1536 if target == "cpu" else 8192)),
        slots=config.slots or (128 if target == "cpu" else 256),
        cache_bytes=int(config.cache_gib * GIB) if config.cache_gib else memory_bytes // 8,
        memory_bytes=memory_bytes,
    )


@contextmanager
def large_allocation(hardware: Hardware) -> Iterator[None]:
    """Keeps freed host memory from adding up, around the start of a program that needs a large buffer.

    glibc keeps what is freed, which saves the time of getting the pages again. But one small allocation may split the
    last pass's buffer, and the heap then grows by a whole new one. So if it has grown, what lies free is given back
    before the new buffer fills. A process that is near the machine's limit does not wait to see.
    """
    if not hardware.on_cpu or libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.sbrk.restype, libc.sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]
    if psutil.Process().memory_info().rss > hardware.memory_bytes / 3:
        libc.malloc_trim(0)
    end = libc.sbrk(0)
    yield
    look = threading.Timer(ALLOCATION_SECONDS, lambda: libc.sbrk(0) > end + LARGE_BYTES and libc.malloc_trim(0))
    look.daemon = True
    look.start()


def host_memory() -> int:
    """Returns the host's memory in bytes, or a container's own limit."""
    cgroup = Path("/sys/fs/cgroup/memory.max")
    limit = cgroup.read_text().strip() if cgroup.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(limit)) if limit.isdigit() else total


def _has_bfloat16(chip: Any) -> bool:
    """Whether the chip has bfloat16 instructions, without which it is no faster than float32. A T4 or V100 has none."""
    if chip.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    major = str(getattr(chip, "compute_capability", "")).partition(".")[0]
    return not major.isdecimal() or int(major) >= 8
