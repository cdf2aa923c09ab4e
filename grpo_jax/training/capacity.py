"""Whether a run fits this machine's memory and disk, checked before any weights are fetched."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import jax

from grpo_jax.errors import require
from grpo_jax.models.architecture import Architecture, check_mesh
from grpo_jax.models.lora import abstract_trainable
from grpo_jax.models.source import ModelFiles
from grpo_jax.runtime import hosts
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.storage import in_bucket, in_units
from grpo_jax.training.memory import footprint, size_update
from grpo_jax.training.settings import TrainingSettings

# The presets' models are known without asking the hub.
PRESET_PARAMETERS = {"Qwen/Qwen2.5-3B-Instruct": 3_085_697_024, "Qwen/Qwen2.5-7B-Instruct": 7_615_283_200}
MOST_CPU_PARAMETERS = 2e9
CHECKPOINT_BYTES = 12
# Python, the compiler, the driver and the grader's workers.
ACCELERATOR_PROCESS_BYTES = 16e9
SMALLER = "a smaller model (model=qwen2.5-0.5b or model=smollm2-135m), or +exp=quickstart, which runs on a CPU"


def check_fit(
    source: ModelFiles, hardware: Hardware, settings: TrainingSettings, algorithms: Sequence[str] = ()
) -> None:
    """Refuses a model that is too large to train with these algorithms or, with none, to score."""
    model, training = source.path, bool(algorithms)
    if settings.hardware.check_fit and training and hardware.on_cpu:
        parameters = PRESET_PARAMETERS.get(model) or source.architecture.matrix_parameters
        require(
            parameters <= MOST_CPU_PARAMETERS,
            f"JAX sees no accelerator, and {model} is too large to train on a CPU in useful time. Install the cuda or "
            f"tpu extra, or choose {SMALLER}. hardware.check_fit=false goes on all the same.",
        )
    architecture = source.architecture
    check_mesh(hardware, architecture)
    needed = peak_bytes(architecture, hardware, settings, algorithms)
    require(
        needed <= hardware.memory_bytes or not settings.hardware.check_fit,
        f"{'Training' if training else 'Scoring'} {model} needs about {in_units(needed)} a device, and this "
        f"machine ({hardware}) has {in_units(hardware.memory_bytes)}. Use larger or more accelerators, "
        f"{'lora.rank=16, ' * (training and not settings.lora.rank)}"
        f"{'hardware.dtype=bfloat16, ' * (hardware.on_cpu and hardware.dtype == 'float32')}a lower hardware.cache_gib, "
        f"{SMALLER}. hardware.check_fit=false goes on all the same.",
    )


def peak_bytes(
    architecture: Architecture, hardware: Hardware, settings: TrainingSettings, algorithms: Sequence[str]
) -> float:
    """Estimates one device's peak, with a full cache and with the micro-batches that training would choose."""
    if not algorithms:
        return footprint(architecture, hardware, None).peak(hardware, settings.longest)
    hardware = size_update(hardware, settings.hardware, architecture, settings.lora, settings.longest)
    reference = bool(settings.algo.kl_coef or settings.algo.loss) and "grpo" in algorithms
    return footprint(architecture, hardware, settings.lora, reference=reference).peak(hardware, settings.longest)


def host_bytes(
    architecture: Architecture, hardware: Hardware, settings: TrainingSettings, algorithms: Sequence[str]
) -> float:
    """Estimates a job's peak on its host. Beside an accelerator, that holds a checkpoint or the weights as read."""
    if hardware.on_cpu:
        return peak_bytes(architecture, hardware, settings, algorithms)
    trained = jax.tree.leaves(abstract_trainable(architecture, settings.lora)) if algorithms else []
    checkpoint = CHECKPOINT_BYTES * sum(leaf.size for leaf in trained)
    return ACCELERATOR_PROCESS_BYTES + max(checkpoint, 4 * architecture.matrix_parameters)


def checkpoint_bytes(
    steps_by_arm: Sequence[int], source: ModelFiles, settings: TrainingSettings, at_once: int = 1
) -> int:
    """Returns the most bytes of checkpoints that are on the disk, when `at_once` arms are trained together."""
    config = settings.checkpoint
    if not steps_by_arm:
        return 0
    kept = [config.kept_after(steps) for steps in steps_by_arm]
    # An old checkpoint is removed only once the new one is whole, and an unfinished arm keeps a spare.
    spare = config.keep == 1 and max(steps_by_arm) > 2 * config.every
    running = sorted(kept)[-at_once:]
    count = sum(kept if config.keep_finished else running) + len(running) * (1 + spare)
    trained = jax.tree.leaves(abstract_trainable(source.architecture, settings.lora))
    return count * CHECKPOINT_BYTES * sum(leaf.size for leaf in trained)


def free_bytes(run_dir: Path) -> float:
    if in_bucket(run_dir):
        return math.inf
    return shutil.disk_usage(next(path for path in (run_dir, *run_dir.resolve().parents) if path.exists())).free


def check_disk(run_dir: Path, needed: int, settings: TrainingSettings) -> None:
    if not needed or not settings.hardware.check_fit:
        return
    free = hosts.on_first(lambda: free_bytes(run_dir))
    hints = ["Free some space", "choose another run_dir"]
    if settings.checkpoint.keep_finished:
        hints.append("set checkpoint.keep_finished=false to delete each arm's once it is scored")
    if settings.checkpoint.keep > 1 or settings.checkpoint.keep_every:
        hints.append("keep fewer with checkpoint.keep and checkpoint.keep_every")
    require(
        needed <= free,
        f"The checkpoints that this run holds at once need {in_units(needed)}, and {run_dir} has "
        f"{in_units(free)} free. {', or '.join(hints)}.",
    )
