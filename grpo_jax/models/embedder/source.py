"""A sentence-transformers MPNet model, from a folder or the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from grpo_jax.errors import InputError, require
from grpo_jax.models import hub
from grpo_jax.models.embedder import DEFAULT_MODEL
from grpo_jax.models.embedder.mpnet import PAD_ID, MPNet

_DESCRIPTION_FILES = ["*config.json", "modules.json", "tokenizer.json", "special_tokens_map.json", "vocab.txt"]
_WEIGHTS = "model.safetensors"
_KIND = "The embedding model"
_ADVICE = f"Use {DEFAULT_MODEL}, or embed the problems yourself and give a .npy file."


class EncoderSource:
    """Refuses what the encoder does not implement before any weights are fetched."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._folder = hub.fetch(model, _DESCRIPTION_FILES, kind=_KIND)
        self._config = self._read("config.json")
        kind = self._config.get("model_type"), self._config.get("hidden_act")
        require(
            kind == ("mpnet", "gelu"),
            f"The embedding model {model} is {kind[0]} with {kind[1]}; only mpnet with gelu is built in. {_ADVICE}",
        )
        stages = [module["type"].rpartition(".")[2] for module in self._read("modules.json")]
        pooling = self._read("1_Pooling/config.json")
        modes = {name: value for name, value in pooling.items() if name.startswith("pooling_mode") and value}
        require(
            set(stages) <= {"Transformer", "Pooling", "Normalize"}
            and modes in ({"pooling_mode_mean_tokens": True}, {"pooling_mode": "mean"}),
            f"The embedding model {model} does not end in plain mean pooling, which is all that is built in. {_ADVICE}",
        )

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        """Cut where sentence-transformers cuts, and not at the shorter limit that tokenizer.json holds."""
        from transformers import AutoTokenizer

        self._require_file(self._folder, "tokenizer.json")
        try:
            tokenizer: Any = AutoTokenizer.from_pretrained(self._folder)
        except Exception as error:  # The tokenizers library reports a damaged file with a bare Exception.
            raise InputError(f"The tokenizer of {self._model} cannot be read ({error}). Download it again.") from error
        limit = self._read("sentence_bert_config.json").get("max_seq_length") or tokenizer.model_max_length
        positions = self._config["max_position_embeddings"] - PAD_ID - 1
        return tokenizer(texts, truncation=True, max_length=min(limit, positions))["input_ids"]

    def load(self) -> MPNet:
        if not (self._folder / _WEIGHTS).is_file():
            hub.fetch(self._model, [_WEIGHTS], kind=_KIND, revision=self._folder.name, bar=True)
        path = self._require_file(self._folder, _WEIGHTS)
        try:
            with safe_open(path, framework="numpy") as file:
                network = MPNet(lambda name: np.asarray(file.get_tensor(name), np.float32), self._config)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged or incomplete ({error}). Download it again.") from None
        return jax.device_put(network)

    def _read(self, name: str) -> Any:
        path = self._require_file(self._folder, name)
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON ({error}). Download it again.") from None

    def _require_file(self, folder: Path, name: str) -> Path:
        require((folder / name).is_file(), f"The embedding model {self._model} has no {name}. {_ADVICE}")
        return folder / name
