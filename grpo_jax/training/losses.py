"""The GRPO family's loss, as pure functions of flat arrays with one entry for each sampled token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from grpo_jax.errors import require

Tokens = Float[Array, " tokens"]
Aggregation = Literal["sequence_mean", "token_mean", "sequence_sum", "constant"]
KLEstimator = Literal["k2", "k3", "k3_ratio"]
LARGEST_LOG_RATIO = 20.0


class SampledTokens(NamedTuple):
    """What a loss is computed from. `sequence` is the same for the tokens of one completion, and below their number."""

    log_probs: Tokens
    old_log_probs: Tokens
    sampler_log_probs: Tokens
    reference_log_probs: Tokens
    advantages: Tokens
    sequence: Int[Array, " tokens"]


TokenLoss = Callable[[SampledTokens], Tokens]


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The options of the policy loss: its surrogate, clipping, KL penalty and entropy bonus.

    With `sampler_ratio_cap`, each token's surrogate is weighted by π_old / π_sampler, up to that cap.
    """

    ratio_level: Literal["token", "sequence"] = "token"
    surrogate: Literal["clipped", "reinforce", "cispo"] = "clipped"
    clip_low: float = 0.2
    clip_high: float = 0.2
    kl_coef: float = 0.01
    kl_estimator: KLEstimator = "k3"
    entropy_coef: float = 0.0
    sampler_ratio_cap: float | None = None

    def __post_init__(self) -> None:
        require(self.kl_coef >= 0, f"algo.kl_coef must be 0 or more, not {self.kl_coef}.")
        require(0 < self.clip_low <= 1, f"algo.clip_low must be above 0 and at most 1, not {self.clip_low}.")
        require(self.clip_high > 0, f"algo.clip_high must be above 0, not {self.clip_high}.")
        cap = self.sampler_ratio_cap
        require(cap is None or cap >= 1, f"algo.sampler_ratio_cap must be at least 1, not {cap}.")

    @property
    def needs_advantage(self) -> bool:
        """Whether a completion with no advantage has no gradient, and so can be left out."""
        return not (self.kl_coef or self.entropy_coef)

    def token_losses(self, t: SampledTokens) -> Tokens:
        """The surrogate, where ρ = π / π_old of the token or, at the sequence level, its completion's geometric mean.

        clipped:    −min(ρ A, clip(ρ, 1 − ε_low, 1 + ε_high) A)
        cispo:      −min(ρ, 1 + ε_high) A log π, with no gradient through ρ
        reinforce:  −A log π
        """
        if self.surrogate == "reinforce":
            return -t.advantages * t.log_probs
        log_ratio = _bounded(t.log_probs - t.old_log_probs)
        ratio = jnp.exp(_sequence_mean(log_ratio, t.sequence) if self.ratio_level == "sequence" else log_ratio)
        if self.surrogate == "cispo":
            return -jax.lax.stop_gradient(jnp.minimum(ratio, 1 + self.clip_high)) * t.advantages * t.log_probs
        plain, capped = ratio * t.advantages, jnp.clip(ratio, 1 - self.clip_low, 1 + self.clip_high) * t.advantages
        return -jnp.where(capped < plain, capped, plain)


@dataclass(frozen=True, kw_only=True)
class CustomLoss(LossConfig):
    """A loss whose surrogate is the user's `function`.

    Compiled programs are kept by their loss. With `probe`, a function whose globals have changed is another loss.
    """

    function: TokenLoss
    probe: tuple[float, ...]

    @property
    def needs_advantage(self) -> bool:
        return False

    def token_losses(self, t: SampledTokens) -> Tokens:
        return self.function(t)


class LossInputs(NamedTuple):
    """All that the loss needs beside the policy's log-probs. A token of weight 0 is masked."""

    weights: Tokens
    advantages: Tokens
    sequence: Int[Array, " tokens"]
    old_log_probs: Tokens
    reference_log_probs: Tokens
    sampler_log_probs: Tokens


def policy_loss(log_probs: Tokens, targets: LossInputs, objective: LossConfig) -> tuple[Float[Array, ""], Tokens]:
    """Σ weight · (surrogate + β · KL − the entropy bonus), and the tokens that a clip took the gradient from."""
    live, given = targets.weights != 0, targets._asdict() | {"log_probs": log_probs}
    # A masked token becomes a completion of its own, of zeros, so that no surrogate has to know of padding.
    t = SampledTokens._make(
        jnp.where(live, given[name], jnp.arange(len(live)) if name == "sequence" else 0)
        for name in SampledTokens._fields
    )
    losses, pull_back = jax.vjp(lambda x: objective.token_losses(t._replace(log_probs=x)), t.log_probs)
    clipped = (t.advantages != 0) & (pull_back(jnp.ones_like(losses))[0] == 0)
    log_ratio = _bounded(t.log_probs - t.old_log_probs)
    if objective.sampler_ratio_cap:
        losses *= jnp.minimum(jnp.exp(_bounded(t.old_log_probs - t.sampler_log_probs)), objective.sampler_ratio_cap)
    if objective.kl_coef:
        to_reference = _bounded(t.reference_log_probs - t.log_probs)
        losses += objective.kl_coef * kl_estimate(to_reference, log_ratio, objective.kl_estimator)
    if objective.entropy_coef:  # In expectation ρ log π is minus the entropy, and so is its gradient.
        losses += objective.entropy_coef * jnp.exp(log_ratio) * jax.lax.stop_gradient(t.log_probs)
    return jnp.sum(jnp.where(live, targets.weights * losses, 0)), clipped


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


def _bounded(log_ratio: Tokens) -> Tokens:
    return jnp.clip(log_ratio, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)


def _sequence_mean(values: Tokens, sequence: Int[Array, " tokens"]) -> Tokens:
    totals, counts = (jax.ops.segment_sum(x, sequence, len(values)) for x in (values, jnp.ones_like(values)))
    return (totals / jnp.maximum(counts, 1))[sequence]
