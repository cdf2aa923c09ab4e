"""Machines by name, such as h100-8 or v6e-16, so that a run can be sized for one that is not there."""

from dataclasses import dataclass

from grpo_jax.errors import require

GIB = 2**30
# What JAX calls the chip, its platform, and the bytes that a program may use. A GPU's are 92% of its 79.2 GiB.
CHIPS = {
    "h100": ("NVIDIA H100", "gpu", int(72.8 * GIB)),
    "v5e": ("TPU v5 lite", "tpu", int(15.75 * GIB)),
    "v6e": ("TPU v6 lite", "tpu", int(31.25 * GIB)),
}
TOPOLOGIES = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}


@dataclass(frozen=True, kw_only=True)
class Machine:
    chip: str
    chips: int
    device_kind: str
    platform: str
    memory_bytes: int

    @property
    def topology(self) -> str:
        return f"{self.chip}:{TOPOLOGIES[self.chips]}"


def parse_machine(name: str) -> Machine:
    chip, _, count = name.lower().partition("-")
    chips = int(count) if count.isdecimal() and len(count) <= 4 else 0
    require(
        chip in CHIPS and (chips > 0 if chip == "h100" else chips in TOPOLOGIES),
        f"hardware.machine={name} is not known. Write h100-N, or v5e-N or v6e-N with N one of {list(TOPOLOGIES)}.",
    )
    device_kind, platform, memory_bytes = CHIPS[chip]
    return Machine(chip=chip, chips=chips, device_kind=device_kind, platform=platform, memory_bytes=memory_bytes)
