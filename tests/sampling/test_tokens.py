import jax
import jax.numpy as jnp
import numpy as np
import pytest

from grpo_jax.sampling.tokens import SamplingParams, _truncate, choose_token


def draws(logits, count, **settings):
    keys = jax.random.split(jax.random.key(0), count)
    return map(
        np.asarray, jax.jit(jax.vmap(lambda key: choose_token(logits, key, SamplingParams(**settings))[:2]))(keys)
    )


def test_temperature_is_in_the_samplers_log_prob():
    tokens, log_probs = draws(jnp.array([0, np.log(3)]), 2000, temperature=0.5)
    np.testing.assert_allclose(log_probs[tokens == 1], -0.10536, atol=1e-5)
    assert tokens.mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("truncation", [{"top_k": 2}, {"top_p": 0.7}, {"top_k": 9, "top_p": 0.6}])
def test_truncation_changes_the_draw_and_not_the_log_prob(truncation):
    probabilities = np.array([0.5, 0.3, 0.2])
    tokens, log_probs = draws(jnp.log(probabilities), 4000, **truncation)
    np.testing.assert_allclose(np.bincount(tokens, minlength=3) / 4000, [0.625, 0.375, 0], atol=0.02)
    assert tokens.max() == 1
    np.testing.assert_allclose(np.exp(log_probs) / probabilities[tokens], 1, atol=1e-6)


def test_truncation_is_off_by_default():
    assert (SamplingParams().top_k, SamplingParams().top_p) == (0, 1)


def test_draws_are_made_in_float32_whatever_the_logits_type():
    tokens, _ = draws(jnp.zeros(2048, jnp.bfloat16), 1000)
    assert 760 < len(set(tokens)) < 822


def test_draws_follow_the_softmax_across_buckets():
    places, probabilities = [0, 127, 128, 299], [0.1, 0.2, 0.3, 0.4]
    tokens, _ = draws(jnp.full(300, -40.0).at[np.array(places)].set(np.log(probabilities)), 8000)
    np.testing.assert_allclose(np.bincount(tokens)[places] / 8000, probabilities, atol=0.015)


def test_entropy_is_at_the_temperature_and_before_truncation():
    choice = choose_token(jnp.array([0, np.log(3)]), jax.random.key(0), SamplingParams(temperature=0.5, top_k=1))
    assert choice.entropy == pytest.approx(-0.9 * np.log(0.9) - 0.1 * np.log(0.1))


@pytest.mark.parametrize(("top_k", "top_p"), [(1, 1.0), (50, 1.0), (0, 0.9), (0, 1e-6), (40, 0.5), (999, 0.97)])
def test_truncation_keeps_what_a_sort_would(top_k, top_p):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(60, 300)) * random.uniform(0.1, 9, (60, 1)) + random.normal(0, 9, (60, 1))).astype("f4")
    rows[:20] = rows[:20].round()  # Ties, and zeros of both signs.
    kept = jax.jit(jax.vmap(lambda row: _truncate(row, SamplingParams(top_k=top_k, top_p=top_p))))(rows) > -np.inf
    for row, found in zip(rows.astype(float), kept, strict=True):
        best = np.sort(row)[::-1]
        best = best[best >= best[min(top_k or 300, 300) - 1]]
        mass = np.exp(best) / np.exp(best).sum()
        least = best[np.cumsum(mass) - mass < top_p].min() if top_p < 1 else best.min()
        np.testing.assert_array_equal(found, row >= least)
