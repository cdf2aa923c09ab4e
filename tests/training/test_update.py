import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax import InputError, load_policy
from grpo_jax.kernels.backends import plain_stream_backend
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelFiles
from grpo_jax.training import update
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.learner import Batch, Gradient, TrainConfig
from grpo_jax.training.losses import LossConfig, LossInputs, token_weights
from grpo_jax.training.packing import TokenizedExample, pack
from tests import tiny
from tests.checkpoints import random_ids

EXAMPLES = [
    TokenizedExample(random_ids(prompt, seed=prompt), random_ids(completion, seed=completion + prompt))
    for prompt in (20, 45)
    for completion in (1, 60, 33, 70)
]
LENGTHS = np.array([len(example.completion) for example in EXAMPLES])


def batch_of(aggregation="sequence_mean"):
    random = np.random.default_rng(0)
    old, reference = ([random.normal(-5.6, 0.3, length) for length in LENGTHS] for _ in range(2))
    return Batch(
        examples=EXAMPLES,
        weights=token_weights(LENGTHS, aggregation, 70),
        advantages=random.normal(size=8),
        old_log_probs=old,
        reference_log_probs=reference,
    )


def constant_gradient(learner, value):
    return Gradient(value=jax.tree.map(lambda w: 0 * w + value, learner.state.weights), loss=0, log_probs=[], clipped=0)


@pytest.mark.parametrize("name", ["grpo", "grpo-k3-ratio", "dr_grpo", "dapo", "gspo"])
def test_loss_and_gradient_are_those_of_trl(name, golden, tiny_model):
    values = golden("trl")
    case, given = values["cases"][name], values["batch"]
    config = AlgoConfig(**case["settings"])
    batch = Batch(
        examples=list(map(TokenizedExample, given["prompts"], given["completions"])),
        weights=token_weights(np.array(list(map(len, given["completions"]))), config.aggregation, values["max_length"]),
        advantages=np.array(given["advantages"]),
        old_log_probs=given["old"],
        reference_log_probs=given["reference"],
    )
    gradient = tiny.learner(tiny_model).gradient(batch, config.objective, values["temperature"])
    assert gradient.loss == pytest.approx(case["loss"], abs=1e-5)
    assert gradient.clipped > 0
    arrays = tiny.arrays(gradient.value)

    def ours(tensor):
        layer = re.search(r"\.(\d+)", tensor)
        array = arrays[re.sub(r"^model\.|\.\d+", "", tensor)]
        return array[int(layer[1])] if layer else array

    for tensor, norm in case["gradient_norms"].items():
        assert np.linalg.norm(ours(tensor)) == pytest.approx(norm, rel=1e-4), tensor
    for tensor, expected in case["gradients"].items():
        np.testing.assert_allclose(ours(tensor), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "aggregation", "level"),
    [
        ({"micro_batch_tokens": 128}, "sequence_mean", "token"),
        ({"micro_batch_tokens": 128}, "token_mean", "token"),
        ({"micro_batch_tokens": 128, "devices": 4}, "sequence_mean", "sequence"),
        ({"remat": True}, "sequence_mean", "token"),
        ({"attention": "splash", "micro_batch_tokens": 256}, "sequence_mean", "token"),
        ({"emulate": "gpu", "micro_batch_tokens": 256, "devices": 2}, "sequence_mean", "sequence"),
    ],
)
def test_micro_batches_devices_remat_and_kernels_leave_the_gradient_alone(settings, aggregation, level, tiny_model):
    batch, objective = batch_of(aggregation), LossConfig(ratio_level=level)
    whole, split = (tiny.learner(tiny_model, **each).gradient(batch, objective, 1.0) for each in ({}, settings))
    assert split.loss == pytest.approx(whole.loss, abs=1e-6)
    tiny.assert_trees_close(split.value, whole.value, 2e-6)


def test_bfloat16_products_give_nearly_the_same_float32_gradient(tiny_model, either_path):
    batch = replace(batch_of(), old_log_probs=None)
    exact, rounded = (
        np.concatenate(
            [
                x.ravel()
                for x in jax.tree.leaves(tiny.learner(tiny_model, dtype=dtype).gradient(batch, LossConfig(), 1.0).value)
            ]
        )
        for dtype in ("float32", "bfloat16")
    )
    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


def test_packing_and_padding_change_no_log_prob_even_where_the_pad_id_is_a_token(tiny_model):
    examples = [*EXAMPLES[:3], TokenizedExample([0, 0], [0, 258, 0]), TokenizedExample([0, 0], [0, 258, 0])]
    learner, policy = tiny.learner(tiny_model), load_policy(tiny_model)
    for example, found in zip(examples, learner.log_probs(learner.state.weights, examples, 1.0), strict=True):
        np.testing.assert_allclose(found, policy.log_probs(*example), atol=1e-5)


def test_a_groups_prompt_is_computed_once():
    prompt = random_ids(100)
    (micro,) = pack([TokenizedExample(prompt, [first, 7, 7]) for first in range(8)], budget=1024, rows=1)
    assert micro.inputs.stream.ids.shape == (1, 128)
    assert micro.inputs.stream.reach[0, 0] == 100 + 8 * 2


@pytest.mark.parametrize(
    ("groups", "longest", "budget", "rows"), [(4, 128, 1536, 1), (4, 512, 1536, 1), (32, 1024, 4096, 8)]
)
def test_padding_is_under_five_per_cent(groups, longest, budget, rows):
    for seed in range(5):
        random = np.random.default_rng(seed)
        prompts = [random.integers(9999, size=random.integers(60, 140)).tolist() for _ in range(groups)]
        lengths = np.minimum(longest, random.gamma(3, 80, (groups, 8)).astype(int) + 1)
        examples = [
            TokenizedExample(prompt, random.integers(9999, size=length).tolist())
            for prompt, group in zip(prompts, lengths, strict=True)
            for length in group
        ]
        micros = pack(examples, budget, rows)
        assert sum(micro.tokens for micro in micros) > 0.95 * sum(micro.inputs.stream.ids.size for micro in micros)


ids = st.lists(st.integers(0, 1), min_size=1, max_size=90)


@given(
    st.lists(st.builds(TokenizedExample, ids, ids), min_size=1, max_size=12),
    st.integers(1, 40),
    st.integers(1, 3),
    st.booleans(),
)
def test_every_token_is_scored_once_from_the_token_before_it(distinct, copies, rows, in_lanes):
    examples, seen = distinct * copies, []
    for micro in pack(examples, 1024, rows, lane=256) if in_lanes else pack(examples, 128, rows):
        stream, sources, targets = micro.inputs
        assert stream.ids.shape in {(rows, 1024 if in_lanes else 128), (rows, 256)}
        assert ((stream.reach - 1) // 256 == np.arange(stream.ids.shape[1]) // 256).all()
        assert micro.spread(np.ones(len(examples))).sum() == sum(len(examples[i].completion) for i in micro.spans)
        for index, (row, span) in micro.spans.items():
            prompt, completion = examples[index]
            assert targets[row, span].tolist() == completion
            assert stream.ids[row, sources[row, span]].tolist() == [prompt[-1], *completion[:-1]]
            assert stream.positions[row, sources[row, span][0]] == len(prompt) - 1
        seen += micro.spans
    assert sorted(seen) == list(range(len(examples)))


def test_varying_lengths_and_counts_compile_only_the_ladder(tiny_model):
    learner, random = tiny.learner(tiny_model, micro_batch_tokens=256), np.random.default_rng(0)
    before = update.passes(tiny.hardware()).score._cache_size()
    for count in range(1, 12):
        examples = [
            TokenizedExample(random_ids(random.integers(1, 50)), random_ids(random.integers(1, 50), n))
            for n in range(count)
        ]
        learner.log_probs(learner.state.weights, examples, 0.9)
    assert update.passes(tiny.hardware()).score._cache_size() - before == 2


def test_neither_policy_nor_reference_holds_full_logits(tiny_model):
    tokens, vocabulary = 4096, 151_936
    decoder = Decoder(replace(ModelFiles(tiny_model).architecture, vocab_size=vocabulary))
    setup = update.PassSetup.on(tiny.hardware(), plain_stream_backend(), temperature=1.0, vocabulary=vocabulary)
    (micro,) = pack([TokenizedExample([1], [1] * tokens)], budget=tokens, rows=1)
    zeros = micro.spread([0])
    targets = LossInputs(zeros, zeros, zeros.astype(int), zeros, zeros, zeros)
    for lowered in (
        update.passes(tiny.hardware()).score.lower(decoder, micro.inputs, setup),
        update.passes(tiny.hardware()).add_gradient.lower(
            decoder, decoder, None, micro.inputs, targets, True, setup, LossConfig()
        ),
    ):
        assert lowered.compile().memory_analysis().temp_size_in_bytes < 0.1 * tokens * vocabulary * 4


def test_master_weights_take_steps_that_bfloat16_would_lose(tiny_model):
    learner = tiny.learner(tiny_model, TrainConfig(learning_rate=1e-6), dtype="bfloat16")
    learner.state = learner.state._replace(weights=constant_gradient(learner, 0.02).value)
    for _ in range(100):
        learner.apply(constant_gradient(learner, 1e-3))
    np.testing.assert_allclose(0.02 - learner.state.weights.head, 1e-4, rtol=0.01)


@pytest.mark.parametrize(
    ("config", "factor"), [(TrainConfig(learning_rate=0.5), 1), (TrainConfig(learning_rate=0.5, weight_decay=0.2), 0.9)]
)
def test_weights_decay_only_when_asked_to(config, factor, tiny_model):
    learner = tiny.learner(tiny_model, config)
    before = np.array(learner.state.weights.head)
    learner.apply(constant_gradient(learner, 0.0))
    np.testing.assert_allclose(learner.state.weights.head, factor * before, rtol=1e-6)


def test_the_gradient_is_clipped_to_its_largest_norm(tiny_model):
    learner = tiny.learner(tiny_model, TrainConfig(max_grad_norm=0.5))
    assert learner.apply(constant_gradient(learner, 1.0))["grad_norm"] > 100
    assert update.gradient_norm(learner.state.moments.mu) == pytest.approx(0.1 * 0.5, rel=1e-4)


def test_the_schedule_counts_updates_and_not_micro_batches(tiny_model):
    config = TrainConfig(learning_rate=1e-3, schedule="linear", warmup_updates=2)
    learner = tiny.learner(tiny_model, config, total_updates=6, micro_batch_tokens=128)
    rates = [learner.apply(learner.gradient(batch_of(), LossConfig(), 1.0))["learning_rate"] for _ in range(6)]
    assert rates == pytest.approx([0.5e-3, 1e-3, 1e-3, 0.75e-3, 0.5e-3, 0.25e-3])
    assert TrainConfig(learning_rate=1, schedule="cosine").learning_rate_at(1, 3) == pytest.approx(0.75)


def test_a_gradient_that_is_not_finite_is_not_applied(tiny_model):
    learner = tiny.learner(tiny_model)
    with pytest.raises(InputError, match="not finite"):
        learner.apply(constant_gradient(learner, np.nan))
    tiny.assert_trees_close(learner.state.weights, tiny.decoder(tiny_model), 0)
