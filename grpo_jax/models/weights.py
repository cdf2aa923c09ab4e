"""Hugging Face safetensors in and out."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.tree_util import KeyPath
from jax.typing import DTypeLike
from safetensors.numpy import save_file
from scipy.linalg import block_diag

from grpo_jax.errors import require
from grpo_jax.models import peft
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.families import family_of
from grpo_jax.models.lora import PROJECTIONS, Adapters
from grpo_jax.models.rope_scaling import in_both_spellings
from grpo_jax.models.source import MODEL_FILES, SINGLE_FILE, TOKENIZER_FILES, ModelFiles
from grpo_jax.models.tensors import EMBEDDING, HEAD, Tensors, open_tensors, require_unquantised, types_of
from grpo_jax.models.tokenizer import Tokenizer, has_tokenizer
from grpo_jax.runtime.sharding import weight_name, weight_shardings

STACKED = "model.layers."


class _Place(NamedTuple):
    """Where a checkpoint holds a weight: in the tensor `name` of this shape, from `first_row` on."""

    name: str
    shape: tuple[int, ...]
    first_row: int


def load_decoder(source: ModelFiles, mesh: Mesh, dtype: DTypeLike) -> Decoder:
    """Loads a model's weights onto the devices. The host reads one device's shard of one weight at a time."""
    source.require_unchanged()
    abstract = Decoder(source.weights_architecture)
    rounds = np.dtype(dtype).name == "bfloat16" and source.rounding == "unbiased"
    with open_tensors(source.weight_files) as stored:
        if abstract.architecture.tied_head and HEAD in stored:
            stored.setdefault(EMBEDDING, stored.pop(HEAD))  # Either of the two may be the one that was saved.
        places = _places(abstract, source)
        _check_tensors(source, {place.name: place.shape for place in places.values()}, stored)
        adapters = _adapter_changes(source, stored)

        def load(path: KeyPath, leaf: jax.ShapeDtypeStruct, sharding: NamedSharding) -> jax.Array:
            shards = []
            for device, index in sharding.addressable_devices_indices_map(leaf.shape).items():
                shard = np.empty(sharding.shard_shape(leaf.shape), dtype)
                for weight, part in _tensors(path, shard):
                    (name, _, first_row), (rows, *columns) = places[weight], tuple(index or ())[-part.ndim :]
                    first_row += rows.start or 0
                    within = (slice(first_row, first_row + len(part)), *columns)
                    value = stored[name][within]
                    value = sum((changes[name].part(*within) for changes in adapters if name in changes), value)
                    part[...] = round_unbiased(value, name, within) if rounds else value
                shards.append(jax.device_put(shard, device).block_until_ready())
            return jax.make_array_from_single_device_arrays(leaf.shape, sharding, shards)

        return jax.tree.map_with_path(load, abstract, weight_shardings(abstract, mesh))


def round_unbiased(values: np.ndarray, name: str, within: Sequence[slice] = ()) -> np.ndarray:
    """Rounds to bfloat16's grid, up or down with the chances that keep each value's mean. Values on the grid stay.

    Rounding to the nearest would undo a light fine-tune, which moves most weights by less than half a grid step. The
    choice goes by the tensor's name and the value's place in it, so it is the same for any part `within` that is read.
    """
    if values.dtype.name == "bfloat16":
        return values
    bits = np.array(values, np.float32).view(np.uint32)
    dither = np.zeros((), np.uint16)
    for axis, size in enumerate(bits.shape):
        first = (within[axis].start or 0) if within else 0
        draws = np.frombuffer(hashlib.shake_128(f"{name} {axis}".encode()).digest(2 * (first + size)), "<u2")
        dither = dither[..., None] + draws[first:]
    bits += dither
    bits &= np.uint32(0xFFFF0000)
    return bits.view(np.float32)


def save_decoder(decoder: Decoder, source: ModelFiles, folder: Path) -> None:
    """Writes a folder that transformers loads, with the config and tokenizer of the model that it was trained from."""
    folder.mkdir(parents=True, exist_ok=True)
    parts = dict(
        named for path, leaf in jax.tree.leaves_with_path(decoder) for named in _tensors(path, np.asarray(leaf))
    )
    tensors = {
        # safetensors writes a strided view's buffer as it lies, which gives wrong values and no error.
        name: np.ascontiguousarray(parts[name] if name in parts else np.concatenate([parts[one] for one in weights]))
        for name, weights in _by_tensor(parts, source).items()
    }
    save_file(tensors, folder / SINGLE_FILE, metadata={"format": "pt"})
    _copy(MODEL_FILES, source.folder, folder)
    _copy(TOKENIZER_FILES, source.tokenizer_folder, folder)
    # transformers loads weights in the config's type, and the base model's bfloat16 would round the training away.
    dtype = decoder.head.dtype.name
    config = source.config | in_both_spellings(source.config) | {"dtype": dtype, "torch_dtype": dtype}
    config["tie_word_embeddings"] = decoder.architecture.tied_head
    for key in ("quantization_config", "auto_map"):  # The second names code that is not copied.
        config.pop(key, None)
    _write_json(folder / "config.json", config)
    _write_stop_ids(source, folder / "generation_config.json")


def save_adapters(adapters: Adapters, base: ModelFiles, folder: Path) -> None:
    """Writes a folder that PEFT loads. The adapters of a fused matrix become one, of the sum of their ranks."""
    folder.mkdir(parents=True, exist_ok=True)
    rank, scale = adapters["q_proj"].up.shape[-1], adapters["q_proj"].scale
    layers = peft.PREFIX + ("model.language_model.layers" if base.is_multimodal else "model.layers")
    tensors, ranks = {}, {}
    for block, projections in PROJECTIONS.items():
        for name, parts in _by_tensor(projections, base).items():
            ranks[name] = rank * len(parts)
            ups, downs = ([np.asarray(getattr(adapters[one], half)[...]) for one in parts] for half in ("up", "down"))
            for index in range(len(ups[0])):
                # PEFT divides lora_alpha by each module's own rank.
                up = len(parts) * block_diag(*(one[index].astype(np.float32) for one in ups))
                module = f"{layers}.{index}.{block}.{name}"
                tensors[f"{module}.lora_A.weight"] = np.concatenate([one[index] for one in downs])
                tensors[f"{module}.lora_B.weight"] = up.astype(ups[0].dtype, order="C")
    save_file(tensors, folder / peft.WEIGHTS_FILE, metadata={"format": "pt"})
    targets = sorted(ranks)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.lasting_path,
        "revision": base.revision,
        "r": rank,
        "lora_alpha": scale * rank,
        "rank_pattern": {name: own for name, own in ranks.items() if own != rank},
        "target_modules": rf".*language_model.*\.({'|'.join(targets)})" if base.is_multimodal else targets,
    }
    _write_json(folder / peft.CONFIG_FILE, config)


def _write_stop_ids(source: ModelFiles, path: Path) -> None:
    """Writes the EOS ids, so that the exported model stops at every token that it stopped at in training."""
    stop_ids = Tokenizer(source).stop_ids if has_tokenizer(source) else ()
    if not set(stop_ids) <= set(source.stop_ids):
        generation = json.loads(path.read_bytes()) if path.is_file() else {}
        generation.pop("_from_model_config", None)  # With it, transformers may prefer what config.json says.
        _write_json(path, generation | {"eos_token_id": list(stop_ids)})


def _write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def _copy(names: tuple[str, ...], source: Path, destination: Path) -> None:
    for name in names:
        if (source / name).is_file():
            shutil.copyfile(source / name, destination / name)


def _adapter_changes(source: ModelFiles, stored: Tensors) -> list[dict[str, peft.LoraDelta]]:
    adapters = [peft.read_changes(file, config) for file, config in source.adapter_files]
    for changes in adapters:
        for name, change in changes.items():
            fits = name in stored and stored[name].get_shape() == [len(change.up), change.down.shape[1]]
            require(fits, f"The adapter {source.path} does not fit its base at {name}. Check which base it names.")
    return adapters


def _tensors(path: KeyPath, value: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Splits a Decoder's leaf by layer, and yields the parts under their Hugging Face names."""
    name = weight_name(path)
    name = name if name.startswith("lm_head") else f"model.{name}"
    if name.startswith(STACKED):
        yield from ((name.replace(STACKED, f"{STACKED}{index}."), layer) for index, layer in enumerate(value))
    else:
        yield name, value


def _by_tensor(weights: Iterable[str], source: ModelFiles) -> dict[str, list[str]]:
    """Maps each checkpoint tensor's name to those of the weights that it holds, in the order of its rows."""
    fused = family_of(source.config).fused
    holder = {part: whole for whole, parts in fused.items() for part in parts}
    tensors = {}
    for weight in weights:
        part = next((word for word in weight.split(".") if word in holder), "")
        if part:
            tensors[weight.replace(part, holder[part])] = [weight.replace(part, one) for one in fused[holder[part]]]
        else:
            tensors[weight] = [weight]
    return tensors


def _places(abstract: Decoder, source: ModelFiles) -> dict[str, _Place]:
    shapes = {
        name: part.shape
        for path, leaf in jax.tree.leaves_with_path(abstract)
        for name, part in _tensors(path, np.broadcast_to(0, leaf.shape))
    }
    places = {}
    for name, weights in _by_tensor(shapes, source).items():
        *first_rows, rows = accumulate((shapes[weight][0] for weight in weights), initial=0)
        for weight, first_row in zip(weights, first_rows, strict=True):
            places[weight] = _Place(name, (rows, *shapes[weight][1:]), first_row)
    return places


def _check_tensors(source: ModelFiles, shapes: dict[str, tuple[int, ...]], stored: Tensors) -> None:
    require_unquantised(types_of(stored), source.path)
    for name, shape in shapes.items():
        require(name in stored, f"{source.path} lacks the tensor {name}, which its config.json calls for.")
        found = tuple(stored[name].get_shape())
        require(found == shape, f"{source.path}: {name} has shape {found}, but config.json calls for {shape}.")
    for name in sorted(stored.keys() - shapes.keys()):
        require(
            name.endswith("rotary_emb.inv_freq"),
            f"{source.path} holds the tensor {name}, which its config.json does not explain.",
        )
