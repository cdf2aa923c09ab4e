"""Reads a PEFT LoRA adapter's files as changes to its base model's weights."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.numpy import load_file

from grpo_jax.errors import InputError, require
from grpo_jax.models.tensors import is_of_vision, text_name

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."
_HALF = re.compile(r"(model\.layers\.\d+\.\w+\.\w+_proj)\.lora_[AB]\.weight")
_NOT_PLAIN = ("use_dora", "alpha_pattern", "layer_replication", "alora_invocation_tokens", "use_qalora")
# These starts move a part of the base's weights into the adapter, so it no longer fits the published base.
_ALTERS_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


@dataclass(frozen=True)
class LoraDelta:
    """The change scale · up · down that an adapter makes to one weight."""

    up: Float[np.ndarray, "outputs rank"]
    down: Float[np.ndarray, "rank inputs"]
    scale: float

    def part(self, rows: slice, columns: slice) -> Float[np.ndarray, "rows columns"]:
        return self.scale * (self.up[rows].astype(np.float32) @ self.down[:, columns].astype(np.float32))


def base_model(config: dict[str, Any], path: str) -> str:
    """Returns the name of an adapter's base model, and refuses an adapter that is not plain LoRA."""
    unread = [key for key in _NOT_PLAIN if config.get(key)]
    unread += ["init_lora_weights"] * str(config.get("init_lora_weights")).startswith(_ALTERS_BASE)
    unread += ["peft_type"] * (config.get("peft_type") != "LORA")
    require(not unread, f"{path} is not a plain LoRA adapter ({', '.join(unread)}). Merge it into its base with PEFT.")
    require(config.get("lora_alpha", 8), f"{path}: lora_alpha is 0 in {CONFIG_FILE}, so the adapter changes nothing.")
    base = config.get("base_model_name_or_path")
    require(base, f"{path}: {CONFIG_FILE} names no base model. Fill in base_model_name_or_path.")
    return str(base)


def read_changes(file: Path, config: dict[str, Any]) -> dict[str, LoraDelta]:
    """Reads an adapter's deltas, keyed by the name of the weight that each changes."""
    try:
        tensors = load_file(file)
    except SafetensorError as error:
        raise InputError(f"{file} is damaged or incomplete ({error}). Download it again.") from None
    changes = {}
    for name in tensors:
        if is_of_vision(name.removeprefix(PREFIX)):
            continue
        found = _HALF.fullmatch(text_name(name.removeprefix(PREFIX)))
        up, down = (tensors.get(re.sub("lora_[AB]", half, name)) for half in ("lora_B", "lora_A"))
        if not found or up is None or down is None:
            raise InputError(f"{file} holds {name}, which is no half of a projection's LoRA. Merge it with PEFT.")
        divisor = len(down) ** (0.5 if config.get("use_rslora") else 1)
        changes[f"{found[1]}.weight"] = LoraDelta(up, down, config.get("lora_alpha", 8) / divisor)
    return changes
