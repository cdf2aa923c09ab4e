"""Values worked by hand, and toy policies whose exact answers are known."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

from grpo_jax import InputError
from grpo_jax.training.advantages import group_advantages
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.losses import LossConfig, LossInputs, kl_estimate, policy_loss, token_weights


def loss_and_gradient(
    log_probs, *, advantages=0.0, old=0.0, reference=0.0, sampler=0.0, weights=1.0, sequence=0, **objective
):
    log_probs = jnp.asarray(log_probs, jnp.float32)
    targets = LossInputs(
        *(
            jnp.broadcast_to(jnp.asarray(x), log_probs.shape)
            for x in (weights, advantages, sequence, old, reference, sampler)
        )
    )
    objective = LossConfig(**{"kl_coef": 0.0} | objective)
    return jax.value_and_grad(lambda x: policy_loss(x, targets, objective)[0])(log_probs)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.5, 1.0, -1.2, 0), (1.5, -1.0, 1.5, 1.5), (0.5, -1.0, 0.8, 0), (0.5, 1.0, -0.5, -0.5), (1, 2.0, -2, -2)],
)
def test_the_clip_stops_only_moves_that_have_gone_far_enough(ratio, advantage, loss, gradient):
    value, slope = loss_and_gradient([math.log(ratio)], advantages=advantage)
    assert (value, slope[0]) == pytest.approx((loss, gradient), abs=1e-6)


def test_the_upper_clip_is_set_apart_from_the_lower():
    assert loss_and_gradient([math.log(1.5)], advantages=1.0, clip_high=0.28)[0] == pytest.approx(-1.28)


def test_a_sequence_ratio_is_the_geometric_mean_of_its_tokens():
    log_ratios, settings = np.log([2, 0.605, 3]), {"weights": [0.5, 0.5, 1], "sequence": [0, 0, 1]}
    value, slope = loss_and_gradient(log_ratios, advantages=1.0, ratio_level="sequence", **settings)
    assert value == pytest.approx(-1.1 - 1.2)
    np.testing.assert_allclose(slope, [-0.55, -0.55, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("aggregation", "mean"), [("token_mean", 0.25), ("sequence_mean", 0.5), ("sequence_sum", 0.5), ("constant", 0.1)]
)
def test_aggregations_of_losses_1_and_000_leave_out_a_masked_row(aggregation, mean):
    for lengths in ([1, 3], [1, 3, 0]):
        weights = token_weights(np.array(lengths), aggregation, max_length=5)
        assert np.repeat(weights, lengths) @ [1, 0, 0, 0] == pytest.approx(mean)
    assert token_weights(np.array([0, 0]), aggregation, max_length=5).tolist() == [0, 0]


@pytest.mark.parametrize("ratio_level", ["token", "sequence"])
def test_with_every_row_masked_loss_and_gradient_are_zero(ratio_level):
    value, slope = loss_and_gradient([-200, 200], weights=0.0, advantages=1.0, kl_coef=1.0, ratio_level=ratio_level)
    assert value == 0 and slope.tolist() == [0, 0]


def test_k3_by_hand_and_far_from_the_reference():
    assert loss_and_gradient([0], reference=math.log(2), kl_coef=1.0)[0] == pytest.approx(0.30685, abs=1e-5)
    for weight, estimator in itertools.product((0.0, 1.0), ("k2", "k3", "k3_ratio")):
        value, slope = loss_and_gradient([-100], weights=weight, kl_coef=1.0, kl_estimator=estimator)
        assert np.isfinite([value, *slope]).all()


LOGITS, REFERENCE = jnp.array([0.3, -0.8, 1.1]), jax.nn.log_softmax(jnp.array([1.0, 0.2, -0.5]))


def kl(first, second):
    return jnp.sum(jnp.exp(first) * (first - second))


@pytest.mark.parametrize(
    ("estimator", "exact"),
    [
        ("k2", lambda policy: kl(policy, REFERENCE)),
        ("k3_ratio", lambda policy: kl(policy, REFERENCE)),
        ("k3", lambda policy: kl(REFERENCE, policy)),
        ("k1", lambda policy: 0.0 * policy[0]),
    ],
)
def test_each_kl_estimator_has_its_own_expected_gradient(estimator, exact):
    def expected(logits):
        policy, old = jax.nn.log_softmax(logits), jax.nn.log_softmax(LOGITS)
        values = policy - REFERENCE if estimator == "k1" else kl_estimate(REFERENCE - policy, policy - old, estimator)
        return jnp.exp(old) @ values

    wanted = jax.grad(lambda logits: exact(jax.nn.log_softmax(logits)))(LOGITS)
    np.testing.assert_allclose(jax.grad(expected)(LOGITS), wanted, atol=1e-6)


def test_advantages_by_hand():
    rewards = np.array([[1, 0], [1, 1]])
    np.testing.assert_allclose(group_advantages(rewards, "standardised").ravel(), [0.7071, -0.7071, 0, 0], atol=1e-4)
    assert group_advantages(rewards, "centred").ravel().tolist() == [0.5, -0.5, 0, 0]
    assert group_advantages(np.array([[3, 0, 0, 0]]), "leave_one_out").tolist() == [[3, -1, -1, -1]]


@pytest.mark.parametrize("kind", ["standardised", "centred", "leave_one_out"])
def test_equal_rewards_give_advantages_of_exactly_zero(kind):
    for rewards in (np.full((1, 8), 0.35, np.float32), np.full((1, 7), 0.1)):
        assert not group_advantages(rewards, kind).any()


def test_a_group_of_one_is_refused():
    with pytest.raises(InputError, match="group_size"):
        AlgoConfig(group_size=1)


def bandit_gradient(config, rewards):
    """The gradient in the logits for groups of one-token completions, each group with a share of the loss."""

    @jax.jit
    def gradient(logits, actions, advantages, shares):
        def loss(logits):
            log_probs = jax.nn.log_softmax(logits)[actions.ravel()]
            weights = jnp.repeat(shares, actions.shape[1]) / actions.shape[1]
            reference = jnp.full_like(log_probs, -math.log(len(logits)))
            old = jax.lax.stop_gradient(log_probs)
            targets = LossInputs(weights, advantages.ravel(), jnp.arange(actions.size), old, reference, old)
            return policy_loss(log_probs, targets, config.objective)[0]

        return jax.grad(loss)(logits)

    return lambda logits, actions, shares: np.asarray(
        gradient(logits, actions, group_advantages(rewards[actions], config.advantage), shares)
    )


@pytest.mark.parametrize("surrogate", ["clipped", "reinforce"])
def test_the_expected_gradient_is_the_exact_policy_gradient(surrogate):
    rewards, groups = np.array([1.0, 0.2, -0.5]), np.array(list(itertools.product(range(3), repeat=3)))
    config = AlgoConfig(advantage="leave_one_out", surrogate=surrogate, kl_coef=0.0)
    found = bandit_gradient(config, rewards)(LOGITS, groups, jax.nn.softmax(LOGITS)[groups].prod(axis=1))
    np.testing.assert_allclose(found, jax.grad(lambda logits: -jax.nn.softmax(logits) @ rewards)(LOGITS), atol=1e-6)


def trained_bandit(config):
    random, logits, late = np.random.default_rng(0), np.zeros(2), []
    gradient = bandit_gradient(config, np.array([1.0, 0.0]))
    for step in range(600):
        good = 1 / (1 + np.exp(logits[1] - logits[0]))
        logits = logits - 0.2 * gradient(logits, (random.random((64, 8)) >= good).astype(int), np.full(64, 1 / 64))
        late += [good] if step >= 200 else []
    return np.mean(late)


def test_leave_one_out_with_k2_reaches_the_reference_tilted_by_the_reward():
    found = trained_bandit(AlgoConfig(advantage="leave_one_out", kl_estimator="k2", kl_coef=1.0))
    assert found == pytest.approx(math.e / (1 + math.e), abs=0.004)


def test_default_grpo_reaches_its_own_fixed_point():
    def drift(p):
        # With k of 8 right, the standardised advantages of the right ones sum to sqrt(7 k (8 - k) / 8).
        pull = sum(math.comb(8, k) * p**k * (1 - p) ** (8 - k) * math.sqrt(7 * k * (8 - k) / 8) / 8 for k in range(9))
        return pull - (p - 0.5)

    fixed_point = brentq(drift, 0.5, 0.99)
    assert fixed_point == pytest.approx(0.81, abs=0.01)
    assert trained_bandit(AlgoConfig(kl_coef=1.0)) == pytest.approx(fixed_point, abs=0.004)
