"""Samples a token from logits, with temperature, top-k and top-p."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from grpo_jax.errors import require

BUCKET = 128
DIGIT_BITS = 2
DIGITS = range(1, 2**DIGIT_BITS)
# Its exponential is 0, and unlike -inf it can be multiplied by that.
NEGLIGIBLE_LOG_PROB = -200.0


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How completions are sampled.

    Temperature 0 is greedy. top_k 0 and top_p 1 are off. A completion ends with the first of the `stop` strings.
    """

    max_new_tokens: int = 256
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(self.max_new_tokens >= 1, f"max_new_tokens must be at least 1, not {self.max_new_tokens}.")
        require(0 <= self.temperature < math.inf, f"temperature must be 0 or more, not {self.temperature}.")
        require(self.top_k >= 0, f"top_k must be 0 (off) or more, not {self.top_k}.")
        require(0 < self.top_p <= 1, f"top_p must be above 0 and at most 1, not {self.top_p}.")
        require(all(isinstance(text, str) and text for text in self.stop), "stop must list strings that are not empty.")

    @property
    def prompt_room(self) -> int:
        """The longest prompt that is to be expected, or 0 outside training, where nothing is known."""
        return 0


class SampledToken(NamedTuple):
    """A token, its log-prob and the entropy: both at the temperature (1 if greedy), and before top-k and top-p."""

    token: Int[Array, ""]
    log_prob: Float[Array, ""]
    entropy: Float[Array, ""]


def choose_token(logits: Float[Array, " vocab"], key: PRNGKeyArray, decoding: SamplingParams) -> SampledToken:
    logits = logits.astype(jnp.float32) / (decoding.temperature or 1.0)
    token = _draw(_truncate(logits, decoding), key) if decoding.temperature else jnp.argmax(logits)
    buckets = _in_buckets(logits)
    log_normaliser = jax.nn.logsumexp(jax.nn.logsumexp(buckets, axis=1))
    log_probs = jnp.maximum(buckets - log_normaliser, NEGLIGIBLE_LOG_PROB)
    return SampledToken(token, logits[token] - log_normaliser, -(jnp.exp(log_probs) * log_probs).sum(axis=1).sum())


def _truncate(logits: Float[Array, " vocab"], decoding: SamplingParams) -> Float[Array, " vocab"]:
    if 0 < decoding.top_k < len(logits):
        bits = jnp.where(logits == 0, 0, logits).view(jnp.uint32)
        ranks = jnp.where(logits < 0, ~bits, bits | np.uint32(1 << 31))
        logits = jnp.where(_best(ranks, lambda _: 1, decoding.top_k), logits, -jnp.inf)
    if decoding.top_p < 1:
        # The bits of positive floats are in their order.
        ranks = jax.nn.softmax(logits).view(jnp.uint32)
        logits = jnp.where(_best(ranks, lambda bits: bits.view(jnp.float32), decoding.top_p), logits, -jnp.inf)
    return logits


def _best(ranks: UInt32[Array, " vocab"], weigh: Callable[[Array], ArrayLike], total: float) -> Bool[Array, " vocab"]:
    """Masks in the fewest tokens of the highest ranks whose weights reach `total`, and any that tie with the last.

    The last one's rank is found digit by digit, in a fixed number of passes. A sort costs more than a decoding step.
    """

    def add_digit(index: Array, least: Array) -> Array:
        unit = jnp.uint32(1) << (32 - DIGIT_BITS * (index + 1)).astype(jnp.uint32)
        reached = [jnp.where(ranks >= least + digit * unit, weigh(ranks), 0).sum() >= total for digit in DIGITS]
        return least + unit * jnp.sum(jnp.array(reached), dtype=jnp.uint32)

    return ranks >= jax.lax.fori_loop(0, 32 // DIGIT_BITS, add_digit, jnp.uint32(0))


def _draw(logits: Float[Array, " vocab"], key: PRNGKeyArray) -> Int[Array, ""]:
    """Samples exactly in two stages, a bucket and then a token in it, which needs a hundredth of the random numbers."""
    buckets = _in_buckets(logits)
    noise = jax.random.gumbel(key, (len(buckets) + BUCKET,), mode="high")
    bucket = jnp.argmax(jax.nn.logsumexp(buckets, axis=1) + noise[BUCKET:])
    return bucket * BUCKET + jnp.argmax(buckets[bucket] + noise[:BUCKET])


def _in_buckets(logits: Float[Array, " vocab"]) -> Float[Array, "buckets bucket"]:
    return jnp.pad(logits, (0, -len(logits) % BUCKET), constant_values=-jnp.inf).reshape(-1, BUCKET)
