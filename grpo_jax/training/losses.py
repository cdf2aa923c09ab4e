"""The GRPO family's loss, as pure functions of flat arrays with one entry for each sampled token."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from grpo_jax.errors import require

Tokens = Float[Array, " tokens"]
Aggregation = Literal["sequence_mean", "token_mean", "sequence_sum", "constant"]
KLEstimator = Literal["k2", "k3", "k3_ratio"]
LARGEST_LOG_RATIO = 20.0


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The options of the policy loss: its surrogate, clipping and KL penalty."""

    ratio_level: Literal["token", "sequence"] = "token"
    surrogate: Literal["clipped", "reinforce"] = "clipped"
    clip_low: float = 0.2
    clip_high: float = 0.2
    kl_coef: float = 0.01
    kl_estimator: KLEstimator = "k3"

    def __post_init__(self) -> None:
        require(self.kl_coef >= 0, f"algo.kl_coef must be 0 or more, not {self.kl_coef}.")
        require(0 < self.clip_low <= 1, f"algo.clip_low must be above 0 and at most 1, not {self.clip_low}.")
        require(self.clip_high > 0, f"algo.clip_high must be above 0, not {self.clip_high}.")


class LossInputs(NamedTuple):
    """All that the loss needs beside the policy's log-probs. A token of weight 0 is masked."""

    weights: Tokens
    advantages: Tokens
    sequence: Int[Array, " tokens"]
    old_log_probs: Tokens
    reference_log_probs: Tokens


def policy_loss(log_probs: Tokens, targets: LossInputs, objective: LossConfig) -> tuple[Float[Array, ""], Tokens]:
    """Σ weight · (surrogate + β · KL), and which tokens the clip took the gradient from.

    clipped:    −min(ρ A, clip(ρ, 1 − ε_low, 1 + ε_high) A), where ρ = π / π_old of the token or, at the sequence level,
                its geometric mean over the completion
    reinforce:  −A log π
    """
    live = targets.weights != 0
    log_ratio = _bounded(log_probs - targets.old_log_probs, live)
    if objective.surrogate == "reinforce":
        losses, clipped = -targets.advantages * jnp.where(live, log_probs, 0), jnp.zeros_like(live)
    else:
        by_sequence = objective.ratio_level == "sequence"
        ratio = jnp.exp(_sequence_mean(log_ratio, targets.sequence, live) if by_sequence else log_ratio)
        plain = ratio * targets.advantages
        capped = jnp.clip(ratio, 1 - objective.clip_low, 1 + objective.clip_high) * targets.advantages
        clipped = capped < plain
        losses = -jnp.where(clipped, capped, plain)
    if objective.kl_coef:
        to_reference = _bounded(targets.reference_log_probs - log_probs, live)
        losses += objective.kl_coef * kl_estimate(to_reference, log_ratio, objective.kl_estimator)
    return jnp.sum(targets.weights * losses), clipped


def kl_estimate(to_reference: Tokens, log_ratio: Tokens, estimator: KLEstimator) -> Tokens:
    """With d = log π_ref − log π:  k2 = d² / 2;  k3 = exp(d) − 1 − d;  k3_ratio = k3 · π / π_old.

    In expectation k3 has the gradient of KL(π_ref ‖ π), and the other two that of KL(π ‖ π_ref). k1 = −d is not
    offered: as a loss its expected gradient is zero.
    """
    if estimator == "k2":
        return to_reference**2 / 2
    k3 = jnp.expm1(to_reference) - to_reference
    return k3 * jnp.exp(log_ratio) if estimator == "k3_ratio" else k3


def token_weights(
    lengths: Int[np.ndarray, " sequences"], aggregation: Aggregation, max_length: int
) -> Float[np.ndarray, " sequences"]:
    """The weight of each token of each sequence of one update; a masked sequence has length 0.

    The denominators are those of the whole update, so micro-batches' gradients only need adding up.
    """
    sequences = np.count_nonzero(lengths)
    denominator = {
        "sequence_mean": sequences * lengths,
        "token_mean": lengths.sum(),
        "sequence_sum": sequences,
        "constant": sequences * max_length,
    }[aggregation]
    return (lengths > 0) / np.maximum(denominator, 1)


def _bounded(log_ratio: Tokens, live: Bool[Array, " tokens"]) -> Tokens:
    """Masked and clamped before any exp, since 0 · inf is NaN."""
    return jnp.clip(jnp.where(live, log_ratio, 0), -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)


def _sequence_mean(values: Tokens, sequence: Int[Array, " tokens"], live: Bool[Array, " tokens"]) -> Tokens:
    totals, counts = (jax.ops.segment_sum(x, sequence, len(values)) for x in (values, live.astype(values.dtype)))
    return (totals / jnp.maximum(counts, 1))[sequence]
