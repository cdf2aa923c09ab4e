"""What the work needs of a machine, counted alike for every side, and the figures that follow from a side's times."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grpo_jax.models.architecture import Architecture

Figures = dict[str, float]
Spreads = dict[str, tuple[float, float, float]]
PHASES = ("reference_seconds", "gradient_seconds", "optimiser_seconds")
# The reference's forward pass, the policy's, and a backward pass of twice their cost.
UPDATE_PASSES = 4


@dataclass(frozen=True, kw_only=True)
class Machine:
    platform: str
    device: str
    dtype: str
    flops_per_second: float
    bytes_per_second: float


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """Attention is counted as if every completion had the mean length, which errs a little low."""

    prompt_lengths: Sequence[int]
    samples: int
    completion_tokens: float
    longest_completion: float

    @property
    def fed(self) -> float:
        """The tokens of a completion that go through the model: all but its last."""
        return self.completion_tokens / (len(self.prompt_lengths) * self.samples) - 1


def forward_flops(model: Architecture, rollout: Rollout) -> float:
    """One pass: each prompt once, no padding, causal attention, and logits only where a token is predicted."""
    prompts, fed = rollout.prompt_lengths, rollout.fed
    fed_tokens = len(prompts) * rollout.samples * fed
    pairs = sum(_triangle(prompt) + rollout.samples * (fed * prompt + _triangle(fed)) for prompt in prompts)
    dense = _layer_weights(model) * (sum(prompts) + fed_tokens)
    head = model.vocab_size * model.width * (len(prompts) + fed_tokens)
    attention = 2 * model.layers * model.heads * model.head_dim * pairs
    return 2 * (dense + head + attention)


def decoding_bytes(model: Architecture, rollout: Rollout, dtype: str) -> float:
    """With all completions in one batch, a position reads the weights once, and a group its prompt's cache once."""
    fed = rollout.fed
    weights = (_layer_weights(model) + model.vocab_size * model.width) * rollout.longest_completion
    cached_tokens = sum(fed * prompt + rollout.samples * _triangle(fed) for prompt in rollout.prompt_lengths)
    cache = 2 * model.layers * model.kv_heads * model.head_dim * cached_tokens
    return (weights + cache) * {"float32": 4, "bfloat16": 2}[dtype]


def step_figures(
    step: Mapping[str, float],
    *,
    model: Architecture,
    prompt_lengths: Sequence[int],
    samples: int,
    machine: Machine,
    trains: bool,
) -> Figures:
    """Times are less compilation, but for `raw_seconds` and the PHASES."""
    tokens, compiling = step["completion_tokens"], step.get("compile_seconds", 0.0)
    rollout = Rollout(
        prompt_lengths=prompt_lengths,
        samples=samples,
        completion_tokens=tokens,
        longest_completion=step["longest_completion"],
    )
    one_pass = forward_flops(model, rollout) / machine.flops_per_second
    seconds = step["step_seconds"] - compiling
    sampling = step["sample_seconds"] - step.get("sample_compile_seconds", 0.0)
    figures = {
        "raw_seconds": step["step_seconds"],
        "compile_seconds": compiling,
        "seconds": seconds,
        "completion_tokens": tokens,
        "tokens_per_second": tokens / seconds,
        "sampling_product_share": one_pass / sampling,
        "sampling_bandwidth_share": decoding_bytes(model, rollout, machine.dtype) / machine.bytes_per_second / sampling,
    }
    if trains:
        figures |= {
            "sample_seconds": sampling,
            "update_seconds": seconds - sampling,
            **{phase: step[phase] for phase in PHASES if phase in step},
            "sampled_tokens_per_second": tokens / sampling,
            "product_share": (1 + UPDATE_PASSES) * one_pass / seconds,
            "update_product_share": UPDATE_PASSES * one_pass / (seconds - sampling),
        }
    return figures


def medians(steps: Sequence[Figures]) -> Figures:
    return {name: statistics.median(step[name] for step in steps) for name in steps[0]}


def spread(rounds: Sequence[Figures]) -> Spreads:
    """Each figure's median, least and most."""
    return {
        name: (middle, min(one[name] for one in rounds), max(one[name] for one in rounds))
        for name, middle in medians(rounds).items()
    }


def compare(figures: Figures, other: Figures) -> Figures:
    """The first as a multiple of the second."""
    return {
        "time": figures["seconds"] / other["seconds"],
        "raw_time": figures["raw_seconds"] / other["raw_seconds"],
        "time_per_token": other["tokens_per_second"] / figures["tokens_per_second"],
        "memory": figures["peak_gb"] / other["peak_gb"],
    }


def restart_delays(again: Figures, first: Figures, steady: Figures) -> Figures:
    """The seconds by which a second start's first step, compilation included, is behind three kinds of steady one."""
    return {
        "behind_steady": again["raw_seconds"] - steady["seconds"],
        "behind_steady_at_equal_tokens": again["raw_seconds"]
        - again["completion_tokens"] / steady["tokens_per_second"],
        "behind_first_less_compilation": again["raw_seconds"] - first["seconds"],
    }


def _layer_weights(model: Architecture) -> int:
    return model.layers * model.width * (2 * (model.heads + model.kv_heads) * model.head_dim + 3 * model.mlp_width)


def _triangle(length: float) -> float:
    return length * (length + 1) / 2
