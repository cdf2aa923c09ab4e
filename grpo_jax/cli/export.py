"""A trained arm as a Hugging Face folder, or as a PEFT adapter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import jax
from rich.console import Console

from grpo_jax.errors import InputError, require
from grpo_jax.models.decoder import Decoder, cast
from grpo_jax.models.lora import LoraConfig, abstract_trainable, merge
from grpo_jax.models.source import ModelSource
from grpo_jax.models.weights import load_decoder, save_adapters, save_decoder
from grpo_jax.runs.identity import read_identity
from grpo_jax.runs.store import arm_folder, read_run
from grpo_jax.runtime.sharding import make_mesh
from grpo_jax.runtime.storage import in_bucket, locate
from grpo_jax.study.display import Display
from grpo_jax.training.checkpoints import Checkpoints
from grpo_jax.training.starting import float32_weights


@dataclass(frozen=True, kw_only=True)
class ExportConfig:
    """None means the run's first trained arm, its first seed, run_dir/export/<arm>-seed<k>, and the scored weights."""

    run_dir: str = "runs/default"
    arm: str | None = None
    seed: int | None = None
    out: str | None = None
    dtype: Literal["float32", "bfloat16"] | None = None
    adapter: bool = False


def export_arm(config: ExportConfig, _command: Sequence[str], console: Console) -> None:
    run_dir = locate(config.run_dir)
    trained = {entry.name: entry for entry in read_run(run_dir).arms if entry.algorithm in ("grpo", "sft")}
    require(trained, f"{run_dir} has no trained arm.")
    name = config.arm or next(iter(trained))
    require(name in trained, f"{run_dir} has no trained arm {name}. Choose one of {', '.join(trained)}.")
    seed = trained[name].seeds[0] if config.seed is None else config.seed
    require(seed in trained[name].seeds, f"{name} has the seeds {list(trained[name].seeds)}, not {seed}.")
    out = locate(config.out) if config.out else run_dir / "export" / f"{name}-seed{seed}"
    require(not in_bucket(out), "An export is written to a disk. Set out to a folder on this machine.")
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} is not empty. Choose another out.")
    folder = arm_folder(run_dir, name, seed)
    checkpoints = Checkpoints(folder)
    progress = checkpoints.progress()
    if progress is None:
        raise InputError(f"{folder} has no checkpoint: it is too early, or checkpoint.keep_finished was false.")
    stored, mesh = read_identity(folder), make_mesh(jax.devices("cpu")[:1])
    source, lora = ModelSource(stored["model_path"]), LoraConfig(**stored["identity"].get("lora") or {})
    require(lora.rank or not config.adapter, f"{name} was trained in full, so it has no adapter.")
    weights = checkpoints.weights(abstract_trainable(source.architecture, lora), mesh)
    # A bfloat16 run samples and scores its rounded weights. Adapters were never rounded into their base.
    dtype = config.dtype or ("float32" if lora.rank else stored["identity"]["evaluation"]["dtype"])
    if dtype == "float32":
        weights = float32_weights(weights, progress, source)
    if isinstance(weights, Decoder):
        save_decoder(cast(weights, dtype), source, out)
    elif config.adapter:
        save_adapters(cast(weights, dtype), source.path, out)
    else:
        save_decoder(cast(merge(weights, load_decoder(source, mesh, "float32")), dtype), source, out)
    Display(console).say(f"Wrote {name}, seed {seed}, step {progress.step} to {out}")
