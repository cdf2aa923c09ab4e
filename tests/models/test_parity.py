"""Against values that scripts/make_golden.py took from transformers."""

import numpy as np
import pytest

from grpo_jax import InputError, load_policy
from grpo_jax.models.architecture import parse_architecture
from grpo_jax.models.rope import rotation_at
from tests.checkpoints import CONFIGS, ROPES, random_ids, write_checkpoint

IDS = random_ids(4097)


@pytest.mark.parametrize("name", CONFIGS)
def test_log_probs_and_greedy_tokens_are_those_of_transformers(name, golden, tmp_path):
    policy, expected = load_policy(write_checkpoint(tmp_path, CONFIGS[name], tokenizer=False)), golden("models")[name]
    np.testing.assert_allclose(policy.log_probs(IDS[:9], IDS[9:30]), expected["log_probs"], atol=1e-4)
    assert policy.generate([IDS[:9]], max_new_tokens=12, temperature=0.0)[0][0].token_ids == expected["greedy"]


@pytest.mark.parametrize(("name", "dtype", "tolerance"), [("llama3", "float32", 1e-4), ("qwen2-tied", "bfloat16", 0.1)])
def test_far_positions_are_told_apart(name, dtype, tolerance, golden, one_device, tmp_path):
    log_probs = load_policy(write_checkpoint(tmp_path, CONFIGS[name], tokenizer=False), dtype).log_probs(
        IDS[:1], IDS[1:]
    )
    for position, expected in golden("models")[name]["from_position"].items():
        assert log_probs[int(position)] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("name", ROPES)
def test_each_option_of_rope_scaling_turns_as_in_transformers(name, golden):
    expected = golden("ropes")[name]
    cos, sin = rotation_at(np.array([1]), parse_architecture(CONFIGS["qwen2-tied"] | ROPES[name]))
    np.testing.assert_allclose(np.arctan2(sin, cos)[0, 0, 0], expected["frequencies"], rtol=1e-5)
    np.testing.assert_allclose(np.hypot(sin, cos), expected["gain"], rtol=1e-6)


def test_real_weights_give_the_log_probs_and_greedy_tokens_of_transformers(golden, one_device):
    try:
        policy = load_policy("HuggingFaceTB/SmolLM2-135M-Instruct")
    except InputError as error:
        if "the hub did not serve it" not in str(error):
            raise
        pytest.skip(str(error))
    expected = golden("smollm2")
    np.testing.assert_allclose(
        policy.log_probs(expected["prompt"], expected["completion"]), expected["log_probs"], atol=1e-3
    )
    completion = policy.generate([expected["prompt"]], max_new_tokens=12, temperature=0.0)[0][0]
    assert completion.token_ids == expected["greedy"][: len(completion.token_ids)]
    assert len(completion.token_ids) == 12 or completion.token_ids[-1] == 2
