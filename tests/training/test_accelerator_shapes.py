"""At an accelerator's settings: how full the update's streams are, and how few programs a run compiles."""

import json
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest
from transformers import AutoTokenizer

from grpo_jax.data.prompts import PromptConfig, as_chat
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.models.lora import LoraConfig
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime.compile_only import abstract_hardware
from grpo_jax.runtime.hardware import HardwareConfig
from grpo_jax.runtime.machines import parse_machine
from grpo_jax.runtime.sizes import lane_within
from grpo_jax.sampling import programs, shapes
from grpo_jax.sampling.queue import Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.training.learner import Batch
from grpo_jax.training.losses import LossConfig
from grpo_jax.training.memory import size_update
from grpo_jax.training.packing import TokenizedExample, pack
from grpo_jax.training.settings import SamplingConfig
from tests import tiny
from tests.checkpoints import random_ids


def test_attention_gets_few_more_places_than_maths_sequences_have_tokens(real_data, tmp_path):
    """oracle_math's step, on one device and on eight. About 5% of the completions reach the limit."""
    shutil.copytree(real_data / "qwen2.5" / "tokenizer", tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(json.dumps(ModelFiles(real_data / "qwen2.5" / "3B").config))
    tokenizer, random = Tokenizer(ModelFiles(tmp_path)), np.random.default_rng(0)
    problems, ratios = load_splits(DataConfig(name="math", path=str(real_data / "math")), None).train, {1: [], 8: []}
    for _ in range(5):
        chats = [as_chat(problems[index], PromptConfig()) for index in random.choice(len(problems), 32)]
        examples = [
            TokenizedExample(prompt, random.integers(9999, size=min(1024, 1 + int(random.gamma(3, 163)))).tolist())
            for prompt in (tokenizer.encode_prompt(chat, reply_start="")[:1024] for chat in chats)
            for _ in range(8)
        ]
        for rows, found in ratios.items():
            places = sum(micro.inputs.stream.ids.size for micro in pack(examples, 8192, rows, lane=2048))
            found.append(places / sum(len(prompt) + len(completion) for prompt, completion in examples))

    assert max(ratios[1]) < 1 and max(ratios[8]) < 1.25


def test_a_3b_step_on_one_h100_takes_under_half_the_passes_of_single_lanes(real_data):
    config, model = HardwareConfig(), ModelFiles(real_data / "qwen2.5" / "3B").architecture
    hardware = size_update(abstract_hardware(config, parse_machine("h100-1")), config, model, LoraConfig(), 2048)
    random, budget = np.random.default_rng(0), hardware.micro_batch_tokens
    examples = [
        TokenizedExample([group] * 120, random.integers(9999, size=min(1024, 1 + int(random.gamma(3, 163)))).tolist())
        for group in range(32)
        for _ in range(8)
    ]
    assert not hardware.remat
    assert len(pack(examples, budget, 1, lane_within(budget, 2048))) <= len(pack(examples, 2048, 1, 2048)) / 2


def dead_share(lengths, model, monkeypatch):
    """Runs the real queue at oracle_math's sizes, with stand-in devices that end each reply at its length."""
    hardware, decoding = tiny.hardware(emulate="gpu"), SamplingConfig(max_new_tokens=1024)
    ends, row_steps = iter(lengths), 0
    end_of = defaultdict(lambda: next(ends))

    def decode(weights, caches, last_hidden, rows, assignment, until_live, steps, rules, setup):
        nonlocal row_steps
        assert len(caches[0][2]) == len(rows.live)
        last = np.array([end_of[slot] for slot in assignment.slot])
        while rows.live.sum() > until_live and steps:
            grown = rows.lengths + rows.live
            rows, steps = rows._replace(lengths=grown, live=rows.live & (grown < last)), steps - 1
            row_steps += len(last)
        return caches, rows

    monkeypatch.setattr(programs, "decode", decode)
    requests = [Request(prompt=[n], rng_seed=(n,)) for n in range(32)]
    Sampler(hardware=hardware, vocabulary=259, stop_ids=()).generate(tiny.decoder(model), requests, decoding, 8)
    return 1 - sum(lengths) / row_steps


def test_the_batch_shrinks_so_that_few_rows_are_dead(real_data, tiny_model, monkeypatch):
    """With the lengths of MATH's own solutions, and with longer ones of which 5% reach the limit."""
    tokenizer, random = AutoTokenizer.from_pretrained(real_data / "qwen2.5" / "tokenizer"), np.random.default_rng(0)
    rows = (real_data / "math" / "train.jsonl").read_text().splitlines()
    solutions = [len(tokenizer.encode(json.loads(rows[n])["solution"])) for n in random.choice(len(rows), 256)]
    for lengths in (solutions, 1 + random.gamma(3, 163, 256).astype(int)):
        assert dead_share(np.minimum(lengths, 1024), tiny_model, monkeypatch) <= 0.2


@pytest.mark.slow
def test_a_hundred_steps_of_varied_lengths_compile_nothing_after_the_first(tiny_model, caplog, monkeypatch):
    monkeypatch.setattr(shapes, "SHORTEST_FIXED_TAIL", 40)
    settings, random = {"emulate": "gpu", "micro_batch_tokens": 512}, np.random.default_rng(0)
    learner, reference = tiny.learner(tiny_model, vocabulary=259, **settings), tiny.decoder(tiny_model, "bfloat16")
    sampler = Sampler(hardware=tiny.hardware(**settings), vocabulary=259, stop_ids=tuple(range(0, 259, 30)))
    decoding, compiled = SamplingConfig(max_new_tokens=40, max_prompt_tokens=88, top_p=0.9), []
    for step in range(100):
        prompts = [random_ids(random.integers(1, 2 + step * 87 // 99), seed=4 * step + n) for n in range(4)]
        caplog.clear()
        with caplog.at_level("DEBUG", logger="jax._src.interpreters.pxla"):
            requests = [Request(prompt=prompt, rng_seed=(step, n)) for n, prompt in enumerate(prompts)]
            groups = sampler.generate(learner.decoder, requests, decoding, samples=4)
            examples = [
                TokenizedExample(ids, one.token_ids)
                for ids, group in zip(prompts, groups, strict=True)
                for one in group
            ]
            examples = examples[: random.integers(1, 17)]
            ones, scores = np.ones(len(examples)), learner.log_probs(reference, examples, 1.0)
            batch = Batch(examples=examples, weights=ones, advantages=ones, reference_log_probs=scores)
            learner.apply(learner.gradient(batch, LossConfig(), 1.0))
        compiled.append(re.findall(r"Compiling jit\((\w+)\)", caplog.text))
    large = [name for name in compiled[0] if name in ("decode", "prefill_layer", "_score", "_add_gradient")]
    assert sorted(large) == ["_add_gradient"] * 2 + ["_score"] * 2 + ["decode"] * 2 + ["prefill_layer"]
    assert not any(compiled[1:])


@pytest.mark.slow
def test_a_tpus_kernels_give_the_tokens_log_probs_and_gradient_of_the_plain_forms(tiny_model):
    """Interpreted, with fewer slots than completions, so that slots and prompts' pages are used again."""
    prompts = [random_ids(length, seed=length) for length in (62, 64, 9)]
    requests = [Request(prompt=prompt, rng_seed=(len(prompt),)) for prompt in prompts]
    settings, decoding = {"dtype": "bfloat16", "slots": 2}, SamplingConfig(max_new_tokens=5, max_prompt_tokens=64)

    def sample(platform):
        sampler = Sampler(hardware=tiny.hardware(emulate=platform, **settings), vocabulary=259, stop_ids=())
        return [one for group in sampler.generate(tiny.decoder(tiny_model), requests, decoding, 2) for one in group]

    def differentiate(platform):
        learner = tiny.learner(tiny_model, vocabulary=259, emulate=platform, micro_batch_tokens=256, **settings)
        gradient = learner.gradient(batch, LossConfig(kl_coef=0.0), 1.0)
        np.testing.assert_allclose(gradient.log_probs, [one.log_probs for one in paged], atol=0.03)
        return np.concatenate([leaf.ravel() for leaf in tiny.arrays(gradient.value).values()])

    plain, paged = sample("gpu"), sample("tpu")
    # In bfloat16 a near tie can fall either way, and the completion then goes its own.
    assert sum(first.token_ids == second.token_ids for first, second in zip(plain, paged, strict=True)) >= 4
    examples = [TokenizedExample(prompts[index // 2], one.token_ids) for index, one in enumerate(paged)]
    batch = Batch(examples=examples, weights=np.ones(6), advantages=np.linspace(-1, 1, 6))
    blockwise, splash = differentiate("gpu"), differentiate("tpu")
    assert 0 < np.linalg.norm(splash - blockwise) < 0.03 * np.linalg.norm(blockwise)
