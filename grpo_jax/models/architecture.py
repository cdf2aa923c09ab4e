"""The shape of a decoder, read from a Hugging Face `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.kernels.interface import HeadShape
from grpo_jax.models.rope_scaling import Scaling, YarnScaling, parse_scaling, rope_parameters


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    norm_eps: float
    rope_theta: float
    rope_scaling: Scaling | None
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    tied_head: bool
    qk_norm: bool

    @property
    def matrix_parameters(self) -> int:
        layer = self.width * (2 * (self.heads + self.kv_heads) * self.head_dim + 3 * self.mlp_width)
        return self.layers * layer + (1 if self.tied_head else 2) * self.vocab_size * self.width

    def head_shape(self, dtype: str, devices: int) -> HeadShape:
        """On each of the `devices` that share the heads out."""
        return HeadShape(heads=self.heads // devices, kv_heads=self.kv_heads // devices, dim=self.head_dim, dtype=dtype)

    def forward_flops(self, tokens: int, scored: int) -> int:
        """Of the weights' products alone, where `scored` of the tokens need logits."""
        table = self.vocab_size * self.width
        return 2 * (tokens * (self.matrix_parameters - (1 if self.tied_head else 2) * table) + scored * table)


def parse_architecture(config: Mapping[str, Any]) -> Architecture:
    family = config.get("model_type")
    require(
        family in ("qwen2", "qwen3", "llama"),
        f"Model type {family!r} is not supported. Use a dense Qwen2.5, Qwen3 or Llama model.",
    )
    require(config.get("hidden_act", "silu") == "silu", f"Activation {config.get('hidden_act')!r} is not supported.")
    rope = rope_parameters(config)
    attention_bias = family != "qwen2" and bool(config.get("attention_bias"))
    try:
        heads, context = config["num_attention_heads"], config["max_position_embeddings"]
        scaling = parse_scaling(rope, context)
        if isinstance(scaling, YarnScaling):  # Qwen's cards have users add YaRN, and leave the length as it was.
            context = max(context, int(scaling.factor * scaling.original_context))
        require(
            family == "llama" or not _has_window(config, context),
            "Sliding-window attention is not supported. Use a model without it.",
        )
        return Architecture(
            vocab_size=config["vocab_size"],
            width=config["hidden_size"],
            mlp_width=config["intermediate_size"],
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_dim=config.get("head_dim") or (128 if family == "qwen3" else config["hidden_size"] // heads),
            context=context,
            norm_eps=config["rms_norm_eps"],
            rope_theta=float(rope["rope_theta"]),
            rope_scaling=scaling,
            qkv_bias=family == "qwen2" or attention_bias,
            output_bias=attention_bias,
            mlp_bias=bool(config.get("mlp_bias")),
            tied_head=bool(config.get("tie_word_embeddings")),
            qk_norm=family == "qwen3",
        )
    except KeyError as error:
        raise InputError(f"The model's config.json has no {error}.") from None


def _has_window(config: Mapping[str, Any], context: int) -> bool:
    """Whether some layer of a Qwen would hide a token. The defaults are those of transformers."""
    window = config.get("sliding_window", 4096) if config.get("use_sliding_window") else None
    if window is None or window >= context:
        return False
    if kinds := config.get("layer_types"):
        return "sliding_attention" in kinds
    return config.get("max_window_layers", 28) < config["num_hidden_layers"]
