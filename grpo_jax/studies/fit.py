"""Whether a run fits this machine's memory and disk, checked before any weights are fetched."""

import shutil
from pathlib import Path

from grpo_jax.errors import require
from grpo_jax.models.hardware import GIB
from grpo_jax.studies.workspace import Workspace

# The presets' models are known without asking the hub.
PRESET_PARAMETERS = {"Qwen/Qwen2.5-3B-Instruct": 3_085_697_024, "Qwen/Qwen2.5-7B-Instruct": 7_615_283_200}
MOST_CPU_PARAMETERS = 2e9
CHECKPOINT_BYTES = 12


def check_fit(model: str, workspace: Workspace, *, training: bool) -> None:
    """The memory is a floor, from the copies of the weights that a device holds."""
    if not workspace.settings.hardware.check_fit:
        return
    hardware, parameters = workspace.hardware, _parameters(model, workspace)
    compute = 4 if hardware.dtype == "float32" else 2
    # Master weights, two moments and the summed gradient are shared out; each device has whole working copies.
    needed = parameters * (16 / hardware.mesh.size + 2 * compute if training else 2 * compute)
    smaller = "a smaller model (model=qwen2.5-0.5b or model=smollm2-135m), or +exp=quickstart, which runs on a CPU"
    require(
        needed <= hardware.memory_bytes,
        f"{'Training' if training else 'Scoring'} {model} needs at least {needed / GIB:.0f} GiB a device, and this "
        f"machine ({hardware}) has {hardware.memory_bytes / GIB:.0f} GiB. Use larger or more accelerators, {smaller}.",
    )
    require(
        not (training and hardware.on_cpu and parameters > MOST_CPU_PARAMETERS),
        f"JAX sees no accelerator, and {model} is too large to train on a CPU in useful time. Install the cuda or tpu "
        f"extra, or choose {smaller}. hardware.check_fit=false goes on all the same.",
    )


def check_disk(run_dir: Path, arms_to_train: int, model: str, workspace: Workspace) -> None:
    config = workspace.settings.checkpoint
    if not arms_to_train or not workspace.settings.hardware.check_fit:
        return
    # The old checkpoint is removed only once the new one is whole.
    count = config.keep * (arms_to_train if config.keep_finished else 1) + 1
    needed = count * CHECKPOINT_BYTES * _parameters(model, workspace)
    free = shutil.disk_usage(next(path for path in (run_dir, *run_dir.resolve().parents) if path.exists())).free
    require(
        needed <= free,
        f"The checkpoints of {arms_to_train} arms need {needed / GIB:.0f} GiB, and {run_dir} has {free / GIB:.0f} GiB "
        "free. Choose another run_dir, or checkpoint.keep_finished=false to delete each arm's once it is scored.",
    )


def _parameters(model: str, workspace: Workspace) -> int:
    return PRESET_PARAMETERS.get(model) or workspace.source(model).architecture.matrix_parameters
