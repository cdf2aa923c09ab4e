"""Rotary position embeddings. Angles stay in float32: bfloat16 cannot tell position 257 from 256."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from grpo_jax.models.architecture import Architecture
from grpo_jax.models.rope_scaling import YarnScaling

Rotation = tuple[Float[Array, "tokens 1 half"], Float[Array, "tokens 1 half"]]


def rotation_at(positions: Int[Array, " tokens"], architecture: Architecture) -> Rotation:
    angles = positions.astype(jnp.float32)[:, None, None] * _frequencies(architecture)
    scaling = architecture.rope_scaling
    gain = scaling.gain if isinstance(scaling, YarnScaling) else 1
    return gain * jnp.cos(angles), gain * jnp.sin(angles)


def rotate(x: Float[Array, "tokens heads dim"], rotation: Rotation) -> Float[Array, "tokens heads dim"]:
    cos, sin = rotation
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _frequencies(architecture: Architecture) -> Float[np.ndarray, " half"]:
    exponents = np.arange(0, architecture.head_dim, 2) / architecture.head_dim
    frequencies = 1 / (architecture.rope_theta**exponents).astype(np.float32)
    if scaling := architecture.rope_scaling:
        kept = scaling.kept(frequencies, architecture.rope_theta)
        frequencies = kept * frequencies + (1 - kept) * frequencies / scaling.factor
    return frequencies.astype(np.float32)
