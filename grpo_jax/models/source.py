"""A model's files, from a folder or the Hugging Face hub. Weights are fetched only when they are asked for."""

import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.models import hub, peft, tensors
from grpo_jax.models.architecture import Architecture, parse_architecture
from grpo_jax.models.families import MULTIMODAL, text_config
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


class ModelFiles:
    """A whole model, or a PEFT adapter, which stands for its base with the adapter merged in.

    `pinned` gives hub ids the revisions to read them at. Any other is read as the hub has it now. `longest` is the
    most tokens in a sequence of the run, so that the sampler and the trainer agree on a RoPE that depends on it.
    `rounding` is how weights are brought to bfloat16: "unbiased", or "nearest" in a run that began so.
    """

    def __init__(
        self,
        path: str | Path,
        pinned: Mapping[str, str] | None = None,
        adapted_by: tuple[str, ...] = (),
        *,
        longest: int = 0,
        rounding: str = "unbiased",
    ) -> None:
        self._longest, self.rounding = longest, rounding
        self.path, self._pinned, self._adapted_by = str(path), dict(pinned or {}), adapted_by
        self._first_stamps: list[tuple[int, int]] | None = None

    @cached_property
    def base(self) -> "ModelFiles | None":
        """An adapter's base model, or None. Some trainers put the base's config.json beside an adapter too."""
        own = self._own_folder
        if not (own / peft.CONFIG_FILE).is_file():
            return None
        if (own / "config.json").is_file() and any(file.is_file() for file in self._own_weights):
            return None
        config = _read_json(own / peft.CONFIG_FILE)
        name = peft.base_model(config, self.path)
        require(name not in (self.path, *self._adapted_by), f"The adapter {self.path} is named as its own base.")
        named = {name: config["revision"]} if config.get("revision") else {}
        base = ModelFiles(name, named | self._pinned, (*self._adapted_by, self.path))
        try:
            _ = base.folder
        except InputError as error:
            raise InputError(f"{self.path} is an adapter, whose base is needed too. {error}") from None
        return base

    @cached_property
    def folder(self) -> Path:
        """The folder that holds config.json."""
        folder = self.base.folder if self.base else self._own_folder
        require(
            not any(folder.glob("model_world_size_*.pt")) and not any(folder.glob("actor/model_world_size_*.pt")),
            f"{self.path} holds verl's FSDP shards. Merge them first: python -m verl.model_merger merge --backend fsdp "
            "--local_dir ACTOR_FOLDER --target_dir NEW_FOLDER.",
        )
        require(
            (folder / "config.json").is_file(),
            f"{self.path} has no config.json. Name a model or a PEFT adapter in safetensors: for a GGUF file, "
            "the model that it was made from.",
        )
        return folder

    @cached_property
    def tokenizer_folder(self) -> Path:
        """The folder that holds the tokenizer. An adapter may have another chat template than its base's."""
        if self.base is None:
            return self.folder
        return self._own_folder if holds_tokenizer(self._own_folder) else self.base.tokenizer_folder

    @cached_property
    def config(self) -> dict[str, Any]:
        """The language model's config.json."""
        return text_config(_read_json(self.folder / "config.json"))

    @cached_property
    def is_multimodal(self) -> bool:
        return _read_json(self.folder / "config.json").get("model_type") in MULTIMODAL

    @cached_property
    def architecture(self) -> Architecture:
        """The architecture that the config describes, which is known before any weights are fetched."""
        architecture = parse_architecture(self.config).for_length(self._longest)
        if self.config.get("quantization_config"):  # Merging an adapter often leaves one behind on plain weights.
            tensors.require_unquantised(self._tensor_types(), self.path)
        return architecture

    @cached_property
    def context(self) -> int:
        """The most tokens in a sequence. It is known also of a model that cannot be run here."""
        try:
            return self.architecture.context
        except InputError:
            return (self.config.get("text_config") or self.config).get("max_position_embeddings", sys.maxsize)

    @cached_property
    def weights_architecture(self) -> Architecture:
        """The architecture of the weights. As in transformers, a head of their own overrides a config's tie."""
        if not self.architecture.tied_head:
            return self.architecture
        with tensors.open_tensors(self.weight_files) as stored:
            return replace(self.architecture, tied_head=not tensors.has_own_head(stored))

    @cached_property
    def stop_ids(self) -> tuple[int, ...]:
        """The EOS ids. Nothing else of generation_config.json is read: its top-k must not shape rollouts."""
        generation = self.folder / "generation_config.json"
        configs = (_read_json(generation) if generation.is_file() else {}, self.config)
        stops: Any = next((config["eos_token_id"] for config in configs if config.get("eos_token_id") is not None), [])
        return tuple(stops) if isinstance(stops, list) else (stops,)

    @cached_property
    def weight_files(self) -> list[Path]:
        if self.base:
            return self.base.weight_files
        for file in self._own_weights:
            require(file.is_file(), f"{self.path} has no {file.name}. Download the rest, or convert it to safetensors.")
        return self._own_weights

    @cached_property
    def adapter_files(self) -> list[tuple[Path, dict[str, Any]]]:
        """The weight file and config of each adapter over the base model."""
        if self.base is None:
            return []
        file = self._own_folder / peft.WEIGHTS_FILE
        if not file.is_file():
            self._fetch([peft.WEIGHTS_FILE], self.revision, bar=True)
        require(file.is_file(), f"{self.path} has no {peft.WEIGHTS_FILE}. Save the adapter as safetensors.")
        return [*self.base.adapter_files, (file, _read_json(self._own_folder / peft.CONFIG_FILE))]

    @property
    def stored_type(self) -> str | None:
        """The weights' dtype, as the config states it."""
        return self.config.get("dtype") or self.config.get("torch_dtype")

    @cached_property
    def finer_than_bfloat16(self) -> bool:
        """Whether rounding would change a weight. A light fine-tune moves most of them by less than that rounding."""
        if self.base:
            return True
        with tensors.open_tensors(self.weight_files) as stored:
            return tensors.any_finer_than_bfloat16(stored)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights' contents, so a folder may move but may not change."""
        self.require_unchanged()
        return self._hash_weights()

    def require_unchanged(self) -> None:
        """Raises if the weights have changed since the first call. They are read again for each arm and export."""
        stamps = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self._all_weight_files)]
        if self._first_stamps not in (None, stamps):
            require(
                "fingerprint" in vars(self) and self._hash_weights() == self.fingerprint,
                f"The weights of {self.path} have changed since they were first read.",
            )
        self._first_stamps = stamps

    @property
    def lasting_path(self) -> str:
        """The hub id or absolute path, which is valid from any directory."""
        local = hub.local_folder(self.path)
        return str(local.resolve()) if local else self.path

    @property
    def revision(self) -> str | None:
        """The commit that all of a hub model's files are read from."""
        return None if hub.local_folder(self.path) else self._own_folder.name

    @property
    def revisions(self) -> dict[str, str]:
        """The hub revisions to pin to get this model again."""
        return (self.base.revisions if self.base else {}) | ({self.path: self.revision} if self.revision else {})

    @cached_property
    def _own_folder(self) -> Path:
        return self._fetch([*DESCRIPTION_FILES, peft.CONFIG_FILE], self._pinned.get(self.path))

    @cached_property
    def _own_weights(self) -> list[Path]:
        if not all(file.is_file() for file in _weight_paths(self._own_folder)):
            self._fetch(["model*.safetensors", INDEX_FILE], self.revision, bar=True)
        return _weight_paths(self._own_folder)

    @property
    def _all_weight_files(self) -> list[Path]:
        return [*self.weight_files, *(file for file, _ in self.adapter_files)]

    def _hash_weights(self) -> str:
        digests = []
        for path in self._all_weight_files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        scales = [[config.get("lora_alpha"), bool(config.get("use_rslora"))] for _, config in self.adapter_files]
        return fingerprint([*digests, *scales])

    def _tensor_types(self) -> dict[str, str]:
        if self.base:
            return self.base._tensor_types()
        if self.revision and (types := hub.tensor_types(self.path, self.revision)):
            return types
        with tensors.open_tensors(self.weight_files) as stored:
            return tensors.types_of(stored)

    def _fetch(self, patterns: Sequence[str], revision: str | None, *, bar: bool = False) -> Path:
        return hub.fetch(self.path, patterns, kind="Model", revision=revision, bar=bar)


def holds_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json", "tokenizer.model"))


def _weight_paths(folder: Path) -> list[Path]:
    if (folder / SINGLE_FILE).is_file() or not (folder / INDEX_FILE).is_file():
        return [folder / SINGLE_FILE]
    return [folder / name for name in sorted(set(_read_json(folder / INDEX_FILE)["weight_map"].values()))]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
