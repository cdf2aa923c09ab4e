"""A model's files, from a folder or the Hugging Face hub. Weights are fetched only when they are asked for."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub

from grpo_jax.errors import InputError, require
from grpo_jax.models.architecture import Architecture, parse_architecture
from grpo_jax.runtime.storage import fingerprint

DESCRIPTION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"


class ModelSource:
    def __init__(self, path: str | Path) -> None:
        self.path = str(path)

    @cached_property
    def folder(self) -> Path:
        """Holds the config and the tokenizer."""
        folder = self._fetch(list(DESCRIPTION_FILES))
        require(
            (folder / "config.json").is_file(),
            f"{self.path} has no config.json. Name a whole model in safetensors: merge a PEFT adapter into its base "
            "first, and for a GGUF file use the model that it was made from.",
        )
        return folder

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
    def fingerprint(self) -> str:
        """Of the contents, so a folder may move but may not change."""
        digests = []
        for path in self.weight_files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return fingerprint(digests)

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


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
