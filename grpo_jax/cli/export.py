"""The export command: which arm of a run, and where to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rich.console import Console

from grpo_jax.errors import InputError, require
from grpo_jax.models.lora import LoraConfig, abstract_trainable
from grpo_jax.models.source import ModelFiles
from grpo_jax.runs.identity import identifying
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import fingerprint, locate
from grpo_jax.training.checkpoints import Checkpoints
from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.export import ExportType, export_weights, host_mesh


@dataclass(frozen=True, kw_only=True)
class ExportConfig:
    """What to export.

    None means the run's first trained arm, its first seed, run_dir/export/<arm>-seed<k>, and the scored weights.
    """

    run_dir: str = "runs/default"
    arm: str | None = None
    seed: int | None = None
    out: str | None = None
    dtype: ExportType | None = None
    adapter: bool = False


def export_arm(config: ExportConfig, _command: Sequence[str], console: Console) -> None:
    run_dir = RunDir.at(config.run_dir)
    trained = {entry.name: entry for entry in run_dir.read_manifest().arms if entry.is_trained_here}
    require(trained, f"{run_dir} has no trained arm.")
    name = config.arm or next(iter(trained))
    require(name in trained, f"{run_dir} has no trained arm {name}. Choose one of {', '.join(trained)}.")
    seed = trained[name].seeds[0] if config.seed is None else config.seed
    require(seed in trained[name].seeds, f"{name} has the seeds {list(trained[name].seeds)}, not {seed}.")
    out = locate(config.out) if config.out else run_dir.path / "export" / f"{name}-seed{seed}"
    folder = run_dir.arm(name, seed)
    checkpoints = Checkpoints(folder.path)
    progress = checkpoints.progress()
    if progress is None:
        raise InputError(f"{folder} has no checkpoint: it is too early, or checkpoint.keep_finished was false.")
    stored = folder.read_identity()
    began, lora = stored.identity["model"], LoraConfig(**stored.identity.get("lora") or {})
    context, rounding = began["architecture"]["context"], stored.identity["rounding"]
    source = ModelFiles(stored.model_path, stored.revisions, longest=context, rounding=rounding)
    # The weights have a say in whether the head is tied, and not every export needs them.
    architecture = replace(source.architecture, tied_head=began["architecture"]["tied_head"])
    require(
        fingerprint(identifying("architecture", architecture)) == fingerprint(began["architecture"]),
        f"This export needs the config.json that {name} began from, and that of {source.path} has changed since.",
    )
    if (lora.rank and not config.adapter) or (config.dtype == "float32" and progress.offset_seed is not None):
        require(
            source.fingerprint == began["weights"],
            f"This export needs the weights that {name} began from, and those of {source.path} have changed since.",
        )
    elif lora.rank and not source.revisions and not _has_weights(source, began["weights"]):
        ProgressDisplay(console).warn([f"{source.path} no longer holds the weights that this adapter was trained on."])
    export_weights(
        lambda: checkpoints.weights(abstract_trainable(architecture, lora), host_mesh()),
        progress,
        source,
        out,
        lora=lora,
        scored_as=str(stored.dtype),
        dtype=config.dtype,
        adapter=config.adapter,
    )
    ProgressDisplay(console).say(f"Wrote {name}, seed {seed}, step {progress.step} to {out}")


def _has_weights(source: ModelFiles, fingerprint: str) -> bool:
    try:
        return source.fingerprint == fingerprint
    except InputError:
        return False
