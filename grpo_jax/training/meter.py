"""Measures where a step's time goes, and the update's model FLOPs utilisation (MFU)."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh

from grpo_jax.kernels.products import product
from grpo_jax.runtime.hardware import Hardware

PHASES = ("reference", "gradient", "optimiser")
# The makers' dense bfloat16 figures for one chip, by the start of JAX's name for it.
PEAK_FLOPS = {
    "NVIDIA H100 80GB": 989e12,
    "NVIDIA H200": 989e12,
    "NVIDIA A100": 312e12,
    "NVIDIA L4": 121e12,
    "TPU v5 lite": 197e12,
    "TPU v6 lite": 918e12,
}


class PerformanceMeter:
    """Adds up the update's time by phase, with its FLOPs and its padding."""

    def __init__(self, hardware: Hardware) -> None:
        self._peak = hardware_flops(hardware)
        self._totals: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._totals[name] += time.perf_counter() - started

    def count(self, *, flops: float, tokens: int, places: int) -> None:
        for name, value in (("flops", flops), ("tokens", tokens), ("places", places)):
            self._totals[name] += value

    def read(self) -> dict[str, float]:
        """Returns the metrics since the last reading, and resets them."""
        totals, self._totals = self._totals, defaultdict(float)
        return {f"{phase}_seconds": totals[phase] for phase in PHASES} | {
            "padding": 1 - totals["tokens"] / totals["places"],
            "mfu": totals["flops"] / self._peak / sum(totals[phase] for phase in PHASES),
        }


def hardware_flops(hardware: Hardware) -> float:
    """Returns the peak FLOP/s of all the devices. Abstract ones have only their maker's figure."""
    if isinstance(hardware.mesh, AbstractMesh):
        return hardware.mesh.size * _listed(hardware.device_kind)
    return hardware.mesh.size * peak_flops(hardware.mesh.local_devices[0], hardware.dtype)


def _listed(device_kind: str) -> float:
    return next((flops for kind, flops in PEAK_FLOPS.items() if re.match(rf"{kind}(?![0-9])", device_kind)), 0.0)


@cache
def peak_flops(device: jax.Device, dtype: str) -> float:
    """Returns one device's peak FLOP/s: the published figure, or else the best of a few timed products."""
    if (listed := _listed(device.device_kind)) and dtype == "bfloat16":
        return listed
    size = 1024 if device.platform == "cpu" else 8192
    matrix, multiply = (
        jnp.ones((size, size), dtype, device=device),
        jax.jit(lambda x: product("ij,jk->ik", x, x, dtype)),
    )

    def seconds() -> float:
        started = time.perf_counter()
        multiply(matrix).block_until_ready()
        return time.perf_counter() - started

    return 2 * size**3 / min(seconds() for _ in range(8))
