"""LoRA: a low-rank change to each projection of each layer, over frozen weights."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.tree_util import KeyPath

from grpo_jax.errors import require
from grpo_jax.kernels.products import product
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.decoder import Adapter, Decoder
from grpo_jax.runtime.sharding import sharded, weight_name

PROJECTIONS = {"self_attn": ("q_proj", "k_proj", "v_proj", "o_proj"), "mlp": ("gate_proj", "up_proj", "down_proj")}

Adapters = dict[str, Adapter]
Trainable = Decoder | Adapters


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    """The `lora.*` settings. With no rank, all weights are trained. The scale is alpha / rank, or 1 with no alpha."""

    rank: int | None = None
    alpha: float | None = None

    def __post_init__(self) -> None:
        require(self.rank is None or self.rank >= 1, f"lora.rank must be at least 1, not {self.rank}.")
        require(self.alpha is None or self.rank, "lora.alpha needs lora.rank.")
        require(self.alpha is None or self.alpha > 0, f"lora.alpha must be above 0, not {self.alpha}.")


def abstract_trainable(architecture: Architecture, config: LoraConfig) -> Trainable:
    """Returns the shapes of what is trained: the adapters under LoRA, or else the whole decoder."""
    decoder = Decoder(architecture)
    if config.rank is None:
        return decoder
    scale = (config.alpha or config.rank) / config.rank
    return {
        name: Adapter(getattr(getattr(decoder.layers, block), name).weight.shape, config.rank, scale)
        for block, names in PROJECTIONS.items()
        for name in names
    }


@partial(jax.jit, static_argnames=("architecture", "config", "mesh"))
def new_adapters(architecture: Architecture, config: LoraConfig, seed: int, mesh: Mesh) -> Trainable:
    """Initialises adapters as PEFT does: `up` is zero, so the model begins as its base."""
    abstract = abstract_trainable(architecture, config)
    keys = iter(jax.random.split(jax.random.key(seed), len(jax.tree.leaves(abstract))))

    def fill(path: KeyPath, leaf: jax.ShapeDtypeStruct) -> jax.Array:
        if weight_name(path).endswith(".up"):
            return jnp.zeros(leaf.shape)
        return jax.random.uniform(next(keys), leaf.shape, minval=-1) * leaf.shape[-1] ** -0.5

    return sharded(jax.tree.map_with_path(fill, abstract), mesh)


def assemble(trainable: Trainable, frozen: Decoder | None) -> Decoder:
    """Returns the model to run: the trainable weights themselves, or the frozen ones with the adapters attached."""
    if isinstance(trainable, Decoder):
        return trainable
    decoder = jax.tree.map(lambda weight: weight, frozen)
    for block, names in PROJECTIONS.items():
        for name in names:
            getattr(getattr(decoder.layers, block), name).adapter = trainable[name]
    return decoder


def merge(adapters: Adapters, frozen: Decoder) -> Decoder:
    decoder = jax.tree.map(lambda weight: weight, frozen)
    for block, names in PROJECTIONS.items():
        for name in names:
            weight, adapter = getattr(getattr(decoder.layers, block), name).weight, adapters[name]
            weight[...] += adapter.scale * product("lor,lri->loi", adapter.up[...], adapter.down[...], jnp.float32)
    return decoder
