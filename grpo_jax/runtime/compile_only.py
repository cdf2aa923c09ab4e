"""Abstract and compile-only devices, to plan with or compile for a machine that is not attached."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import jax
from jax.sharding import AbstractDevice, AbstractMesh, AxisType

from grpo_jax.errors import require
from grpo_jax.runtime.hardware import Hardware, HardwareConfig, make_hardware
from grpo_jax.runtime.machines import GIB, TOPOLOGIES, GpuSpec, Machine
from grpo_jax.runtime.sharding import AXES

# By compute capability: float32 units, threads, and KiB of shared memory on one core.
CORES = {(8, 0): (64, 2048, 164), (8, 9): (128, 1536, 100), (9, 0): (128, 2048, 228)}


def abstract_hardware(config: HardwareConfig, machine: Machine) -> Hardware:
    """Returns hardware with abstract meshes, whose programs can be traced and lowered, but not compiled."""
    cpu: Any = jax.devices("cpu")[0]
    hardware = make_hardware(config, [cpu] * machine.chips, machine.memory_bytes, machine=machine)
    return replace(
        hardware,
        mesh=abstract_mesh(tuple(hardware.mesh.shape.values()), machine),
        sampler_mesh=abstract_mesh(tuple(hardware.sampler_mesh.shape.values()), machine),
    )


def abstract_mesh(shape: tuple[int, ...], machine: Machine) -> Any:
    device = AbstractDevice(machine.device_kind, None, machine.platform)
    return AbstractMesh(shape, AXES, (AxisType.Auto,) * len(AXES), abstract_device=device)


def has_compiler(machine: Machine) -> bool:
    return any(map(find_spec, ("jax_cuda12_plugin", "jax_cuda13_plugin") if machine.chip.gpu else ("libtpu",)))


def compile_only_hardware(config: HardwareConfig, machine: Machine) -> Hardware:
    """Returns hardware with compile-only devices.

    Sets JAX to the CPU for the whole process, or the compilers would look for their chips.
    """
    extra = "cuda" if machine.chip.gpu else "tpu"
    require(has_compiler(machine), f"The compiler for {machine.name} is not installed. Run: pip install '.[{extra}]'")
    jax.config.update("jax_platforms", "cpu")
    devices = _gpus(machine, machine.chip.gpu) if machine.chip.gpu else _tpus(machine)
    in_order = sorted(devices, key=lambda chip: (chip.process_index, chip.id))
    return make_hardware(config, in_order, machine.memory_bytes, machine=machine)


def compiler_options(hardware: Hardware) -> dict[str, Any]:
    """Turns off autotuning for a GPU, since there is none to time the candidate kernels on."""
    return {"xla_gpu_autotune_level": 0} if hardware.platform == "gpu" else {}


def _tpus(machine: Machine) -> Sequence[jax.Device]:
    from jax.experimental import topologies

    os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # Otherwise libtpu asks the cloud's metadata server about its chips.
    name = f"{machine.name}:{TOPOLOGIES[machine.chips]}"
    return topologies.get_topology_desc(platform="tpu", topology_name=name).devices


def _gpus(machine: Machine, gpu: GpuSpec) -> Sequence[jax.Device]:
    # On JAX 0.10, the public get_topology_desc refuses a platform that has no running backend.
    from jax._src import xla_bridge

    (major, minor), (units, threads, shared) = gpu.capability, CORES[gpu.capability]
    bandwidth = int(machine.chip.terabytes_a_second * 1e12)
    target = f"""
        platform_name: "CUDA" device_description_str: "{machine.device_kind}"
        runtime_version {{ major: 12 minor: 8 }} dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {major} minor: {minor} }}
            core_count: {gpu.cores} fpus_per_core: {units} clock_rate_ghz: {gpu.gigahertz}
            device_memory_size: {int(machine.chip.gib * GIB)} memory_bandwidth: {bandwidth}
            l2_cache_size: {gpu.cache_mib << 20} shared_memory_per_core: {shared << 10}
            shared_memory_per_block: {48 << 10} shared_memory_per_block_optin: {(shared - 1) << 10}
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {threads}
            registers_per_core_limit: {2**16} registers_per_block_limit: {2**16}
            block_dim_limit_x: {2**31 - 1} block_dim_limit_y: {2**16 - 1} block_dim_limit_z: {2**16 - 1}
        }}"""
    jax.devices()  # Loads the plugins.
    factory: Any = xla_bridge._topology_factories["cuda"]
    return factory(machine.name, target_config=target, topology=f"1x1x{machine.chips}")._make_compile_only_devices()
