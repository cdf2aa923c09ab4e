"""The tiny model's parts, put together as a run would."""

import jax
import numpy as np

from grpo_jax.models.hardware import HardwareConfig, find_hardware
from grpo_jax.models.source import ModelSource
from grpo_jax.models.weights import load_decoder, weight_name
from grpo_jax.training.learner import Learner, TrainConfig
from grpo_jax.training.update import TrainState, zero_moments


def hardware(**settings):
    return find_hardware(HardwareConfig(**{"dtype": "float32", "devices": 1} | settings))


def decoder(folder, dtype="float32", **settings):
    return load_decoder(ModelSource(folder), hardware(**settings).mesh, dtype)


def learner(folder, config=None, vocabulary=272, total_updates=1, **settings):
    weights, devices = decoder(folder, devices=settings.get("devices", 1)), hardware(**settings)
    state = TrainState(weights, zero_moments(weights, devices.mesh))
    return Learner(state, config or TrainConfig(), devices, vocabulary=vocabulary, total_updates=total_updates)


def arrays(tree):
    return {weight_name(path): np.array(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def assert_trees_close(first, second, tolerance=1e-5):
    first, second = arrays(first), arrays(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=tolerance, rtol=0, err_msg=name)
