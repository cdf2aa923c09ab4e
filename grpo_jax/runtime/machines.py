"""Machines by name, such as h100-8 or v6e-16, so that a run can be sized for one that is not there."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from grpo_jax.errors import require

GIB = 2**30
# JAX's default would leave a quarter of a GPU unused.
GPU_MEMORY_SHARE = 0.92


class GpuSpec(NamedTuple):
    """The maker's figures that XLA's compiler asks for."""

    capability: tuple[int, int]
    cores: int
    gigahertz: float
    cache_mib: int


class ChipSpec(NamedTuple):
    """A model of accelerator. `kind` is what JAX calls it, and `pattern` matches the names of all its variants."""

    kind: str
    pattern: str
    gib: float
    terabytes_a_second: float
    gpu: GpuSpec | None = None


CHIPS = {
    "a100": ChipSpec("NVIDIA A100-SXM4-80GB", r"\bA100\b.*80GB", 79.2, 2.039, GpuSpec((8, 0), 108, 1.41, 40)),
    "a100-40gb": ChipSpec("NVIDIA A100-SXM4-40GB", r"\bA100\b.*40GB", 39.4, 1.555, GpuSpec((8, 0), 108, 1.41, 40)),
    "h100": ChipSpec("NVIDIA H100 80GB HBM3", r"\bH100\b", 79.1, 3.35, GpuSpec((9, 0), 132, 1.98, 50)),
    "h200": ChipSpec("NVIDIA H200", r"\bH200\b", 139.7, 4.8, GpuSpec((9, 0), 132, 1.98, 50)),
    "l4": ChipSpec("NVIDIA L4", r"\bL4\b", 22.0, 0.3, GpuSpec((8, 9), 58, 2.04, 48)),
    "v5e": ChipSpec("TPU v5 lite", r"v5 lite|v5e", 15.75, 0.819),
    "v6e": ChipSpec("TPU v6 lite", r"v6 lite|v6e", 31.25, 1.64),
}
TOPOLOGIES = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A number of chips of one model, such as h100-8."""

    name: str
    chip: ChipSpec
    chips: int

    @property
    def device_kind(self) -> str:
        return self.chip.kind

    @property
    def platform(self) -> str:
        return "gpu" if self.chip.gpu else "tpu"

    @property
    def memory_bytes(self) -> int:
        """What a program may use of one chip."""
        return int(self.chip.gib * GIB * (GPU_MEMORY_SHARE if self.chip.gpu else 1))

    def is_made_of(self, device_kind: str, chips: int) -> bool:
        return chips == self.chips and bool(re.search(self.chip.pattern, device_kind))


def expects_accelerator() -> bool:
    """Whether JAX will look for a GPU or TPU. It can be asked before JAX starts."""
    return os.environ.get("JAX_PLATFORMS") != "cpu" and any(map(find_spec, ("jax_plugins", "libtpu")))


def visible_gpus() -> list[str]:
    """Names the GPUs that JAX will find, as CUDA_VISIBLE_DEVICES does. It can be asked before JAX starts."""
    if not (expects_accelerator() and find_spec("jax_plugins")):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in map(str.strip, visible.split(",")) if name not in ("", "-1")]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def memory_bandwidth(device_kind: str) -> float | None:
    """Returns a chip's bytes a second, if its model is listed."""
    return next(
        (chip.terabytes_a_second * 1e12 for chip in CHIPS.values() if re.search(chip.pattern, device_kind)), None
    )


def parse_machine(text: str) -> Machine:
    name, _, count = text.lower().rpartition("-")
    chips = int(count) if count.isdecimal() and len(count) <= 4 else 0
    gpus = [f"{name}-N" for name, chip in CHIPS.items() if chip.gpu]
    require(
        name in CHIPS and (chips > 0 if CHIPS[name].gpu else chips in TOPOLOGIES),
        f"hardware.machine={text} is not known. Write {', '.join(gpus)}, or v5e-N or v6e-N with N one of "
        f"{list(TOPOLOGIES)}.",
    )
    return Machine(name=name, chip=CHIPS[name], chips=chips)
