"""A model's files, from a folder or the Hugging Face hub. Weights are fetched only when they are asked for."""

import hashlib
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from jax.numpy import bfloat16
from safetensors import SafetensorError, safe_open

from grpo_jax.errors import InputError, require
from grpo_jax.models import peft
from grpo_jax.models.architecture import Architecture, parse_architecture
from grpo_jax.runtime.storage import fingerprint

MODEL_FILES = ("config.json", "generation_config.json")
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
DESCRIPTION_FILES = (*MODEL_FILES, *TOKENIZER_FILES)
SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"


class ModelSource:
    """A whole model, or a PEFT adapter, which stands for its base with the adapter merged in."""

    def __init__(self, path: str | Path, adapted_by: tuple[str, ...] = ()) -> None:
        self.path, self._adapted_by = str(path), adapted_by

    @cached_property
    def base(self) -> "ModelSource | None":
        """That of an adapter."""
        if (self._own_folder / "config.json").is_file() or not (self._own_folder / peft.CONFIG_FILE).is_file():
            return None
        name = peft.base_model(_read_json(self._own_folder / peft.CONFIG_FILE), self.path)
        require(name not in (self.path, *self._adapted_by), f"The adapter {self.path} is named as its own base.")
        base = ModelSource(name, (*self._adapted_by, self.path))
        try:
            _ = base.folder
        except InputError as error:
            raise InputError(f"{self.path} is an adapter, whose base is needed too. {error}") from None
        return base

    @cached_property
    def folder(self) -> Path:
        """Holds the config."""
        folder = self.base.folder if self.base else self._own_folder
        require(
            (folder / "config.json").is_file(),
            f"{self.path} has no config.json. Name a model or a PEFT adapter in safetensors: for a GGUF file, "
            "the model that it was made from.",
        )
        return folder

    @cached_property
    def tokenizer_folder(self) -> Path:
        """An adapter may have been trained with another chat template than its base's."""
        if self.base is None:
            return self.folder
        return self._own_folder if holds_tokenizer(self._own_folder) else self.base.tokenizer_folder

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read_json(self.folder / "config.json")

    @cached_property
    def architecture(self) -> Architecture:
        return parse_architecture(self.config)

    @cached_property
    def stop_ids(self) -> tuple[int, ...]:
        """All that is taken from generation_config.json: its top-k or repetition penalty must not shape rollouts."""
        generation = self.folder / "generation_config.json"
        configs = (_read_json(generation) if generation.is_file() else {}, self.config)
        stops: Any = next((config["eos_token_id"] for config in configs if config.get("eos_token_id") is not None), [])
        return tuple(stops) if isinstance(stops, list) else (stops,)

    @cached_property
    def weight_files(self) -> list[Path]:
        if self.base:
            return self.base.weight_files
        folder = self._fetch(["model*.safetensors", INDEX_FILE])
        names = [SINGLE_FILE]
        if not (folder / SINGLE_FILE).is_file() and (folder / INDEX_FILE).is_file():
            names = sorted(set(_read_json(folder / INDEX_FILE)["weight_map"].values()))
        for name in names:
            require(
                (folder / name).is_file(),
                f"{self.path} has no {name}. Download the rest, or convert it to safetensors.",
            )
        return [folder / name for name in names]

    @cached_property
    def adapter_files(self) -> list[tuple[Path, dict[str, Any]]]:
        """Each with its config."""
        if self.base is None:
            return []
        file = self._fetch([peft.WEIGHTS_FILE]) / peft.WEIGHTS_FILE
        require(file.is_file(), f"{self.path} has no {peft.WEIGHTS_FILE}. Save the adapter as safetensors.")
        return [*self.base.adapter_files, (file, _read_json(self._own_folder / peft.CONFIG_FILE))]

    @property
    def stored_type(self) -> str | None:
        """As the config has it."""
        return self.config.get("dtype") or self.config.get("torch_dtype")

    @cached_property
    def finer_than_bfloat16(self) -> bool:
        """Whether rounding would change a weight. A light fine-tune moves most of them by less than that rounding."""

        def is_finer(path: Path) -> bool:
            with suppress(SafetensorError), safe_open(path, framework="numpy") as file:  # Loading names the damage.
                wider = [name for name in file.offset_keys() if file.get_slice(name).get_dtype() in ("F32", "F16")]
                tensors = (file.get_tensor(name) for name in wider if name.endswith(".weight"))
                return any((tensor.astype(bfloat16).astype(tensor.dtype) != tensor).any() for tensor in tensors)
            return False

        return self.base is not None or any(map(is_finer, self.weight_files))

    @cached_property
    def fingerprint(self) -> str:
        """Of the contents, so a folder may move but may not change."""
        digests = []
        for path in (*self.weight_files, *(file for file, _ in self.adapter_files)):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        scales = [[config.get("lora_alpha"), bool(config.get("use_rslora"))] for _, config in self.adapter_files]
        return fingerprint([*digests, *scales])

    @property
    def lasting_path(self) -> str:
        """One that holds from any directory."""
        local = Path(self.path).expanduser()
        return str(local.resolve()) if local.is_dir() else self.path

    @cached_property
    def _own_folder(self) -> Path:
        return self._fetch([*DESCRIPTION_FILES, peft.CONFIG_FILE])

    def _fetch(self, patterns: list[str]) -> Path:
        local = Path(self.path).expanduser()
        if local.is_dir():
            return local
        require(not local.exists() and not self.path.startswith(("/", ".", "~")), f"Model {self.path} is not a folder.")
        try:
            return Path(huggingface_hub.snapshot_download(self.path, allow_patterns=patterns))
        except Exception as error:  # The client's errors for a refusal, no network and a bad name share no base class.
            reason = next(filter(None, str(error).splitlines()), type(error).__name__)
            raise InputError(
                f"Model {self.path} is not a folder, and the hub did not serve it ({reason}). "
                "Check the name and the network; for a gated model, run `hf auth login`."
            ) from error


def holds_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json", "tokenizer.model"))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
