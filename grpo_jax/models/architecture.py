"""The shape of a decoder, read from a Hugging Face `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.kernels.interface import HeadShape


@dataclass(frozen=True, kw_only=True)
class Llama3Scaling:
    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_context: int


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
    rope_scaling: Llama3Scaling | None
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
    require(not config.get("quantization_config"), "Quantised weights are not supported. Use the unquantised model.")
    require(not config.get("use_sliding_window"), "Sliding-window attention is not supported. Use a model without it.")
    require(config.get("hidden_act", "silu") == "silu", f"Activation {config.get('hidden_act')!r} is not supported.")
    # transformers 5 moved rope_theta and rope_scaling into rope_parameters.
    rope = {**(config.get("rope_parameters") or {}), **(config.get("rope_scaling") or {})}
    attention_bias = family != "qwen2" and bool(config.get("attention_bias"))
    try:
        heads = config["num_attention_heads"]
        return Architecture(
            vocab_size=config["vocab_size"],
            width=config["hidden_size"],
            mlp_width=config["intermediate_size"],
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_dim=config.get("head_dim") or (128 if family == "qwen3" else config["hidden_size"] // heads),
            context=config["max_position_embeddings"],
            norm_eps=config["rms_norm_eps"],
            # Configs older than the setting leave it out, and mean the original RoPE's base.
            rope_theta=float(rope.get("rope_theta", config.get("rope_theta", 10_000))),
            rope_scaling=_parse_scaling(rope),
            qkv_bias=family == "qwen2" or attention_bias,
            output_bias=attention_bias,
            mlp_bias=bool(config.get("mlp_bias")),
            tied_head=bool(config.get("tie_word_embeddings")),
            qk_norm=family == "qwen3",
        )
    except KeyError as error:
        raise InputError(f"The model's config.json has no {error}.") from None


def _parse_scaling(rope: Mapping[str, Any]) -> Llama3Scaling | None:
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return None
    require(kind == "llama3", f"RoPE scaling {kind!r} is not supported; only Llama 3's is. Use the model without it.")
    return Llama3Scaling(
        factor=rope["factor"],
        low_freq_factor=rope["low_freq_factor"],
        high_freq_factor=rope["high_freq_factor"],
        original_context=rope["original_max_position_embeddings"],
    )
