"""The model families, as rows of data. To add one whose layers the decoder can express, add a row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grpo_jax.errors import require

Config = Mapping[str, Any]


class NormPlacement(NamedTuple):
    """The names of a layer's norms in a checkpoint, by their place. None where the family has no norm."""

    before_attention: str | None = "input_layernorm"
    after_attention: str | None = None
    before_mlp: str | None = "post_attention_layernorm"
    after_mlp: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelFamily:
    """How a family's `config.json` and tensors are read.

    Attributes:
        defaults: What transformers assumes where the config leaves a key out.
        fixed: Keys that the family's model does not read, with the values that it behaves as if they had.
        architecture: Fields of `Architecture` that no key of the config sets.
        slides: Whether the layer of this index has a sliding window, where the config has no `layer_types`.
        rotates: Whether the layer of this index has RoPE.
        local_theta: Where sliding layers have a RoPE of their own, which is never scaled, the key of its base.
        rope_aliases: Older names of kinds of RoPE scaling.
        needs_bos: Whether the model is useless without its beginning token, so that even raw text gets it.
        fused: The projections that a checkpoint stores as one matrix, in the order of their rows.
    """

    title: str
    defaults: Config = field(default_factory=dict)
    fixed: Config = field(default_factory=dict)
    architecture: Config = field(default_factory=dict)
    slides: Callable[[int, Config], bool] = lambda layer, config: True
    rotates: Callable[[int, Config], bool] = lambda layer, config: True
    local_theta: str | None = None
    rope_aliases: Mapping[str, str] = field(default_factory=dict)
    needs_bos: bool = False
    fused: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def _qwen_slides(layer: int, config: Config) -> bool:
    return layer >= config["max_window_layers"]


def _smollm3_rotates(layer: int, config: Config) -> bool:
    listed = config.get("no_rope_layers")  # For all its name, it holds a 1 for each layer that has RoPE.
    return bool(listed[layer] if listed else (layer + 1) % config["no_rope_layer_interval"])


_QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
_OLMO = {
    "qk_norm": True,
    "qk_norm_per_head": False,
    "norms": NormPlacement(None, "post_attention_layernorm", None, "post_feedforward_layernorm"),
}
_MISTRAL = ModelFamily(title="Mistral", defaults={"sliding_window": 4096, "num_key_value_heads": 8})

FAMILIES = {
    "qwen2": ModelFamily(
        title="Qwen2.5",
        defaults=_QWEN,
        fixed={"attention_bias": False},
        architecture={"qkv_bias": True},
        slides=_qwen_slides,
    ),
    "qwen3": ModelFamily(
        title="Qwen3", defaults=_QWEN | {"head_dim": 128}, architecture={"qk_norm": True}, slides=_qwen_slides
    ),
    "llama": ModelFamily(title="Llama", fixed={"sliding_window": None}),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "olmo2": ModelFamily(title="OLMo 2", fixed={"sliding_window": None}, architecture=_OLMO),
    "olmo3": ModelFamily(
        title="OLMo 3",
        defaults={"sliding_window": 4096, "rope_theta": 500_000},
        architecture=_OLMO,
        slides=lambda layer, config: (layer + 1) % 4 > 0,
        local_theta="rope_theta",
    ),
    "smollm3": ModelFamily(
        title="SmolLM3",
        defaults={
            "use_sliding_window": False,
            "no_rope_layer_interval": 4,
            "num_key_value_heads": 4,
            "rope_theta": 2_000_000,
            "tie_word_embeddings": True,
        },
        slides=lambda layer, config: not _smollm3_rotates(layer, config),
        rotates=_smollm3_rotates,
    ),
    "gemma3_text": ModelFamily(
        title="Gemma 3",
        defaults={
            "vocab_size": 262_208,
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "query_pre_attn_scalar": 256,
            "hidden_activation": "gelu_pytorch_tanh",
            "max_position_embeddings": 131_072,
            "rms_norm_eps": 1e-6,
            "sliding_window": 4096,
            "sliding_window_pattern": 6,
            "rope_theta": 1_000_000,
            "rope_local_base_freq": 10_000,
            "tie_word_embeddings": True,
        },
        architecture={
            "qk_norm": True,
            "norm_offset": 1.0,
            "scaled_embedding": True,
            "norms": NormPlacement(
                "input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"
            ),
        },
        slides=lambda layer, config: (layer + 1) % config["sliding_window_pattern"] > 0,
        local_theta="rope_local_base_freq",
        needs_bos=True,
    ),
    "phi3": ModelFamily(
        title="Phi-3 (with Phi-4)",
        defaults={"original_max_position_embeddings": 4096},
        fixed={"attention_bias": False},
        rope_aliases={"su": "longrope", "yarn": "longrope"},
        fused={"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")},
    ),
}
# Multimodal models whose language model runs on text as it would alone, with that model's type and class.
MULTIMODAL = {"gemma3": {"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}}
_OF_THE_WHOLE_MODEL = ("dtype", "torch_dtype", "eos_token_id", "tie_word_embeddings", "quantization_config")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


def text_config(config: Config) -> dict[str, Any]:
    """Returns the config of the language model alone, which a multimodal config nests."""
    if (kind := config.get("model_type")) not in tuple(MULTIMODAL):
        return dict(config)
    shared = {key: config[key] for key in _OF_THE_WHOLE_MODEL if config.get(key) is not None}
    return (config.get("text_config") or {}) | shared | MULTIMODAL[str(kind)]


def family_of(config: Config) -> ModelFamily:
    kind, titles = config.get("model_type"), ", ".join(dict.fromkeys(one.title for one in FAMILIES.values()))
    require(
        not any(part.get(key) for part in (config, config.get("text_config") or {}) for key in _EXPERT_COUNTS),
        f"Model type {kind!r} is a mixture of experts, which is not supported. Use a dense model: {titles}.",
    )
    require(kind in tuple(FAMILIES), f"Model type {kind!r} is not supported. Use a dense model: {titles}.")
    return FAMILIES[str(kind)]
