"""What is held once, and the estimate beside the compiler's own count."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from grpo_jax.kernels.backends import stream_backend
from grpo_jax.models.architecture import parse_architecture
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import LoraConfig, abstract_trainable
from grpo_jax.sampling.layout import weights_for_sampler
from grpo_jax.training import update
from grpo_jax.training.losses import LossConfig, LossInputs
from grpo_jax.training.memory import footprint
from grpo_jax.training.packing import blank_micro_batch
from tests import tiny
from tests.checkpoints import CONFIGS

# SmolLM2-1.7B's shape.
LARGE = CONFIGS["llama-linear"] | {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 24,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "vocab_size": 49152,
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_sampler_of_a_cpu_reads_the_weights_where_they_lie(tiny_model, dtype):
    decoder = tiny.decoder(tiny_model, dtype)
    weights = weights_for_sampler(decoder, dtype, tiny.hardware().mesh)
    stacked, second = (layers.mlp.up_proj.weight[...] for layers in (decoder.layers, weights.layers[1]))
    assert second.unsafe_buffer_pointer() == stacked.unsafe_buffer_pointer() + second.nbytes
    assert weights.non_layers.head.unsafe_buffer_pointer() == decoder.head.unsafe_buffer_pointer()


def test_weights_that_were_sampled_from_are_still_updated_in_place(tiny_model):
    state, mesh = tiny.learner(tiny_model).state, tiny.hardware().mesh
    gradient = update.zero_gradient(state.weights, mesh)
    for _ in range(2):  # The first weights may lie in NumPy's memory.
        weights_for_sampler(state.weights, "float32", mesh)
        old = state.weights.layers.mlp.up_proj.weight[...]
        state = update.apply_gradient(
            state, gradient, scale=1.0, learning_rate=0.1, weight_decay=0.0, mesh=mesh, adam=(0.9, 0.999, 1e-8)
        )
    assert old.is_deleted()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gradient_of_adapters_takes_what_is_estimated_and_no_copy_of_the_base(dtype):
    model, lora, hardware = parse_architecture(LARGE), LoraConfig(rank=16), tiny.hardware(dtype=dtype)
    adapters = abstract_trainable(model, lora)
    base = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, dtype), Decoder(model))
    setup = update.PassSetup.on(hardware, stream_backend("blockwise", hardware), temperature=1, vocabulary=49152)
    inputs = blank_micro_batch(1, 1, 512).inputs
    values = np.zeros(inputs.targets.shape, np.float32)
    targets = LossInputs._make([values, values, values.astype(np.int32), values, values, values])
    program = update.passes(hardware).add_gradient.lower(
        adapters, adapters, base, inputs, targets, True, setup, LossConfig()
    )
    estimate = footprint(model, hardware, lora).update(replace(hardware, micro_batch_tokens=512), 1)
    assert 0.6 < program.compile().memory_analysis().temp_size_in_bytes / estimate < 1.1


def test_the_fit_check_counts_the_cache_and_the_activations(refusal, tmp_path, monkeypatch):
    """The weights, 7.3 GB, would fit by themselves."""
    monkeypatch.setattr("grpo_jax.runtime.hardware.host_memory", lambda: 16 * 2**30)
    (tmp_path / "config.json").write_text(json.dumps(LARGE))
    run = ["train", f"model.path={tmp_path}", "lora.rank=16", "hardware.devices=1", "hardware.dtype=float32"]
    assert "has no tokenizer files" in refusal(*run)
    assert "needs about" in refusal(*run, "hardware.cache_gib=9")
    assert "needs about" in refusal(*run, "hardware.micro_batch_tokens=4096", "hardware.remat=false")
