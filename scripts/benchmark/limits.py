"""Measure the best rate of large matrix products, and of reading memory: python limits.py RESULT.json [DTYPE]"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from arithmetic import Machine

from grpo_jax.kernels.products import product as own_product
from grpo_jax.runtime.hardware import HardwareConfig, find_hardware

SECONDS_A_TRIAL = 0.5
# XLA has two sets of CPU kernels, and which is faster depends on the processor and the type.
OLDER_CPU_KERNELS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def best_seconds(function: Callable[..., Any], *operands: Any, calls: int = 1) -> float:
    """Several `calls` in a row hide an accelerator's launch time."""
    jax.block_until_ready(function(*operands))
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS_A_TRIAL:
        started = time.perf_counter()
        jax.block_until_ready([function(*operands) for _ in range(calls)])
        times.append(time.perf_counter() - started)
    return min(times) / calls


def product_rates(dtype: str, on_cpu: bool) -> Iterator[float]:
    size, calls = (2048, 1) if on_cpu else (8192, 8)
    flops, random = 2 * size**3, np.random.default_rng(0)
    on_host = [random.standard_normal((size, size), np.float32) for _ in range(2)]
    operands = [jnp.asarray(matrix, dtype) for matrix in on_host]
    precision = "highest" if dtype == "float32" else None
    for subscripts in ("ik,kj->ij", "ik,jk->ij"):
        yield flops / best_seconds(jax.jit(partial(own_product, subscripts, dtype=dtype)), *operands, calls=calls)
        for result in dict.fromkeys(("float32", dtype)):
            product = partial(jnp.einsum, subscripts, precision=precision, preferred_element_type=result)
            for options in ({}, OLDER_CPU_KERNELS) if on_cpu else ({},):
                yield flops / best_seconds(jax.jit(product, compiler_options=options), *operands, calls=calls)
    if on_cpu and dtype == "float32":
        yield flops / best_seconds(np.matmul, *on_host)


def memory_rates(on_cpu: bool) -> Iterator[float]:
    """On a gibibyte, which no cache holds."""
    calls, on_host = 1 if on_cpu else 8, np.ones((2**16, 2**12), np.float32)
    matrix, size = jnp.asarray(on_host), on_host.nbytes
    yield size / best_seconds(jax.jit(partial(jnp.sum, axis=1)), matrix, calls=calls)
    yield size / best_seconds(jax.jit(jnp.matmul), matrix, matrix[0], calls=calls)
    if on_cpu:
        yield size / best_seconds(np.matmul, on_host, on_host[0])


def main(result: str, dtype: Any = None) -> None:
    hardware = find_hardware(HardwareConfig(dtype=dtype))
    devices = jax.local_devices()
    machine = Machine(
        platform=devices[0].platform,
        device=f"{len(devices)} × {devices[0].device_kind}",
        dtype=hardware.dtype,
        flops_per_second=len(devices) * max(product_rates(hardware.dtype, hardware.on_cpu)),
        bytes_per_second=len(devices) * max(memory_rates(hardware.on_cpu)),
    )
    Path(result).write_text(json.dumps(asdict(machine)))


if __name__ == "__main__":
    main(*sys.argv[1:])
