"""Random Hugging Face checkpoints, written with neither torch nor the code under test."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SMALL = {
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-6,
    "eos_token_id": 258,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 512,
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
# Changes to a config, for which the golden values hold RoPE's frequencies and gain alone.
ROPES = {
    "yarn-of-qwen": {"rope_scaling": YARN | {"original_max_position_embeddings": 32768}, "head_dim": 32},
    "yarn-newer-spelling": {"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "rope_theta": 1e4}},
    "yarn-own-ramp": {"rope_scaling": YARN | {"beta_fast": 8, "beta_slow": 2, "truncate": False}, "head_dim": 16},
    "yarn-own-gain": {"rope_scaling": YARN | {"attention_factor": 0.9}},
    "yarn-of-deepseek": {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    "linear-newer-spelling": {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
}
CONFIGS = {
    "qwen2-tied": SMALL | {"model_type": "qwen2", "rope_theta": 1e6, "tie_word_embeddings": True},
    "qwen2-untied": SMALL
    | {
        "model_type": "qwen2",
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
        "tie_word_embeddings": False,
    },
    "qwen3": SMALL | {"model_type": "qwen3", "rope_theta": 1e6, "tie_word_embeddings": True, "head_dim": 16},
    "llama-biased": SMALL
    | {"model_type": "llama", "rope_theta": 1e5, "tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "llama3": SMALL
    | {
        "model_type": "llama",
        "rope_theta": 5e5,
        "rope_scaling": LLAMA3_ROPE,
        "tie_word_embeddings": False,
        "head_dim": 16,
    },
    "qwen2-yarn": SMALL | {"model_type": "qwen2", "rope_theta": 1e4, "rope_scaling": YARN, "tie_word_embeddings": True},
    "llama-linear": SMALL
    | {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 4.0}, "tie_word_embeddings": False},
}
WINDOW = 24
FOUR_LAYERS = SMALL | {"num_hidden_layers": 4, "pad_token_id": None, "bos_token_id": None, "tie_word_embeddings": False}
GEMMA = FOUR_LAYERS | {
    "model_type": "gemma3_text",
    "head_dim": 16,
    "query_pre_attn_scalar": 24,
    "sliding_window": WINDOW,
    "tie_word_embeddings": True,
}
# Each in a spelling that published checkpoints have.
FAMILIES = {
    "qwen2-sliding": FOUR_LAYERS
    | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 2},
    "mistral": FOUR_LAYERS | {"model_type": "mistral", "sliding_window": WINDOW, "rope_theta": 1e6, "head_dim": 16},
    "ministral": FOUR_LAYERS
    | {
        "model_type": "ministral",
        "sliding_window": WINDOW,
        "head_dim": 8,
        "layer_types": ["full_attention", "sliding_attention"] * 2,
    },
    "olmo2": FOUR_LAYERS | {"model_type": "olmo2", "rope_theta": 5e5},
    "olmo3": FOUR_LAYERS
    | {
        "model_type": "olmo3",
        "sliding_window": WINDOW,
        "rope_theta": 5e5,
        "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048},
    },
    "smollm3": FOUR_LAYERS
    | {
        "model_type": "smollm3",
        "no_rope_layers": [1, 0, 1, 0],
        "use_sliding_window": True,
        "sliding_window": WINDOW,
        "tie_word_embeddings": True,
    },
    "gemma3": GEMMA
    | {
        "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e5},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e3},
        },
    },
    "gemma3-multimodal": {
        "model_type": "gemma3",
        "eos_token_id": [258, 256],
        "mm_tokens_per_image": 4,
        "text_config": GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": {
            "model_type": "siglip_vision_model",
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "image_size": 28,
            "patch_size": 14,
        },
    },
    "phi3": FOUR_LAYERS | {"model_type": "phi3", "sliding_window": WINDOW},
    "phi4-mini": FOUR_LAYERS
    | {
        "model_type": "phi3",
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 128,
        "rope_scaling": {"type": "longrope", "short_factor": [1.0, 1.1, 1.5], "long_factor": [1.0, 3.0, 9.0]},
        "tie_word_embeddings": True,
    },
}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def random_tensors(config, seed=0):
    """Biases are not zero and norms not one, so that dropping either shows."""
    if "text_config" in config:
        text = {f"language_model.{name}": x for name, x in random_tensors(config["text_config"], seed).items()}
        return text | {"multi_modal_projector.mm_soft_emb_norm.weight": np.ones(8, np.float32)}
    random, family = np.random.RandomState(seed), config["model_type"]
    width, mlp, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    dim = config.get("head_dim", width // heads)
    queries, keys = heads * dim, config["num_key_value_heads"] * dim
    qkv_bias = config["model_type"] == "qwen2" or config.get("attention_bias")
    linears = {
        "self_attn.q_proj": (queries, width, qkv_bias),
        "self_attn.k_proj": (keys, width, qkv_bias),
        "self_attn.v_proj": (keys, width, qkv_bias),
        "self_attn.o_proj": (width, queries, config.get("attention_bias")),
        "mlp.gate_proj": (mlp, width, config.get("mlp_bias")),
        "mlp.up_proj": (mlp, width, config.get("mlp_bias")),
        "mlp.down_proj": (width, mlp, config.get("mlp_bias")),
    }
    if family == "phi3":
        linears = {name: shape for name, shape in linears.items() if name.endswith(("o_proj", "down_proj"))}
        linears |= {
            "self_attn.qkv_proj": (queries + 2 * keys, width, False),
            "mlp.gate_up_proj": (2 * mlp, width, False),
        }
    places = ["input", "post_attention"]
    qk_norms = {"q_norm": dim, "k_norm": dim} if family in ("qwen3", "gemma3_text") else {}
    if family == "gemma3_text":
        places += ["pre_feedforward", "post_feedforward"]
    if family.startswith("olmo"):
        places, qk_norms = ["post_attention", "post_feedforward"], {"q_norm": queries, "k_norm": keys}
    unit = 0 if family == "gemma3_text" else 1

    def matrix(outputs, inputs):
        return random.uniform(-1.7, 1.7, (outputs, inputs)).astype(np.float32) / np.float32(inputs**0.5)

    def vector(size, mean):
        return random.normal(mean, 0.2, size).astype(np.float32)

    tensors = {
        "model.embed_tokens.weight": matrix(config["vocab_size"], width),
        "model.norm.weight": vector(width, unit),
    }
    if not config["tie_word_embeddings"]:
        tensors["lm_head.weight"] = matrix(config["vocab_size"], width)
    for layer in range(config["num_hidden_layers"]):
        for place in places:
            tensors[f"model.layers.{layer}.{place}_layernorm.weight"] = vector(width, unit)
        for norm, size in qk_norms.items():
            tensors[f"model.layers.{layer}.self_attn.{norm}.weight"] = vector(size, unit)
        for name, (outputs, inputs, bias) in linears.items():
            tensors[f"model.layers.{layer}.{name}.weight"] = matrix(outputs, inputs)
            if bias:
                tensors[f"model.layers.{layer}.{name}.bias"] = vector(outputs, 0)
    return tensors


def write_checkpoint(folder, config=CONFIGS["qwen2-tied"], tensors=None, tokenizer=True):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors or random_tensors(config), folder / "model.safetensors", metadata={"format": "pt"})
    if tokenizer:
        write_byte_tokenizer(folder)
    return folder


def write_byte_tokenizer(folder):
    """256 bytes, then <|endoftext|> 256, <|im_start|> 257 and <|im_end|> 258: fewer ids than the model has rows."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def random_ids(count, seed=0, below=256):
    return np.random.RandomState(seed).randint(below, size=count).tolist()
