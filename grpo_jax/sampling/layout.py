"""The sampler's own copy of the weights: whole in each replica, split only over its tensor axis."""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from grpo_jax.models.decoder import Decoder, Layer, cast
from grpo_jax.runtime.sharding import TENSOR, make_mesh, sharded, weight_shardings


class SamplerWeights(NamedTuple):
    """The weights as the sampler holds them.

    `non_layers` has the embedding, the final norm and the head. `layers` holds each layer apart, since slicing a
    stacked weight would copy it for every token.
    """

    non_layers: Decoder
    layers: list[Layer]


def local_replicas(mesh: Mesh) -> list[Mesh]:
    """Returns one mesh for each group of this host's devices that decodes together."""
    groups = mesh.devices.reshape(-1, mesh.shape[TENSOR])
    own = [group for group in groups if group[0].process_index == jax.process_index()]
    return [make_mesh(list(group), tensor=len(group)) for group in own]


def weights_for_sampler(decoder: Decoder, dtype: str, mesh: Mesh) -> SamplerWeights:
    """Casts and reshards the weights for sampling.

    Every host takes part. One layer moves at a time, so no device holds a second copy.
    """
    if is_one_cpu(mesh):
        return _as_views(cast(decoder, dtype), mesh)
    layers = [copy_layer(decoder.layers, index, dtype, mesh) for index in range(decoder.architecture.layers)]
    return SamplerWeights(copy_non_layers(decoder.without_layers(), dtype, mesh), layers)


def is_one_cpu(mesh: Mesh) -> bool:
    """Whether the mesh is one CPU, where the sampler shares weights that are in the compute type already."""
    return isinstance(mesh, Mesh) and mesh.size == 1 and mesh.devices.item().platform == "cpu"


def _as_views(decoder: Decoder, mesh: Mesh) -> SamplerWeights:
    """Splits the layers without a copy. XLA has no views, but on a CPU it takes NumPy's."""
    stacked = jax.tree.map(np.asarray, decoder.layers)
    layers = [jax.tree.map(itemgetter(index), stacked) for index in range(decoder.architecture.layers)]
    return SamplerWeights(
        decoder.without_layers(), jax.device_put(layers, weight_shardings(layers, mesh), may_alias=True)
    )


def on_replica(weights: SamplerWeights, replica: Mesh) -> SamplerWeights:
    """Returns one replica's view of the weights: the shards that its devices already hold, with no copy."""

    def view(weight: jax.Array, sharding: Any) -> jax.Array:
        shards = [shard.data for shard in weight.addressable_shards if shard.device in sharding.device_set]
        return jax.make_array_from_single_device_arrays(weight.shape, sharding, shards)

    return jax.tree.map(view, weights, weight_shardings(weights, replica))


@partial(jax.jit, static_argnames=("dtype", "mesh"))
def copy_layer(layers: Layer, index: int, dtype: str, mesh: Mesh) -> Layer:
    return sharded(cast(jax.tree.map(lambda weight: weight[index], layers), dtype), mesh)


@partial(jax.jit, static_argnames=("dtype", "mesh"))
def copy_non_layers(non_layers: Decoder, dtype: str, mesh: Mesh) -> Decoder:
    return sharded(cast(non_layers, dtype), mesh)
