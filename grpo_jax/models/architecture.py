"""The shape of a decoder, read from a Hugging Face `config.json`."""

import math
from dataclasses import dataclass, replace
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.kernels.interface import HeadShape
from grpo_jax.models.families import Config, ModelFamily, NormPlacement, family_of
from grpo_jax.models.rope_scaling import LongRopeScaling, Scaling, YarnScaling, parse_scaling, rope_parameters
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import TENSOR

ACTIVATIONS = ("silu", "gelu_pytorch_tanh")
_UNSUPPORTED = ("attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention")


@dataclass(frozen=True, kw_only=True)
class AttentionKind:
    """A layer's sliding window and RoPE.

    A token sees the last `window` tokens, itself among them, or with None all. No `rope_theta` means no RoPE.
    """

    window: int | None = None
    rope_theta: float | None
    rope_scaling: Scaling | None = None


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A decoder's sizes and options. The fields with defaults say how a family departs from Llama.

    `attention` has each layer's kind, and is empty where all have full attention with the model's own RoPE. A norm
    multiplies by `norm_offset` plus its weight. `query_scale` is over and above 1 / √head_dim.
    """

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
    qk_norm: bool = False
    qk_norm_per_head: bool = True
    norms: NormPlacement = NormPlacement()  # noqa: RUF009
    norm_offset: float = 0.0
    activation: str = "silu"
    scaled_embedding: bool = False
    query_scale: float = 1.0
    rotated_share: float = 1.0
    attention: tuple[AttentionKind, ...] = ()

    @property
    def kinds(self) -> tuple[AttentionKind, ...]:
        """The distinct kinds of attention among the layers."""
        usual = AttentionKind(rope_theta=self.rope_theta, rope_scaling=self.rope_scaling)
        return tuple(dict.fromkeys(self.attention)) or (usual,)

    @property
    def layer_kinds(self) -> list[int]:
        """Each layer's index into `kinds`."""
        return list(map(self.kinds.index, self.attention)) or [0] * self.layers

    def for_length(self, tokens: int) -> "Architecture":
        """Returns the architecture for sequences of up to this length. Only LongRoPE depends on that."""
        scaling = self.rope_scaling
        if not isinstance(scaling, LongRopeScaling) or tokens <= self.context:
            return self
        long = replace(scaling, factor=scaling.long_factor)
        kinds = tuple(replace(kind, rope_scaling=long) if kind.rope_scaling else kind for kind in self.attention)
        return replace(self, context=scaling.long_context, rope_scaling=long, attention=kinds)

    @property
    def matrix_parameters(self) -> int:
        layer = self.width * (2 * (self.heads + self.kv_heads) * self.head_dim + 3 * self.mlp_width)
        return self.layers * layer + (1 if self.tied_head else 2) * self.vocab_size * self.width

    def head_shape(self, dtype: str, devices: int) -> HeadShape:
        """Returns one device's share of the heads, when `devices` split them."""
        return HeadShape(heads=self.heads // devices, kv_heads=self.kv_heads // devices, dim=self.head_dim, dtype=dtype)

    def forward_flops(self, tokens: int, scored: int) -> int:
        """Counts the FLOPs of a forward pass's weight products, where `scored` of the tokens need logits."""
        table = self.vocab_size * self.width
        return 2 * (tokens * (self.matrix_parameters - (1 if self.tied_head else 2) * table) + scored * table)


def parse_architecture(stored: Config) -> Architecture:
    family = family_of(stored)
    config = {**family.defaults, **stored, **family.fixed}
    activation = config.get("hidden_activation") or config.get("hidden_act", "silu")
    require(activation in ACTIVATIONS, f"Activation {activation!r} is not supported.")
    for key in _UNSUPPORTED:
        require(not config.get(key), f"The model's config.json sets {key}, which is not supported.")
    rope = rope_parameters(config, family)
    try:
        heads, context = config["num_attention_heads"], config["max_position_embeddings"]
        head_dim = config.get("head_dim") or family.defaults.get("head_dim") or config["hidden_size"] // heads
        usual = AttentionKind(rope_theta=float(rope["rope_theta"]), rope_scaling=parse_scaling(rope, context))
        scaling = usual.rope_scaling
        if isinstance(scaling, YarnScaling):  # Qwen's cards have users add YaRN, and leave the length as it was.
            context = max(context, int(scaling.factor * scaling.original_context))
        attention = _attention_kinds(config, family, usual, context)
        fields: dict[str, Any] = {
            "vocab_size": config["vocab_size"],
            "width": config["hidden_size"],
            "mlp_width": config["intermediate_size"],
            "layers": config["num_hidden_layers"],
            "heads": heads,
            "kv_heads": config.get("num_key_value_heads") or heads,
            "head_dim": head_dim,
            "context": scaling.original_context if isinstance(scaling, LongRopeScaling) else context,
            "norm_eps": config["rms_norm_eps"],
            "rope_theta": usual.rope_theta,
            "rope_scaling": scaling,
            "qkv_bias": bool(config.get("attention_bias")),
            "output_bias": bool(config.get("attention_bias")),
            "mlp_bias": bool(config.get("mlp_bias")),
            "tied_head": bool(config.get("tie_word_embeddings")),
            "activation": activation,
            "query_scale": (head_dim / config.get("query_pre_attn_scalar", head_dim)) ** 0.5,
            "rotated_share": rope.get("partial_rotary_factor") or 1.0,
            "attention": () if set(attention) == {usual} else attention,
        }
    except KeyError as error:
        raise InputError(f"The model's config.json has no {error}.") from None
    return Architecture(**{**fields, **family.architecture})


def _attention_kinds(
    config: Config, family: ModelFamily, usual: AttentionKind, context: int
) -> tuple[AttentionKind, ...]:
    layers = range(config["num_hidden_layers"])
    for key in ("layer_types", "no_rope_layers"):
        require(len(config.get(key) or layers) >= len(layers), f"{key} in the model's config.json lacks some layers.")
    window = config.get("sliding_window") if config.get("use_sliding_window", True) else None
    require(window is None or window > 0, f"sliding_window in the model's config.json must be above 0, not {window}.")
    sliding = replace(usual, window=window if window and window < context else None)
    if family.local_theta:
        local = rope_parameters(config, family, "sliding_attention")
        sliding = replace(sliding, rope_theta=float(local["rope_theta"]), rope_scaling=parse_scaling(local, context))
    by_type = {"full_attention": usual, "sliding_attention": sliding}
    types = config.get("layer_types")
    if unknown := set(types or ()) - set(by_type):
        raise InputError(f"Layers of type {unknown.pop()!r} are not supported.")

    def kind(layer: int) -> AttentionKind:
        found = by_type[types[layer]] if types else sliding if family.slides(layer, config) else usual
        return found if family.rotates(layer, config) else AttentionKind(window=found.window, rope_theta=None)

    return tuple(map(kind, layers))


def check_mesh(hardware: Hardware, architecture: Architecture) -> None:
    """Refuses a mesh whose tensor axis does not divide the model's KV heads, MLP width and vocabulary."""
    whole = math.gcd(architecture.kv_heads, architecture.mlp_width, architecture.vocab_size)
    devices = hardware.mesh.size
    fitting = [size for size in range(1, whole + 1) if whole % size == 0 and devices % size == 0]
    for key, mesh in (("tensor", hardware.mesh), ("sampler_tensor", hardware.sampler_mesh)):
        offers = [
            f"hardware.{key}={size}" + f" hardware.fsdp={devices // size}" * (key == "tensor") for size in fitting
        ]
        require(
            mesh.shape[TENSOR] in fitting,
            f"hardware.{key}={mesh.shape[TENSOR]} must divide the model's {architecture.kv_heads} KV heads, its MLP "
            f"width and its vocabulary. On {devices} devices, these fit: {'; '.join(offers)}.",
        )
