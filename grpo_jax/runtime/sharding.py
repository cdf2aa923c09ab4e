"""Sharding rules and collectives: one table from logical axes to the mesh's. One device is a mesh of one.

Programs run inside `shard_map`, so each device sees its own shards and every collective is written out.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec, get_abstract_mesh
from jax.tree_util import KeyPath
from jaxtyping import Array, Int

DATA, FSDP, TENSOR = AXES = ("data", "fsdp", "tensor")
ROWS = (DATA, FSDP)
Tree = TypeVar("Tree")

# The sampler's mesh has an FSDP axis of one, so the same rules leave it no weights to gather.
RULES: Mapping[str, str | tuple[str, ...]] = {
    "rows": ROWS,
    "width": FSDP,
    "heads": TENSOR,
    "kv_heads": TENSOR,
    "mlp": TENSOR,
    "vocab": TENSOR,
}
MATRIX_AXES = {
    "embed_tokens": ("vocab", "width"),
    "lm_head": ("vocab", "width"),
    "q_proj": ("heads", "width"),
    "k_proj": ("kv_heads", "width"),
    "v_proj": ("kv_heads", "width"),
    "o_proj": ("width", "heads"),
    "gate_proj": ("mlp", "width"),
    "up_proj": ("mlp", "width"),
    "down_proj": ("width", "mlp"),
}


def make_mesh(devices: Sequence[jax.Device], *, fsdp: int | None = None, tensor: int = 1) -> Mesh:
    """Builds the (data, fsdp, tensor) mesh. Neighbouring devices share the tensor axis; data gets what is left."""
    shape = (-1, fsdp or len(devices) // tensor, tensor)
    return Mesh(np.array(devices).reshape(shape), AXES, axis_types=(AxisType.Auto,) * len(AXES))


def spec(*logical: str | None) -> PartitionSpec:
    return PartitionSpec(*(RULES[axis] if axis else None for axis in logical))


def weight_name(path: KeyPath) -> str:
    """A leaf's dotted path, such as layers.mlp.up_proj.weight."""
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def weight_specs(tree: Any, mesh: Mesh | AbstractMesh) -> Any:
    """Returns the PartitionSpecs of weights, or of gradients or optimiser moments, whose paths end as theirs do."""

    def of_leaf(path: KeyPath, leaf: Any) -> PartitionSpec:
        *owners, kind = weight_name(path).split(".")
        matrix = next((MATRIX_AXES[owner] for owner in owners if owner in MATRIX_AXES), None)
        if matrix is None:
            return PartitionSpec()
        outputs, inputs = matrix
        logical = {"weight": matrix, "bias": (outputs,), "down": (None, inputs), "up": (outputs, None)}[kind]
        axes = spec(*[None] * (leaf.ndim - len(logical)), *logical)
        # A width that the devices do not divide stays whole.
        fits = [axis != FSDP or size % mesh.shape[FSDP] == 0 for axis, size in zip(axes, leaf.shape, strict=True)]
        return PartitionSpec(*(axis if fit else None for axis, fit in zip(axes, fits, strict=True)))

    return jax.tree.map_with_path(of_leaf, tree)


def weight_shardings(tree: Any, mesh: Mesh) -> Any:
    return jax.tree.map(lambda layout: NamedSharding(mesh, layout), weight_specs(tree, mesh))


def sharded(tree: Tree, mesh: Mesh) -> Tree:
    return jax.lax.with_sharding_constraint(tree, weight_shardings(tree, mesh))


def gather_width(shard: Array, layout: PartitionSpec) -> Array:
    """All-gathers a weight over the FSDP axis.

    `layout` may have a leading layer axis that the shard has lost. The gradient is a reduce-scatter.
    """
    if FSDP not in layout or axis_size(FSDP) == 1:
        return shard
    return jax.lax.all_gather(shard, FSDP, axis=tuple(layout).index(FSDP) - len(layout) + shard.ndim, tiled=True)


def sum_over_copies(gradient: Array, layout: PartitionSpec) -> Array:
    """Sums a gradient over the mesh axes along which its weight is replicated."""
    copies = tuple(axis for axis in AXES if axis not in layout and axis_size(axis) > 1)
    return jax.lax.psum(gradient, copies) if copies else gradient


def sum_over_tensor(part: Array) -> Array:
    return jax.lax.psum(part, TENSOR) if axis_size(TENSOR) > 1 else part


def join_over_tensor(part: Array, axis: int) -> Array:
    return jax.lax.all_gather(part, TENSOR, axis=axis, tiled=True) if axis_size(TENSOR) > 1 else part


def first_own_row(rows: int) -> Int[Array, ""] | int:
    """Returns this device's offset into a table that has `rows` rows on each device of the tensor axis."""
    return rows * jax.lax.axis_index(TENSOR) if axis_size(TENSOR) > 1 else 0


def axis_size(axis: str) -> int:
    mesh = get_abstract_mesh()
    return mesh.shape[axis] if axis in mesh.manual_axes else 1


def compiling_for_cpu() -> bool:
    """Whether the program being traced is for a CPU. The default backend cannot say: a CPU can compile for a TPU."""
    device = get_abstract_mesh().abstract_device
    return (device.device_kind if device else jax.default_backend()) == "cpu"
