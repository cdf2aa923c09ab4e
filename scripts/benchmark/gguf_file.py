"""A Llama or Qwen2 folder as the file that llama.cpp reads. Prompts go to it as ids, so it need only decode."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  Lets safetensors read bfloat16.
import numpy as np
from safetensors.numpy import load_file

TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


def write_gguf(folder: Path, path: Path, dtype: str, stop_id: int) -> Path:
    config = json.loads((folder / "config.json").read_text())
    family, heads = config["model_type"], {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, family)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q"])
    writer.add_head_count_kv(heads["k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    _add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()), config["vocab_size"], stop_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    for file in sorted(folder.glob("*.safetensors")):
        for name, stored in load_file(file).items():
            tensor = stored.astype(np.float32)
            if family == "llama" and (part := next((key for key in heads if f".{key}_proj." in name), None)):
                # Its Llama rotates neighbouring pairs, and not halves.
                tensor = tensor.reshape(heads[part], 2, -1, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)
            kind = gguf.GGMLQuantizationType[TYPES[dtype] if tensor.ndim == 2 else "F32"]
            writer.add_tensor(names.get_name(name, (".weight", ".bias")), gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict, size: int, stop_id: int) -> None:
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    texts = {index: text for text, index in tokenizer["model"]["vocab"].items()} | added
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([texts.get(index, f"[{index}]") for index in range(size)])
    writer.add_token_types([gguf.TokenType["CONTROL" if index in added else "NORMAL"] for index in range(size)])
    writer.add_token_merges(merges or ["a b"])
    writer.add_eos_token_id(stop_id)
