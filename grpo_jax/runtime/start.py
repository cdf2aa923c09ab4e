"""Sets up JAX's compilation cache and its distributed runtime. Both are process-wide, so only the commands do."""

import os
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from grpo_jax.errors import InputError
from grpo_jax.runtime import hosts
from grpo_jax.runtime.hardware import HardwareConfig
from grpo_jax.runtime.sizes import power_of_two
from grpo_jax.runtime.storage import in_bucket, locate

HEARTBEAT_SECONDS = 60
SMALLEST_MESSAGE = 1024


def start_runtime(config: HardwareConfig) -> None:
    cache = config.compilation_cache and locate(config.compilation_cache)
    # Only the first host writes the cache, and a host that loads a program can deadlock with one that compiles it.
    if cache and (config.hosts == 1 or in_bucket(cache)) and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache))
    if config.hosts > 1 and not jax.distributed.is_initialized():
        _join_hosts(config)


def _join_hosts(config: HardwareConfig) -> None:
    """Starts jax.distributed. On CPUs no cache serves every host, as each looks for programs under keys of its own."""
    # The training loop handles SIGTERM, on one host and on several alike.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            config.coordinator,
            config.hosts if config.coordinator else None,
            config.host,
            local_device_ids=_own_gpus(),
            cluster_detection_method="deactivate" if config.coordinator else None,
            coordinator_bind_address=config.coordinator if _is_loopback(config.coordinator) else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise InputError(f"The hosts cannot be found ({error}). Set hardware.coordinator and hardware.host.") from error
    if jax.process_count() != config.hosts:
        raise InputError(f"hardware.hosts is {config.hosts}, but {jax.process_count()} hosts were started.")
    if jax.default_backend() == "cpu":
        jax.config.update("jax_enable_compilation_cache", False)
    hosts.join(hosts.Hosts(index=jax.process_index(), count=config.hosts, exchange=_exchange))


def _own_gpus() -> list[int] | None:
    """Lists all of a host's GPUs for a task that has it to itself. Under Slurm or Open MPI, JAX would take one."""
    variables = os.environ
    tasks, nodes = variables.get("SLURM_NTASKS"), variables.get("SLURM_STEP_NUM_NODES") or variables.get("SLURM_NNODES")
    alone = variables.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1" if tasks and tasks == nodes else "") == "1"
    if not alone or "JAX_LOCAL_DEVICE_IDS" in variables:
        return None
    if visible := variables.get("CUDA_VISIBLE_DEVICES"):
        return list(range(len(visible.split(","))))
    return list(range(int(variables.get("SLURM_GPUS_ON_NODE") or len(list(Path("/dev").glob("nvidia[0-9]*")))))) or None


def _is_loopback(address: str | None) -> bool:
    return address is not None and address.startswith(("127.", "localhost:", "[::1]:"))


def _exchange(own: bytes) -> list[bytes]:
    sizes = process_allgather(np.int32(len(own))).tolist()
    padded = own.ljust(max(SMALLEST_MESSAGE, power_of_two(max(sizes))), b"\0")
    messages = process_allgather(np.frombuffer(padded, np.uint8))
    return [message[:size].tobytes() for message, size in zip(messages, sizes, strict=True)]
