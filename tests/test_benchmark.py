import pytest

from grpo_jax.models.architecture import parse_architecture
from scripts.benchmark.arithmetic import (
    Machine,
    Rollout,
    compare,
    decoding_bytes,
    forward_flops,
    restart_delays,
    spread,
    step_figures,
)
from scripts.benchmark.jax_meters import covered
from tests.checkpoints import CONFIGS, random_tensors

CONFIG = CONFIGS["qwen2-untied"]
MODEL = parse_architecture(CONFIG)
MATRICES = {name: tensor.size for name, tensor in random_tensors(CONFIG).items() if tensor.ndim == 2}
LAYERS, HEAD = sum(size for name, size in MATRICES.items() if ".layers." in name), MATRICES["lm_head.weight"]
# Prompts of 3 and 5 tokens, each with two completions of 3.
ROLLOUT = Rollout(prompt_lengths=[3, 5], samples=2, completion_tokens=12, longest_completion=3)


def test_a_pass_counts_each_prompt_once_and_no_last_token():
    tokens, predictions = 3 + 5 + 4 * 2, 2 + 4 * 2
    pairs = (1 + 2 + 3) + 2 * (4 + 5) + (1 + 2 + 3 + 4 + 5) + 2 * (6 + 7)
    layers, products, width = 2, 2, 32
    expected = 2 * (LAYERS * tokens + HEAD * predictions + layers * products * width * pairs)
    assert forward_flops(MODEL, ROLLOUT) == expected


def test_decoding_reads_the_weights_once_a_position_and_a_prompt_once_a_group():
    cached_tokens, values_a_token = 2 * (3 + 5) + 4 * (1 + 2), 2 * 2 * 16
    values = 3 * (LAYERS + HEAD) + cached_tokens * values_a_token
    assert decoding_bytes(MODEL, ROLLOUT, "float32") == 4 * values
    assert decoding_bytes(MODEL, ROLLOUT, "bfloat16") == 2 * values


def test_shares_and_rates_leave_out_compilation():
    # A pass takes this machine one second, and decoding's reads half of one.
    machine = Machine(
        platform="cpu",
        device="cpu",
        dtype="float32",
        flops_per_second=forward_flops(MODEL, ROLLOUT),
        bytes_per_second=2 * decoding_bytes(MODEL, ROLLOUT, "float32"),
    )
    step = {"step_seconds": 13, "compile_seconds": 3, "sample_seconds": 5, "sample_compile_seconds": 1}
    step |= {"gradient_seconds": 6, "completion_tokens": 12, "longest_completion": 3}
    figures = step_figures(step, model=MODEL, prompt_lengths=[3, 5], samples=2, machine=machine, trains=True)
    assert figures == pytest.approx(
        {
            "raw_seconds": 13,
            "compile_seconds": 3,
            "seconds": 10,
            "sample_seconds": 4,
            "update_seconds": 6,
            "gradient_seconds": 6,
            "completion_tokens": 12,
            "tokens_per_second": 1.2,
            "sampled_tokens_per_second": 3,
            "product_share": 5 / 10,
            "update_product_share": 4 / 6,
            "sampling_product_share": 1 / 4,
            "sampling_bandwidth_share": 0.5 / 4,
        }
    )


def test_comparisons_allow_for_unequal_token_counts():
    ours = {"raw_seconds": 15, "seconds": 10, "completion_tokens": 100, "tokens_per_second": 10, "peak_gb": 3}
    other = {"raw_seconds": 40, "seconds": 40, "completion_tokens": 200, "tokens_per_second": 5, "peak_gb": 4}
    assert compare(ours, other) == {"time": 0.25, "raw_time": 0.375, "time_per_token": 0.5, "memory": 0.75}
    assert restart_delays(ours, first={"seconds": 11}, steady=other) == {
        "behind_steady": -25,
        "behind_steady_at_equal_tokens": -5,
        "behind_first_less_compilation": 4,
    }


def test_rounds_give_a_median_with_the_least_and_the_most():
    assert spread([{"time": 0.5}, {"time": 0.9}, {"time": 0.4}]) == {"time": (0.5, 0.4, 0.9)}


def test_compilation_that_nests_or_overlaps_counts_once_and_only_within_the_step():
    spans = [(12, 13), (11, 15), (14, 16), (0, 5), (9, 10.5), (19, 25), (30, 31)]
    assert covered(spans, 10, 20) == 0.5 + 5 + 1
