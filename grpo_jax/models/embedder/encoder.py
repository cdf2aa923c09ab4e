"""Embeds texts as unit vectors with a sentence-transformers MPNet model, without torch."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError, safe_open

from grpo_jax.errors import InputError, require
from grpo_jax.models import hub
from grpo_jax.models.embedder import DEFAULT_MODEL
from grpo_jax.models.embedder.mpnet import PAD_ID, MPNet

# One compiled shape for each length, and all hold about the same number of tokens.
LENGTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512)
BATCH_TOKENS = 768

_encode = jax.jit(MPNet.__call__)
_DESCRIPTION_FILES = ["*config.json", "modules.json", "tokenizer.json", "special_tokens_map.json", "vocab.txt"]
_WEIGHTS = "model.safetensors"
_KIND = "The embedding model"
_ADVICE = f"Use {DEFAULT_MODEL}, or embed the problems yourself and give a .npy file."


class EncoderSource:
    """An embedding model's files, from a folder or the hub. An unsupported one is refused before its weights load."""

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
        """Tokenises, truncating where sentence-transformers does and not at tokenizer.json's shorter limit."""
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


def embed(
    texts: Sequence[str], model: str = DEFAULT_MODEL, on_progress: Callable[[int], None] = lambda count: None
) -> Float[np.ndarray, "texts width"]:
    """Embeds texts with `model`, a hub id or a folder. `on_progress` gets the size of each finished batch."""
    require(not isinstance(texts, str) and len(texts), "embed takes a list of one or more texts.")
    source = EncoderSource(model)
    tokens = source.tokenize(list(texts))
    network = source.load()
    vectors = np.empty((len(texts), network.words[...].shape[1]), np.float32)
    for shape, members in _batches([len(text) for text in tokens]):
        ids = np.full(shape, PAD_ID, np.int32)
        lengths = np.ones(len(ids), np.int32)  # A spare row needs one token to attend to.
        for row, index in enumerate(members):
            lengths[row] = len(tokens[index])
            ids[row, : lengths[row]] = tokens[index]
        vectors[members] = np.asarray(_encode(network, ids, lengths))[: len(members)]
        on_progress(len(members))
    return vectors


def _batches(lengths: list[int]) -> Iterator[tuple[tuple[int, int], list[int]]]:
    """Groups texts by padded length, and yields each batch's shape and the indices of its texts."""
    by_rung = defaultdict(list)
    for index, length in enumerate(lengths):
        by_rung[next((rung for rung in LENGTHS if rung >= length), length)].append(index)
    for rung, members in sorted(by_rung.items()):
        rows = max(BATCH_TOKENS // rung, 1)
        for start in range(0, len(members), rows):
            yield (rows, rung), members[start : start + rows]
