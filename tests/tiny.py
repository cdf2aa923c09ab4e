"""The tiny model's parts, put together as a run would."""

import jax
import numpy as np

from grpo_jax.models.source import ModelFiles
from grpo_jax.models.weights import load_decoder
from grpo_jax.runtime.hardware import HardwareConfig, find_hardware
from grpo_jax.runtime.sharding import weight_name
from grpo_jax.training.learner import Learner, TrainConfig
from grpo_jax.training.update import TrainState, zero_moments


def hardware(**settings):
    return find_hardware(HardwareConfig(**{"dtype": "float32", "devices": 1} | settings))


def decoder(folder, dtype="float32", **settings):
    return load_decoder(ModelFiles(folder), hardware(**settings).mesh, dtype)


def learner(folder, config=None, vocabulary=272, total_updates=1, adapters=None, **settings):
    devices = hardware(**settings)
    base = load_decoder(ModelFiles(folder), devices.mesh, "float32")
    weights, frozen = (base, None) if adapters is None else (adapters, base)
    state, config = TrainState(weights, zero_moments(weights, devices.mesh)), config or TrainConfig()
    return Learner(state, config, devices, vocabulary=vocabulary, total_updates=total_updates, frozen=frozen)


def leaves(tree):
    return {weight_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def arrays(tree):
    return {name: np.array(leaf) for name, leaf in leaves(tree).items()}


def assert_trees_close(first, second, tolerance=1e-5):
    first, second = arrays(first), arrays(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=tolerance, rtol=0, err_msg=name)
