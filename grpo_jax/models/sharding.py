"""Where arrays live. One device is a mesh of one."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

DATA = "data"


def make_mesh(devices: Sequence[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), (DATA,), axis_types=(AxisType.Auto,))


def weight_sharding(shape: tuple[int, ...], mesh: Mesh) -> NamedSharding:
    """Weights, gradients and optimiser moments are split along their last axis, where the devices divide it."""
    if len(shape) < 2 or shape[-1] % mesh.size:
        return NamedSharding(mesh, PartitionSpec())
    return NamedSharding(mesh, PartitionSpec(*[None] * (len(shape) - 1), DATA))
