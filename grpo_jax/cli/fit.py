"""Will a study fit a machine? For a TPU slice its compiler says so; for GPUs, arithmetic gives an estimate."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import jax
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh, AxisType
from rich.console import Console

from grpo_jax.cli.step_programs import Program, step_programs
from grpo_jax.errors import InputError, require
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.source import ModelSource
from grpo_jax.models.stream import stream_size
from grpo_jax.runtime.hardware import Hardware, HardwareConfig, arrange, check_mesh
from grpo_jax.runtime.machines import GIB, Machine, parse_machine
from grpo_jax.runtime.sharding import AXES, TENSOR, make_mesh
from grpo_jax.study.display import Display
from grpo_jax.study.settings import Settings
from grpo_jax.training.memory import footprint, size_update

ADVICE = (
    "Lower hardware.micro_batch_tokens or hardware.cache_gib, raise hardware.tensor or hardware.sampler_tensor, "
    "set hardware.remat=true or lora.rank=16, or choose a larger machine."
)


def size_study(settings: Settings, _command: Sequence[str], console: Console) -> None:
    config, display = settings.hardware, Display(console)
    require(config.machine, "Name a machine, as in hardware=v5e-8, hardware=h100-8 or hardware.machine=v6e-4.")
    machine, model = parse_machine(str(config.machine)), ModelSource(str(settings.model.path)).architecture
    on_tpu = machine.platform == "tpu"
    hardware = compile_only_hardware(config, machine) if on_tpu else abstract_hardware(config, machine)
    check_mesh(hardware, model)
    hardware = size_update(hardware, config, model, settings.lora, settings.longest)
    display.say(
        f"{settings.model.path} on {config.machine}: {hardware}; sampler_tensor={hardware.sampler_mesh.shape[TENSOR]} "
        f"attention={hardware.attention} micro_batch_tokens={hardware.micro_batch_tokens} remat={hardware.remat}"
    )
    display.say("GiB a chip, " + ("from the TPU compiler:" if on_tpu else "an estimate by arithmetic:"))
    peak = 0.0
    for name, needed, remark in (_compiled if on_tpu else _estimated)(settings, model, hardware):
        display.say(f"  {name:<16}{needed / GIB:6.1f}  {remark}".rstrip())
        peak = max(peak, needed)
    verdict = f"{'' if on_tpu else 'an estimated '}{peak / GIB:.1f} of {machine.memory_bytes / GIB:.1f} GiB a chip."
    require(peak <= machine.memory_bytes, f"It does not fit: {verdict} {ADVICE}")
    display.say(f"It {'fits' if on_tpu else 'should fit'}: {verdict}")


def compile_only_hardware(config: HardwareConfig, machine: Machine) -> Hardware:
    require(find_spec("libtpu"), "The TPU compiler is not installed. Run: pip install 'jax[tpu]'")
    # Otherwise libtpu looks for chips, and asks the cloud's metadata server about them.
    jax.config.update("jax_platforms", "cpu")
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    devices = topologies.get_topology_desc(platform="tpu", topology_name=machine.topology).devices
    return arrange(config, sorted(devices, key=lambda chip: (chip.process_index, chip.id)), machine.memory_bytes)


def abstract_hardware(config: HardwareConfig, machine: Machine) -> Hardware:
    """Its programs can be traced and lowered, but not compiled."""
    cpu: Any = jax.devices("cpu")[0]
    hardware = arrange(config, [cpu] * machine.chips, machine.memory_bytes, machine=machine)
    return replace(
        hardware,
        mesh=abstract_mesh(tuple(hardware.mesh.shape.values()), machine),
        sampler_mesh=abstract_mesh(tuple(hardware.sampler_mesh.shape.values()), machine),
    )


def abstract_mesh(shape: tuple[int, ...], machine: Machine) -> Any:
    device = AbstractDevice(machine.device_kind, None, machine.platform)
    return AbstractMesh(shape, AXES, (AxisType.Auto,) * len(AXES), abstract_device=device)


def gathered_shapes(program_text: str) -> set[tuple[int, ...]]:
    """Of the results of a compiled program's all-gathers."""
    results = re.findall(r"^\s*(?:ROOT )?\S+ = (.*?) all-gather(?:-start)?\(", program_text, re.M)
    return {tuple(map(int, sizes.split(","))) for result in results for sizes in re.findall(r"\[([\d,]+)\]", result)}


def _compiled(settings: Settings, model: Architecture, hardware: Hardware) -> Iterator[tuple[str, float, str]]:
    tensor = hardware.sampler_mesh.shape[TENSOR]
    replica = make_mesh(list(hardware.sampler_mesh.devices.flat[:tensor]), tensor=tensor)
    for program in step_programs(settings, model, hardware, replica):
        try:
            compiled = program.traced.lower().compile()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise InputError(f"It does not fit: {program.name}: {str(error).splitlines()[0]} {ADVICE}") from None
        memory = compiled.memory_analysis()
        added = memory.temp_size_in_bytes + max(0, memory.output_size_in_bytes - memory.alias_size_in_bytes)
        yield program.name, program.live_bytes + added + memory.generated_code_size_in_bytes, _remark(program, compiled)


def _remark(program: Program, compiled: Any) -> str:
    text = compiled.as_text()
    if program.name.startswith("decode"):
        largest = max(gathered_shapes(text), key=math.prod, default=None)
        return f"largest gather: {' × '.join(map(str, largest))}" if largest else "no gather"
    return "with splash attention" if "splash" in text else ""


def _estimated(settings: Settings, model: Architecture, hardware: Hardware) -> Iterator[tuple[str, float, str]]:
    needs = footprint(model, hardware, settings.lora, reference=bool(settings.algo.kl_coef))
    tokens = max(hardware.micro_batch_tokens, stream_size(settings.longest))
    yield "sampling", needs.held + needs.sampler_weights + hardware.cache_bytes, ""
    yield "update", needs.held + needs.update_weights + tokens * needs.update_a_token, ""
