"""Hugging Face safetensors in and out."""

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.tree_util import KeyPath
from jax.typing import DTypeLike
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from grpo_jax.errors import InputError, require
from grpo_jax.models import peft
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import PROJECTIONS, Adapters
from grpo_jax.models.source import MODEL_FILES, SINGLE_FILE, TOKENIZER_FILES, ModelSource
from grpo_jax.runtime.sharding import weight_name, weight_shardings

STACKED = "model.layers."


def load_decoder(source: ModelSource, mesh: Mesh, dtype: DTypeLike) -> Decoder:
    """The host reads one device's shard of one weight at a time."""
    abstract = Decoder(source.architecture)
    warn_of_rounding(source, dtype)
    with ExitStack() as stack:
        files: dict[str, Any] = {}
        for path in source.weight_files:
            try:
                file = stack.enter_context(safe_open(path, framework="numpy"))
            except SafetensorError as error:
                raise InputError(f"{path} is damaged or incomplete ({error}). Download it again.") from None
            files |= dict.fromkeys(file.keys(), file)
        _check_tensors(source, abstract, files)
        adapters = _adapter_changes(source, files)

        def load(path: KeyPath, leaf: jax.ShapeDtypeStruct, sharding: NamedSharding) -> jax.Array:
            shards = []
            for device, index in sharding.addressable_devices_indices_map(leaf.shape).items():
                shard = np.empty(sharding.shard_shape(leaf.shape), dtype)
                for name, part in _tensors(path, shard):
                    within = tuple(index or ())[-part.ndim :]
                    value = files[name].get_slice(name)[within]
                    part[...] = sum((changes[name].part(*within) for changes in adapters if name in changes), value)
                shards.append(jax.device_put(shard, device).block_until_ready())
            return jax.make_array_from_single_device_arrays(leaf.shape, sharding, shards)

        return jax.tree.map_with_path(load, abstract, weight_shardings(abstract, mesh))


def warn_of_rounding(source: ModelSource, dtype: DTypeLike) -> None:
    if np.dtype(dtype).name == "bfloat16" and source.finer_than_bfloat16:
        warnings.warn(
            f"bfloat16 rounds the weights of {source.path}, which can undo a light fine-tune or a merged adapter. "
            "float32 keeps them as they are: set hardware.dtype=float32.",
            stacklevel=1,
        )


def save_decoder(decoder: Decoder, source: ModelSource, folder: Path) -> None:
    """Write a folder that transformers loads, with the config and tokenizer of the model that it was trained from."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        # safetensors writes a strided view's buffer as it lies, which gives wrong values and no error.
        name: np.ascontiguousarray(part)
        for path, leaf in jax.tree.leaves_with_path(decoder)
        for name, part in _tensors(path, np.asarray(leaf))
    }
    save_file(tensors, folder / SINGLE_FILE, metadata={"format": "pt"})
    _copy(MODEL_FILES, source.folder, folder)
    _copy(TOKENIZER_FILES, source.tokenizer_folder, folder)
    # transformers loads weights in the config's type, and the base model's bfloat16 would round the training away.
    dtype = decoder.head.dtype.name
    config = source.config | {"dtype": dtype, "torch_dtype": dtype}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def save_adapters(adapters: Adapters, base_model: str, folder: Path) -> None:
    """Write a folder that PEFT loads."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        f"base_model.model.{STACKED}{index}.{block}.{name}.{half}.weight": np.ascontiguousarray(layer)
        for block, names in PROJECTIONS.items()
        for name in names
        for half, stacked in (("lora_A", adapters[name].down), ("lora_B", adapters[name].up))
        for index, layer in enumerate(np.asarray(stacked[...]))
    }
    save_file(tensors, folder / peft.WEIGHTS_FILE, metadata={"format": "pt"})
    rank, scale = adapters["q_proj"].up.shape[-1], adapters["q_proj"].scale
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": rank,
        "lora_alpha": scale * rank,
        "target_modules": sorted(adapters),
    }
    (folder / peft.CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def _copy(names: tuple[str, ...], source: Path, destination: Path) -> None:
    for name in names:
        if (source / name).is_file():
            shutil.copyfile(source / name, destination / name)


def _adapter_changes(source: ModelSource, files: dict[str, Any]) -> list[dict[str, peft.LowRankChange]]:
    adapters = [peft.read_changes(file, config) for file, config in source.adapter_files]
    for changes in adapters:
        for name, change in changes.items():
            fits = name in files and files[name].get_slice(name).get_shape() == [len(change.up), change.down.shape[1]]
            require(fits, f"The adapter {source.path} does not fit its base at {name}. Check which base it names.")
    return adapters


def _tensors(path: KeyPath, value: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """A Decoder's leaf as Hugging Face names its parts."""
    name = weight_name(path)
    name = name if name.startswith("lm_head") else f"model.{name}"
    if name.startswith(STACKED):
        yield from ((name.replace(STACKED, f"{STACKED}{index}."), layer) for index, layer in enumerate(value))
    else:
        yield name, value


def _check_tensors(source: ModelSource, abstract: Decoder, files: dict[str, Any]) -> None:
    shapes = {
        name: part.shape
        for path, leaf in jax.tree.leaves_with_path(abstract)
        for name, part in _tensors(path, np.broadcast_to(0, leaf.shape))
    }
    for name, shape in shapes.items():
        require(name in files, f"{source.path} lacks the tensor {name}, which its config.json calls for.")
        found = tuple(files[name].get_slice(name).get_shape())
        require(found == shape, f"{source.path}: {name} has shape {found}, but config.json calls for {shape}.")
    for name in sorted(files.keys() - shapes.keys()):
        embedding = "model.embed_tokens.weight"
        copy_of_tied_head = name == "lm_head.weight" and np.array_equal(
            files[name].get_tensor(name), files[embedding].get_tensor(embedding)
        )
        require(
            copy_of_tied_head or name.endswith("rotary_emb.inv_freq"),
            f"{source.path} holds the tensor {name}, which its config.json does not explain.",
        )
