"""Rotary position embeddings. Angles stay in float32: bfloat16 cannot tell position 257 from 256."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from grpo_jax.models.architecture import Architecture, AttentionKind

# Cosines and sines.
Rotation = tuple[Float[Array, "*kinds tokens 1 half"], Float[Array, "*kinds tokens 1 half"]]


def rotation_at(positions: Int[Array, " tokens"], architecture: Architecture) -> Rotation:
    """Computes RoPE's cosines and sines, with a leading axis for the architecture's kinds of attention."""
    size, kinds = int(architecture.head_dim * architecture.rotated_share), architecture.kinds
    frequencies = np.stack([_frequencies(kind, size) for kind in kinds])[:, None, None]
    gains = np.array([getattr(kind.rope_scaling, "gain", 1) for kind in kinds], np.float32)[:, None, None, None]
    angles = positions.astype(jnp.float32)[:, None, None] * frequencies
    return jnp.cos(angles) * gains, jnp.sin(angles) * gains


def rotate(x: Float[Array, "tokens heads dim"], rotation: Rotation) -> Float[Array, "tokens heads dim"]:
    """Rotates as many of each head's dimensions as the rotation has angles for, and keeps the rest."""
    cos, sin = rotation
    first, second, rest = jnp.split(x, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def _frequencies(kind: AttentionKind, size: int) -> Float[np.ndarray, " half"]:
    if kind.rope_theta is None:
        return np.zeros(size // 2, np.float32)
    frequencies = 1 / (kind.rope_theta ** (np.arange(0, size, 2) / size)).astype(np.float32)
    if scaling := kind.rope_scaling:
        kept = scaling.kept(frequencies, kind.rope_theta)
        frequencies = kept * frequencies + (1 - kept) * frequencies / np.asarray(scaling.factor, np.float32)
    return frequencies.astype(np.float32)
