"""Each family, on sequences longer than its window, against what scripts/make_golden.py took from transformers."""

import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from grpo_jax import load_policy
from grpo_jax.models.architecture import parse_architecture
from grpo_jax.models.families import text_config
from grpo_jax.models.lora import LoraConfig, merge, new_adapters
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tensors import text_name
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.weights import save_adapters, save_decoder
from grpo_jax.sampling.queue import Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.learner import Batch
from grpo_jax.training.losses import LossConfig
from grpo_jax.training.packing import TokenizedExample
from tests import tiny
from tests.checkpoints import FAMILIES, random_ids, random_tensors, write_checkpoint

IDS = random_ids(150)
PROMPTS = [IDS[:5], IDS[:70]]


@pytest.fixture
def model(name, tmp_path):
    return write_checkpoint(tmp_path / "model", FAMILIES[name], tokenizer=False)


def greedy(model, **settings):
    sampler = Sampler(hardware=tiny.hardware(**settings), vocabulary=272, stop_ids=())
    requests = [Request(prompt=prompt, rng_seed=(0,)) for prompt in PROMPTS]
    groups = sampler.generate(
        tiny.decoder(model, **settings), requests, SamplingParams(max_new_tokens=40, temperature=0), 1
    )
    return [completion.token_ids for (completion,) in groups]


@pytest.mark.parametrize("name", FAMILIES)
def test_log_probs_and_greedy_tokens_are_those_of_transformers(name, model, golden, one_device):
    policy, expected = load_policy(model), golden("families")[name]
    np.testing.assert_allclose(policy.log_probs(IDS[:30], IDS[30:70]), expected["log_probs"], atol=1e-4)
    if name == "phi4-mini":
        np.testing.assert_allclose(policy.log_probs(IDS[:140], IDS[140:]), expected["long_log_probs"], atol=1e-4)
    assert greedy(model) == expected["greedy"]


@pytest.mark.parametrize("name", ["olmo3"])
@pytest.mark.parametrize("settings", [{}, {"emulate": "gpu", "devices": 2, "tensor": 2}], ids=["cpu", "gpu"])
def test_decoding_slides_in_xlas_own_forms(name, model, settings, golden, without_kernels):
    assert greedy(model, **settings) == golden("families")[name]["greedy"]


@pytest.mark.parametrize("name", ["olmo3", "gemma3", "phi3"])
def test_gradients_under_tensor_parallelism_are_those_of_one_device(name, model):
    examples = [TokenizedExample(IDS[:30], IDS[30:70]), TokenizedExample(IDS[:30], IDS[100:140])]
    batch = Batch(examples=examples, weights=np.full(2, 0.01), advantages=np.array([1.0, -0.5]))
    whole, split = (
        tiny.learner(model, **mesh).gradient(batch, LossConfig(kl_coef=0.0), 1.0)
        for mesh in ({}, {"devices": 4, "tensor": 2})
    )
    assert all(np.abs(gradient).max() > 1e-4 for gradient in tiny.arrays(whole.value).values())
    tiny.assert_trees_close(split.value, whole.value, 3e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_an_export_has_the_tensors_and_the_architecture_of_its_language_model(name, model, tmp_path):
    source, out = ModelFiles(model), tmp_path / "out"
    save_decoder(tiny.decoder(model), source, out)
    expected = {text_name(key): x for key, x in random_tensors(FAMILIES[name]).items() if "multi_modal" not in key}
    np.testing.assert_equal(load_file(out / "model.safetensors"), expected)
    written = ModelFiles(out)
    assert (written.architecture, written.stop_ids) == (source.architecture, source.stop_ids)
    older = {key: value for key, value in written.config.items() if key != "rope_parameters"}
    assert parse_architecture(older) == source.architecture


@pytest.mark.parametrize("name", ["phi3", "gemma3-multimodal"])
def test_an_exported_adapter_makes_the_merged_model(name, model, tmp_path):
    source, random = ModelFiles(model), np.random.default_rng(0)
    adapters = new_adapters(source.architecture, LoraConfig(rank=2, alpha=6), 0, tiny.hardware().mesh)
    adapters = jax.tree.map(lambda x: random.normal(0, 0.1, x.shape).astype(np.float32), adapters)
    save_adapters(adapters, source, tmp_path / "adapter")
    tiny.assert_trees_close(tiny.decoder(tmp_path / "adapter"), merge(adapters, tiny.decoder(model)), 1e-6)


def test_a_multimodal_checkpoint_loads_in_the_newer_spelling_too(tmp_path):
    config = FAMILIES["gemma3-multimodal"]
    tensors = random_tensors(text_config(config))
    newer = {name.replace("model.", "model.language_model."): x for name, x in tensors.items()}
    newer["model.vision_tower.vision_model.post_layernorm.weight"] = np.ones(8, np.float32)
    folders = write_checkpoint(tmp_path / "older", config), write_checkpoint(tmp_path / "newer", config, newer)
    tiny.assert_trees_close(*map(tiny.decoder, folders), 0)


def test_longrope_is_chosen_once_by_the_longest_sequence_of_a_run(tmp_path):
    write_checkpoint(tmp_path, FAMILIES["phi4-mini"], tokenizer=False)
    short, long = (ModelFiles(tmp_path, longest=tokens).architecture for tokens in (128, 129))
    assert (short.context, short.rope_scaling.factor) == (128, (1.0, 1.1, 1.5))
    assert (long.context, long.rope_scaling.factor) == (8192, (1.0, 3.0, 9.0))


@pytest.mark.parametrize("name", ["gemma3-multimodal", "phi4-mini"])
def test_a_run_resumes_and_exports(name, audited, command, tmp_path):
    model = write_checkpoint(tmp_path / "model", FAMILIES[name])
    for steps in (1, 2):
        audited(f"model.path={model}", "lora.rank=2", "algo.kl_coef=0", f"train.steps={steps}")
    command("export", f"run_dir={tmp_path / 'run'}", f"out={tmp_path / 'out'}")
    trained, base = (tiny.decoder(folder).layers.mlp.up_proj.weight[...] for folder in (tmp_path / "out", model))
    assert 0 < np.abs(trained - base).max() < 0.1


@pytest.mark.parametrize(("name", "start"), [("gemma3", [256]), ("mistral", [])])
def test_raw_text_has_a_beginning_token_only_where_the_family_needs_one(name, start, tmp_path):
    settings = write_checkpoint(tmp_path, FAMILIES[name]) / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"bos_token": "<|endoftext|>"}))
    assert Tokenizer(ModelFiles(tmp_path)).encode_prompt([{"role": "user", "content": "a"}], raw=True)[:-1] == start
