"""A user's own loss and advantage function, and the options that go through the same door."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from grpo_jax import InputError, Trainer, audit
from grpo_jax.training.advantages import group_advantages
from grpo_jax.training.custom_algorithm import load_algorithm
from grpo_jax.training.grpo import AlgoConfig
from tests import runs
from tests.rewards import varying
from tests.training.test_losses import loss_and_gradient

SETTINGS = {
    "data.train_size": 8,
    "data.test_size": 4,
    "prompt.instruction": "",
    "train.steps": 2,
    "train.prompts_per_step": 4,
    "train.learning_rate": 1e-2,
    "algo.group_size": 4,
    "sampling.max_new_tokens": 4,
    "hardware.devices": 1,
    "hardware.dtype": "float32",
}


def by_sequence(t):
    def total(x):
        return jax.ops.segment_sum(x, t.sequence, len(x))[t.sequence]

    ratio = jnp.exp(total(t.log_probs - t.old_log_probs) / total(jnp.ones_like(t.log_probs)))
    return -jnp.minimum(ratio * t.advantages, jnp.clip(ratio, 0.8, 1.2) * t.advantages)


def centred(rewards):
    return rewards - rewards.mean(axis=1, keepdims=True)


@pytest.fixture
def train(tiny_model):
    def run(settings=None, **arguments):
        return list(Trainer(tiny_model, rewards=varying, settings=SETTINGS | (settings or {}), **arguments).steps())

    return run


@pytest.mark.parametrize("devices", [1, 4])
def test_functions_that_equal_the_built_in_ones_train_alike(devices, train):
    settings = {"algo.minibatches": 2, "hardware.devices": devices}
    built_in = train(settings | {"algo.ratio_level": "sequence", "algo.advantage": "centred"})
    own = train(settings, loss=by_sequence, advantage=centred)
    for name in ("loss", "grad_norm", "reward", "clipped"):
        assert [step[name] for step in own] == pytest.approx([step[name] for step in built_in], rel=1e-3, abs=1e-6)


def test_a_loss_gets_the_reference_and_the_samplers_log_probs(train):
    def distances(t):
        return jnp.abs(t.sampler_log_probs - t.old_log_probs) + (t.reference_log_probs - t.log_probs) ** 2

    (step,) = train({"algo.kl_coef": 0, "train.steps": 1}, loss=distances)
    assert step["loss"] < 1e-4 and step["kl"] is not None


def test_a_run_goes_on_only_with_functions_that_give_the_same_values(train, tmp_path):
    scale = {"loss": 1.0, "advantage": 1.0}
    own = {
        "loss": lambda t: -scale["loss"] * t.advantages * t.log_probs,
        "advantage": lambda rewards: scale["advantage"] * centred(rewards),
    }
    train({"train.steps": 1}, run_dir=tmp_path, **own)
    for name in scale:
        scale[name] = -1.0
        with pytest.raises(InputError, match=f"another {name} function"):
            train(run_dir=tmp_path, **own)
        scale[name] = 1.0
    assert len(train(run_dir=tmp_path, **own)) == 1


@pytest.mark.parametrize(
    ("key", "function", "message"),
    [
        ("loss", lambda t: t.log_probs.sum(), "a loss for each token"),
        ("loss", lambda t: t.logprobs, "AttributeError"),
        ("loss", lambda t: np.exp(t.log_probs), "jax.numpy"),
        ("loss", lambda t: t.old_log_probs, "no gradient"),
        ("loss", lambda t: t.log_probs * t.advantages / t.advantages.std(), "micro-batches"),
        ("loss", lambda t: t.log_probs * (-t.log_probs >= jnp.quantile(-t.log_probs, 0.8)), "micro-batches"),
        ("loss", lambda t: t.log_probs / len(t.log_probs), "micro-batches"),
        ("advantage", lambda rewards: rewards + np.random.random(), "called again"),
        ("advantage", lambda rewards: rewards.ravel(), "shape"),
        ("advantage", lambda rewards: jnp.divide(centred(rewards), rewards.std(axis=1, keepdims=True)), "not finite"),
    ],
)
def test_a_faulty_function_is_refused(key, function, message):
    with pytest.raises(InputError, match=message):
        load_algorithm(AlgoConfig(**{key: "mine:f"}), {"mine:f": function})


def test_the_reference_is_loaded_for_any_loss_that_reads_it():
    def rarely(t):
        return jnp.where(t.advantages == 0, t.reference_log_probs, t.advantages) * t.log_probs

    config = AlgoConfig(loss="mine:f", kl_coef=0.0)
    assert [load_algorithm(config, {"mine:f": f}).needs_reference for f in (rarely, by_sequence)] == [True, False]


def test_a_sample_with_no_reward_is_no_member_of_its_group():
    advantage = load_algorithm(AlgoConfig(advantage="mine:f"), {"mine:f": centred}).advantage
    assert advantage(np.array([[1, np.nan, 0], [np.nan] * 3])).tolist() == [[0.5, 0, -0.5], [0, 0, 0]]


def test_methods_take_functions_from_python_and_from_a_module(tiny_model, tmp_path, undrawn):
    methods = {
        "a": {"algo.loss": by_sequence, "reward.function": varying},
        "b": {"algo.loss": "examples.custom_loss:gentle"},
    }
    settings = SETTINGS | {"study": "compare", "study.methods": methods, "train.steps": 1, "algo.overlong_buffer": 2}
    found = audit(tiny_model, settings=settings, run_dir=tmp_path)["comparison"]["methods"]
    assert found["a"]["settings"]["algo.loss"] == "python:by_sequence"
    (a,), (b,) = (runs.rows(tmp_path, arm=f"{name}-standard") for name in "ab")
    assert "reward/varying" in a and b["reward"] == b["reward/overlong"] < -0.8


def test_cispo_caps_the_weight_and_keeps_the_gradient():
    settings = {"surrogate": "cispo", "clip_high": 4.0, "advantages": 2.0, "old": -3.0}
    _, slope = loss_and_gradient([-3 + math.log(2), -3 + math.log(9)], **settings)
    assert slope.tolist() == pytest.approx([-4, -10], rel=1e-5)


def test_the_samplers_ratio_weights_a_token_up_to_its_cap():
    _, slope = loss_and_gradient([0.0, 0.0], advantages=1.0, sampler=np.log([0.8, 0.1]), sampler_ratio_cap=2.0)
    assert slope.tolist() == pytest.approx([-1.25, -2])


def test_the_entropy_bonus_has_the_entropys_gradient_in_expectation():
    logits = jnp.array([0.3, -1.0, 2.0])
    log_probs, pull_back = jax.vjp(jax.nn.log_softmax, logits)
    _, slope = loss_and_gradient(log_probs, old=log_probs, weights=jnp.exp(log_probs), entropy_coef=1.0)
    expected = jax.grad(lambda x: jnp.sum(jax.nn.softmax(x) * jax.nn.log_softmax(x)))(logits)
    np.testing.assert_allclose(pull_back(slope)[0], expected, atol=1e-6)


def test_batch_scaling_divides_by_the_sd_of_all_rewards():
    rewards = np.array([[0.0, 1.0], [3.0, 3.0]])
    np.testing.assert_allclose(group_advantages(rewards, "batch_standardised"), [[-1 / 3, 1 / 3], [0, 0]])


def test_adams_settings_reach_the_update(train):
    still, moving = (train({"train.adam_epsilon": epsilon})[1]["kl"] for epsilon in (1e6, 1e-8))
    assert still < 1e-8 < 1e-4 < moving
