"""Trained weights as a Hugging Face folder, or as a PEFT adapter."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

import jax
import numpy as np
from jax.sharding import Mesh
from safetensors import SafetensorError

from grpo_jax.errors import require
from grpo_jax.models.decoder import Decoder, cast
from grpo_jax.models.lora import LoraConfig, Trainable, merge
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.weights import load_decoder, round_unbiased, save_adapters, save_decoder
from grpo_jax.runtime.sharding import make_mesh, weight_name, weight_shardings
from grpo_jax.runtime.storage import holds_files, in_bucket, whole_folder
from grpo_jax.training.checkpoints import TrainingProgress
from grpo_jax.training.starting import float32_weights

ExportType = Literal["float32", "bfloat16"]


def host_mesh() -> Mesh:
    return make_mesh(jax.devices("cpu")[:1])


def host_copy(weights: Trainable) -> Trainable:
    shardings = weight_shardings(weights, host_mesh())
    return jax.tree.map(lambda weight, sharding: jax.device_put(np.array(weight), sharding), weights, shardings)


def export_weights(
    load: Callable[[], Trainable],
    progress: TrainingProgress,
    source: ModelFiles,
    out: Path,
    *,
    lora: LoraConfig,
    scored_as: str,
    dtype: ExportType | None,
    adapter: bool,
) -> None:
    """Writes a trained model or its adapter to `out`. `load` gives the master weights on `host_mesh`, to be used up."""
    require(dtype in (None, *get_args(ExportType)), f"dtype must be float32 or bfloat16, not {dtype!r}.")
    require(not in_bucket(out), "An export is written to a disk. Choose a folder on this machine.")
    require(not out.exists() or (out.is_dir() and not holds_files(out)), f"{out} is not empty. Choose another folder.")
    require(lora.rank or not adapter, "The model was trained in full, so it has no adapter.")
    # A bfloat16 run samples and scores its rounded weights. Adapters were never rounded into their base.
    written = dtype or ("float32" if lora.rank else scored_as)
    weights = float32_weights(load(), progress, source) if written == "float32" else load()
    with whole_folder(out, SafetensorError) as out:
        if adapter and not isinstance(weights, Decoder):
            save_adapters(cast(weights, written), source, out)
            return
        whole = (
            weights if isinstance(weights, Decoder) else merge(weights, load_decoder(source, host_mesh(), "float32"))
        )
        if written == "bfloat16" and progress.offset_seed is None and (lora.rank or scored_as == "float32"):
            whole = jax.tree.map_with_path(lambda path, one: round_unbiased(np.asarray(one), weight_name(path)), whole)
        save_decoder(cast(whole, written), source, out)
