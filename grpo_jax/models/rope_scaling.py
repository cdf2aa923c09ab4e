"""RoPE scaling for longer contexts. Each kind keeps a share of a frequency, and divides the rest by its factor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from grpo_jax.errors import require
from grpo_jax.models.families import Config, ModelFamily, family_of

Frequencies = Float[np.ndarray, " half"]


@dataclass(frozen=True, kw_only=True)
class LinearScaling:
    factor: float

    def kept(self, frequencies: Frequencies, theta: float) -> Frequencies:
        return np.zeros_like(frequencies)


@dataclass(frozen=True, kw_only=True)
class Llama3Scaling:
    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_context: int

    def kept(self, frequencies: Frequencies, theta: float) -> Frequencies:
        turns = self.original_context * frequencies / (2 * np.pi)
        return np.clip((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor), 0, 1)


@dataclass(frozen=True, kw_only=True)
class YarnScaling:
    """YaRN. What turns `fast_turns` times in the original context is kept whole. `gain` multiplies queries and keys."""

    factor: float
    original_context: int
    fast_turns: float
    slow_turns: float
    whole_indices: bool
    gain: float

    def kept(self, frequencies: Frequencies, theta: float) -> Frequencies:
        half = len(frequencies)
        first, last = (
            half * math.log(self.original_context / (2 * math.pi * turns), theta)
            for turns in (self.fast_turns, self.slow_turns)
        )
        if self.whole_indices:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, 2 * half - 1)
        return 1 - np.clip((np.arange(half) - first) / (last - first or 1e-3), 0, 1)


@dataclass(frozen=True, kw_only=True)
class LongRopeScaling:
    """LongRoPE. Each frequency has its own `factor`, or `long_factor` for sequences past the original context."""

    factor: tuple[float, ...]
    long_factor: tuple[float, ...]
    original_context: int
    long_context: int
    gain: float

    def kept(self, frequencies: Frequencies, theta: float) -> Frequencies:
        return np.zeros_like(frequencies)


Scaling = LinearScaling | Llama3Scaling | YarnScaling | LongRopeScaling


def rope_parameters(config: Config, family: ModelFamily, layer_type: str = "full_attention") -> dict[str, Any]:
    """Reads a config's RoPE parameters, as transformers 5 spells them.

    Before, they were rope_theta and rope_scaling, which users still add.
    """
    newer, older = config.get("rope_parameters") or {}, config.get("rope_scaling") or {}
    # Configs older than the setting leave it out, and mean the original RoPE's base.
    theta = config.get("rope_theta", 10_000)
    if family.local_theta and layer_type == "sliding_attention":
        theta = newer.get(family.local_theta, config[family.local_theta])
        newer, older = newer.get(layer_type) or {}, {}
    newer = newer.get(layer_type) or newer
    kind = next(filter(None, (spelling.get(key) for spelling in (older, newer) for key in ("rope_type", "type"))), None)
    rope = {"rope_theta": theta} | newer | older | {"rope_type": family.rope_aliases.get(str(kind), kind or "default")}
    if config.get("partial_rotary_factor"):
        rope.setdefault("partial_rotary_factor", config["partial_rotary_factor"])
    if rope["rope_type"] == "longrope" and "original_max_position_embeddings" in config:
        rope["original_max_position_embeddings"] = config["original_max_position_embeddings"]
    return rope


def in_both_spellings(config: Config) -> dict[str, Any]:
    """Returns the config keys that state RoPE for both transformers 4 and 5.

    Version 4 ignores rope_parameters, and would take the default base silently.
    """
    if not config.get("rope_parameters"):
        return {}
    family = family_of(config)
    config = {**family.defaults, **config}
    rope = rope_parameters(config, family)
    own_keys = {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    scaling = None if rope["rope_type"] == "default" else {key: rope[key] for key in rope if key not in own_keys}
    older = own_keys | {"rope_scaling": scaling}
    if not family.local_theta:
        return older | {"rope_parameters": rope}
    local = rope_parameters(config, family, "sliding_attention")
    newer = {"full_attention": rope, "sliding_attention": local}
    return {family.local_theta: local["rope_theta"], **older, "rope_parameters": newer}


def parse_scaling(rope: Mapping[str, Any], context: int) -> Scaling | None:
    kind, original = rope["rope_type"], rope.get("original_max_position_embeddings", context)
    if kind == "default":
        return None
    require(
        kind in ("linear", "llama3", "yarn", "longrope"),
        f"RoPE scaling {kind!r} is not supported; only linear, YaRN, LongRoPE and Llama 3's are. "
        "Use the model without it.",
    )
    if kind == "longrope":
        stretch = max(1, rope.get("factor") or context / original)
        return LongRopeScaling(
            factor=tuple(rope["short_factor"]),
            long_factor=tuple(rope["long_factor"]),
            original_context=min(original, context),
            long_context=context,
            gain=rope.get("attention_factor") or math.sqrt(1 + math.log(stretch, original)),
        )
    factor = context / original if kind == "yarn" and rope["factor"] is None else rope["factor"]
    require(
        isinstance(factor, int | float) and 0 < factor < math.inf,
        f"The RoPE scaling factor in the model's config.json must be a positive number, not {factor!r}.",
    )
    if kind == "linear":
        return LinearScaling(factor=factor)
    if kind == "llama3":
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        return Llama3Scaling(factor=factor, low_freq_factor=low, high_freq_factor=high, original_context=original)
    return YarnScaling(
        factor=factor,
        original_context=original,
        fast_turns=rope.get("beta_fast") or 32,
        slow_turns=rope.get("beta_slow") or 1,
        whole_indices=bool(rope.get("truncate", True)),
        gain=_yarn_gain(rope, factor),
    )


def _yarn_gain(rope: Mapping[str, Any], factor: float) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    if rope.get("attention_factor") is not None:
        return rope["attention_factor"]
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return gain(rope["mscale"]) / gain(rope["mscale_all_dim"])
    return gain(1)
