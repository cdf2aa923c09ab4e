"""The `fit` command: asks a machine's compiler whether a study fits its memory, or else estimates it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import jax
from rich.console import Console

from grpo_jax.cli.step_programs import TracedProgram, step_programs
from grpo_jax.errors import InputError, require
from grpo_jax.kernels.backends import PLAIN
from grpo_jax.kernels.choice import preferred_backend
from grpo_jax.models.architecture import Architecture, check_mesh
from grpo_jax.models.source import ModelFiles
from grpo_jax.runtime.compile_only import abstract_hardware, compile_only_hardware, compiler_options, has_compiler
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.machines import GIB, parse_machine
from grpo_jax.runtime.sharding import TENSOR, make_mesh
from grpo_jax.runtime.storage import locate, write_text
from grpo_jax.study.settings import Settings
from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.memory import footprint, size_update

ADVICE = (
    "Lower hardware.micro_batch_tokens or hardware.cache_gib, raise hardware.tensor or hardware.sampler_tensor, "
    "set hardware.remat=true or lora.rank=16, or choose a larger machine."
)
FILE_NAMES = {"decode rollouts": "decode"}

# A program's name, the bytes that a chip needs for it, and a remark.
ProgramMemory = tuple[str, float, str]


@dataclass(frozen=True, kw_only=True)
class FitSettings(Settings):
    """A study's settings, and `dump`, a folder for the optimised programs."""

    dump: str | None = None


def report_fit(settings: FitSettings, _command: Sequence[str], console: Console) -> None:
    """Prints the memory that each program of a step needs, and raises if the largest does not fit."""
    config, display = settings.hardware, ProgressDisplay(console)
    require(config.machine, "Name a machine, as in hardware=v5e-8, hardware=h100-8 or hardware.machine=v6e-4.")
    machine, model = (
        parse_machine(str(config.machine)),
        ModelFiles(str(settings.model.path), longest=settings.longest).architecture,
    )
    compiles = machine.platform == "tpu" or bool(settings.dump) or has_compiler(machine)
    hardware = (compile_only_hardware if compiles else abstract_hardware)(config, machine)
    check_mesh(hardware, model)
    hardware = size_update(hardware, config, model, settings.lora, settings.longest)
    display.say(
        f"{settings.model.path} on {config.machine}: {hardware}; sampler_tensor={hardware.sampler_mesh.shape[TENSOR]} "
        f"micro_batch_tokens={hardware.micro_batch_tokens} remat={hardware.remat}"
    )
    if compiles:
        display.say(f"GiB a chip, from the {'CUDA' if machine.chip.gpu else 'TPU'} compiler:")
        if machine.chip.gpu:
            display.say("cuDNN's kernels compile only on a GPU, so the plain backends stand in for them.", "dim")
            hardware = _with_plain_backends(hardware)
    else:
        display.say("GiB a chip, an estimate by arithmetic. With the cuda extra, the compiler would be asked:")
    peak = 0.0
    for name, needed, remark in (_compiled if compiles else _estimated)(settings, model, hardware):
        display.say(f"  {name:<16}{needed / GIB:6.1f}  {remark}".rstrip())
        peak = max(peak, needed)
    verdict = f"{'' if compiles else 'an estimated '}{peak / GIB:.1f} of {machine.memory_bytes / GIB:.1f} GiB a chip."
    require(peak <= machine.memory_bytes, f"It does not fit: {verdict} {ADVICE}")
    display.say(f"It {'fits' if compiles else 'should fit'}: {verdict}")


def _with_plain_backends(hardware: Hardware) -> Hardware:
    return replace(hardware, attention=PLAIN["attention"], decode_attention=PLAIN["decode_attention"])


def _compiled(settings: FitSettings, model: Architecture, hardware: Hardware) -> Iterator[ProgramMemory]:
    """Compiles each program for its memory use.

    As in a run, a kernel that does not compile gives way to the plain backend, unless the settings name it.
    """
    tensor = hardware.sampler_mesh.shape[TENSOR]
    replica = make_mesh(list(hardware.sampler_mesh.devices.flat[:tensor]), tensor=tensor)
    for program in step_programs(settings, model, hardware, replica):
        key = "decode_attention" if program.name.startswith("decode") else "attention"
        try:
            yield _program_memory(program, settings, model, hardware)
        except InputError:
            raise
        except Exception as error:  # Pallas has errors of its own.
            if getattr(hardware, key) or preferred_backend(key, hardware) == PLAIN[key]:
                raise
            plain = step_programs(settings, model, _with_plain_backends(hardware), replica)
            name, needed, _ = _program_memory(
                next(one for one in plain if one.name == program.name), settings, model, hardware
            )
            yield (
                name,
                needed,
                f"plain, as {preferred_backend(key, hardware)} does not compile: {str(error).splitlines()[0]}",
            )


def _program_memory(
    program: TracedProgram, settings: FitSettings, model: Architecture, hardware: Hardware
) -> ProgramMemory:
    try:
        compiled = program.traced.lower().compile(compiler_options(hardware))
    except jax.errors.JaxRuntimeError as error:
        # A kernel that overflows its own small memory is no sign that the model is too large.
        if "RESOURCE_EXHAUSTED" not in str(error) or "vmem" in str(error).splitlines()[0]:
            raise
        raise InputError(f"It does not fit: {program.name}: {str(error).splitlines()[0]} {ADVICE}") from None
    memory, text = compiled.memory_analysis(), compiled.as_text()
    if settings.dump:
        write_text(locate(settings.dump) / f"{FILE_NAMES.get(program.name, program.name).replace(' ', '-')}.txt", text)
    added = memory.temp_size_in_bytes + max(0, memory.output_size_in_bytes - memory.alias_size_in_bytes)
    needed = program.live_bytes + added + memory.generated_code_size_in_bytes
    return program.name, needed, "; ".join(_remarks(program, text, model, hardware))


def _remarks(program: TracedProgram, text: str, model: Architecture, hardware: Hardware) -> Iterator[str]:
    if not program.attention:
        return
    yield f"{program.attention} attention"
    if hardware.platform == "gpu":
        yield f"loops of unknown length: {count_dynamic_loops(text)}"
    if program.name.startswith("decode"):
        largest = max(gathered_shapes(text), key=math.prod, default=None)
        yield f"largest gather: {' × '.join(map(str, largest))}" if largest else "no gather"
        yield "sorts the vocabulary" if sorts_rows_of(text, model.vocab_size) else "no sort of the vocabulary"


def _estimated(settings: FitSettings, model: Architecture, hardware: Hardware) -> Iterator[ProgramMemory]:
    needs = footprint(model, hardware, settings.lora, reference=bool(settings.algo.kl_coef))
    yield "sampling", needs.held + needs.sampling, ""
    yield "update", needs.held + needs.update(hardware, settings.longest), ""


def gathered_shapes(text: str) -> set[tuple[int, ...]]:
    """Returns the result shapes of the all-gathers in a compiled program's text."""
    return _result_shapes(text, "all-gather(?:-start)?")


def sorts_rows_of(text: str, length: int) -> bool:
    """Whether a compiled program sorts rows of this length or more, with XLA's own operation or a library's."""
    sorting = r"sort|topk|custom-call(?=.*custom_call_target=\"[^\"]*(?:[Ss]ort|[Tt]op_?[Kk]))"
    return any(max(shape) >= length for shape in _result_shapes(text, sorting))


def count_dynamic_loops(text: str) -> int:
    """Counts the loops whose trip count the compiler does not know. A GPU waits for the host at each of their tests."""
    return sum("known_trip_count" not in line for line in text.splitlines() if " while(" in line)


def _result_shapes(text: str, operation: str) -> set[tuple[int, ...]]:
    results = re.findall(rf"^\s*(?:ROOT )?\S+ = (.*?) (?:{operation})\(", text, re.M)
    return {tuple(map(int, sizes.split(","))) for result in results for sizes in re.findall(r"\[([\d,]+)\]", result)}
