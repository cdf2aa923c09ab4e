"""Each fast path against the plain formula, in values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.kernels.backends import stream_backend
from grpo_jax.kernels.cpu.blockwise import blockwise_attention
from grpo_jax.kernels.interface import SlidingWindow
from grpo_jax.kernels.products import product
from grpo_jax.kernels.saving import is_saved
from grpo_jax.models.bin_packing import fill_streams
from grpo_jax.models.log_probs import SoftmaxSettings, token_log_probs
from grpo_jax.models.stream import build_stream
from grpo_jax.runtime.sizes import stream_size
from tests import tiny
from tests.checkpoints import random_ids


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same_with_gradients(fast, plain, *arguments):
    results = []
    for function in (fast, plain):
        value, pull_back = jax.vjp(jax.jit(function), *arguments)
        results.append((value, *pull_back(normal(9, *value.shape))))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=3e-5, rtol=1e-4)


@pytest.mark.parametrize("size", [None, 40])
@pytest.mark.parametrize("backend", ["cpu", "blockwise", "splash", "cudnn"])
def test_every_backend_is_masked_softmax_attention(backend, size, cudnn_stand_in, monkeypatch):
    """Two lanes, of three blocks each. Splash attention is interpreted."""
    monkeypatch.setattr("grpo_jax.kernels.cpu.blockwise.has_kernels", lambda _: False)
    prompt = random_ids(70)
    sequences = sorted(
        [prompt + random_ids(length, seed=length) for length in (3, 100, 150)] + [random_ids(20, seed=1)]
    )
    lanes, index = [build_stream(held, 384)[0] for held in (sequences, sequences[1:3])], np.arange(768)
    reach, positions = np.append(lanes[0].reach, 384 + lanes[1].reach), np.append(*(one.positions for one in lanes))
    mask = (index <= index[:, None]) & (index[:, None] < reach) & (positions[:, None] - positions < (size or 768))
    window = size and SlidingWindow(jnp.asarray(positions), jnp.asarray(positions + size))
    attention = blockwise_attention if backend == "cpu" else stream_backend(backend, tiny.hardware(emulate="gpu"), 384)
    assert_same_with_gradients(
        lambda q, k, v: attention(q, k, v, jnp.asarray(reach), window),
        lambda q, k, v: jax.nn.dot_product_attention(q, k, v, mask=mask[None]),
        normal(0, 768, 4, 8),
        normal(1, 768, 2, 8),
        normal(2, 768, 2, 8),
    )


def test_cudnns_forward_pass_is_not_run_again_for_the_gradient(cudnn_traceable):
    """It is traced as JAX itself would, with no library to run it."""
    layer = jax.checkpoint(
        lambda x: stream_backend("cudnn", tiny.hardware())(x, *[x.astype("bfloat16")] * 2, reach), policy=is_saved
    )
    reach = jnp.arange(1, 129)
    text = str(jax.make_jaxpr(jax.grad(lambda x: (layer(x) ** 2).sum()))(jnp.ones((128, 2, 8))))
    assert text.count("dot_product_attention_fwd") == text.count("dot_product_attention_bwd") == 1


@pytest.mark.parametrize("vocabulary", [100, 4096, 4999])
def test_chunked_log_probs_are_the_log_softmax_over_the_vocabulary(vocabulary, either_path):
    sources, targets = np.array([0, 0, 3, 6]), np.array([0, vocabulary - 1, 50, 7])
    assert_same_with_gradients(
        lambda h, w: token_log_probs(
            h, w, sources, targets, SoftmaxSettings(temperature=0.7, vocabulary=vocabulary, dtype="float32")
        ),
        lambda h, w: jax.nn.log_softmax(h @ w[:vocabulary].T / 0.7)[sources, targets],
        normal(0, 7, 4),
        normal(1, 5000, 4),
    )


@pytest.mark.parametrize("dtype", ["float32", jnp.float32, np.dtype("float32")])
def test_float32_products_ask_an_accelerator_for_all_their_bits(dtype):
    x = jnp.ones((2, 2, 2))
    assert "HIGHEST" in jax.jit(lambda x: product("bij,bjk->bik", x, x, dtype)).lower(x).as_text()


def test_temperature_is_in_the_trainers_log_prob():
    head, zero = jnp.array([[0.0], [np.log(3)]]), jnp.zeros(1, int)
    found = token_log_probs(
        jnp.ones((1, 1)), head, zero, zero + 1, SoftmaxSettings(temperature=0.5, vocabulary=2, dtype="float32")
    )
    assert found[0] == pytest.approx(-0.10536, abs=1e-5)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=30), st.integers(9, 40))
def test_a_token_in_a_stream_sees_its_own_prefix_and_nothing_else(sequences, budget):
    streams = fill_streams(sequences, budget)
    assert sorted(index for members, _ in streams for index in members) == list(range(len(sequences)))
    for members, tokens in streams:
        held = [sequences[index] for index in members]
        assert tokens == len({tuple(ids[: end + 1]) for ids in held for end in range(len(ids))}) <= budget
        stream, places = build_stream(held, 128)
        for ids, place in zip(held, places, strict=True):
            assert stream.ids[place].tolist() == ids
            for position, i in enumerate(place):
                assert stream.positions[i] == position
                assert [j for j in range(i + 1) if i < stream.reach[j]] == place[: position + 1].tolist()


def test_the_ladder_of_sizes_is_short():
    assert sorted({stream_size(tokens) for tokens in range(1, 4097)}) == [
        *range(128, 2049, 128),
        2560,
        3072,
        3584,
        4096,
    ]
    assert all(stream_size(tokens) >= tokens for tokens in range(1, 9000))


def test_a_confident_tokens_small_gradient_survives_bfloat16():
    head, zero = jnp.array([[9.0], [0.0]]), jnp.zeros(1, int)
    softmax = SoftmaxSettings(temperature=1.0, vocabulary=2, dtype="bfloat16")
    slope = jax.grad(lambda hidden: 0.3 * token_log_probs(hidden, head, zero, zero, softmax)[0])(jnp.ones((1, 1)))
    assert slope.item() == pytest.approx(0.3 * 9 / (1 + np.exp(9)), rel=0.02)
