"""One seed gives the same tokens and the same gradient on every kind of mesh."""

import re

import jax
import numpy as np
import pytest

from grpo_jax import InputError
from grpo_jax.cli.fit import gathered_shapes
from grpo_jax.models.architecture import check_mesh
from grpo_jax.models.lora import LoraConfig, new_adapters
from grpo_jax.models.source import ModelFiles
from grpo_jax.sampling import programs
from grpo_jax.sampling.queue import Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.learner import Batch
from grpo_jax.training.losses import LossConfig
from grpo_jax.training.packing import TokenizedExample
from tests import tiny
from tests.checkpoints import CONFIGS, random_ids, write_checkpoint

REQUESTS = [Request(prompt=random_ids(length, seed=length), rng_seed=(length,)) for length in (5, 60, 33)]
MESHES = {
    "4 data": {"devices": 4, "fsdp": 1},
    "4 fsdp, sampled on 2 tensor": {"devices": 4, "sampler_tensor": 2},
    "4 tensor": {"devices": 4, "tensor": 4},
    "8 data": {"devices": 8, "fsdp": 1},
    "8 fsdp": {"devices": 8},
    "2 fsdp, 4 tensor": {"devices": 8, "tensor": 4},
    "2 data, 2 fsdp, 2 tensor": {"devices": 8, "fsdp": 2, "tensor": 2},
    "2 fsdp, 2 tensor, with an accelerator's backends": {
        "devices": 4,
        "tensor": 2,
        "emulate": "gpu",
        "micro_batch_tokens": 256,
    },
    "3 that do not divide the width": {"devices": 3},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = CONFIGS["llama-biased"] | {
        "model_type": "qwen3",
        "head_dim": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
    }
    return write_checkpoint(tmp_path_factory.mktemp("four_kv_heads"), config)


def step(learner, **settings):
    sampler = Sampler(hardware=tiny.hardware(**settings), vocabulary=259, stop_ids=tuple(range(0, 259, 16)))
    groups = sampler.generate(learner.decoder, REQUESTS, SamplingParams(max_new_tokens=20), samples=4)
    examples = [
        TokenizedExample(r.prompt, one.token_ids) for r, group in zip(REQUESTS, groups, strict=True) for one in group
    ]
    batch = Batch(examples=examples, weights=np.full(12, 0.01), advantages=np.linspace(-1, 1, 12))
    gradient = learner.gradient(batch, LossConfig(kl_coef=0.0), 1.0)
    sampled = np.concatenate([one.log_probs for group in groups for one in group])
    np.testing.assert_allclose(np.concatenate(gradient.log_probs), sampled, atol=2e-5)
    return examples, gradient


@pytest.fixture(scope="module")
def on_one_device(model):
    return step(tiny.learner(model, vocabulary=259))


@pytest.mark.parametrize("mesh", MESHES)
def test_tokens_and_gradients_are_those_of_one_device(mesh, model, on_one_device):
    examples, gradient = step(tiny.learner(model, vocabulary=259, **MESHES[mesh]), **MESHES[mesh])
    assert examples == on_one_device[0]
    assert gradient.loss == pytest.approx(on_one_device[1].loss, abs=1e-6)
    tiny.assert_trees_close(gradient.value, on_one_device[1].value, 2e-6)


def test_adapters_are_sharded_as_their_weights_are(model):
    def adapted(**settings):
        architecture, mesh = ModelFiles(model).architecture, tiny.hardware(**settings).mesh
        adapters = jax.tree.map(lambda x: x + 0.05, new_adapters(architecture, LoraConfig(rank=3), 0, mesh))
        return step(tiny.learner(model, vocabulary=259, adapters=adapters, **settings), **settings)

    (examples, gradient), (sharded_examples, sharded_gradient) = adapted(), adapted(devices=4, tensor=2)
    assert examples == sharded_examples
    tiny.assert_trees_close(gradient.value, sharded_gradient.value, 2e-6)


def test_each_device_holds_only_its_share_of_weights_and_moments(model):
    state = tiny.learner(model, devices=8, tensor=2).state
    for name, leaf in tiny.leaves(state).items():
        if re.search(r"(proj|embed_tokens)\.weight", name):
            assert leaf.addressable_shards[0].data.size * 8 == leaf.size, name


def test_decoding_gathers_logits_and_no_weights(model, monkeypatch):
    decode, texts = programs.decode, []
    monkeypatch.setattr(programs, "decode", lambda *a: texts.append(decode.lower(*a).compile().as_text()) or decode(*a))
    settings = {"devices": 4, "sampler_tensor": 2}
    sampler = Sampler(hardware=tiny.hardware(**settings), vocabulary=259, stop_ids=())
    sampler.generate(tiny.decoder(model, **settings), REQUESTS[:1], SamplingParams(max_new_tokens=2), samples=3)
    assert gathered_shapes(texts[0]) == {(3, 272)}


def test_a_mesh_that_does_not_fit_is_refused_with_ones_that_do(tiny_model):
    with pytest.raises(InputError, match=r"2 KV heads.*tensor=1 hardware.fsdp=8; hardware.tensor=2 hardware.fsdp=4"):
        check_mesh(tiny.hardware(devices=8, tensor=4), ModelFiles(tiny_model).architecture)
    with pytest.raises(InputError, match=r"fsdp=3 does not divide 4 devices. Choose one of \[1, 2, 4\]"):
        tiny.hardware(devices=8, tensor=2, fsdp=3)
