"""From logits to a token."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from grpo_jax.errors import require

BUCKET = 128


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """Temperature 0 is greedy. top_k 0 and top_p 1 are off."""

    max_new_tokens: int = 256
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def __post_init__(self) -> None:
        require(self.max_new_tokens >= 1, f"max_new_tokens must be at least 1, not {self.max_new_tokens}.")
        require(0 <= self.temperature < math.inf, f"temperature must be 0 or more, not {self.temperature}.")
        require(self.top_k >= 0, f"top_k must be 0 (off) or more, not {self.top_k}.")
        require(0 < self.top_p <= 1, f"top_p must be above 0 and at most 1, not {self.top_p}.")


def choose_token(
    logits: Float[Array, " vocab"], key: PRNGKeyArray, decoding: Decoding
) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """A token and its log-prob at the temperature (1 if greedy) before top-k and top-p, as the trainer scores it."""
    logits = logits.astype(jnp.float32) / (decoding.temperature or 1.0)
    token = _draw(_truncate(logits, decoding), key) if decoding.temperature else jnp.argmax(logits)
    return token, logits[token] - jax.nn.logsumexp(jax.nn.logsumexp(_in_buckets(logits), axis=1))


def _truncate(logits: Float[Array, " vocab"], decoding: Decoding) -> Float[Array, " vocab"]:
    if not decoding.top_k and decoding.top_p == 1:
        return logits
    best = jax.lax.top_k(logits, min(decoding.top_k or len(logits), len(logits)))[0]
    if decoding.top_p < 1:
        probabilities = jax.nn.softmax(best)
        best = jnp.where(jnp.cumsum(probabilities) - probabilities < decoding.top_p, best, jnp.inf)
    return jnp.where(logits >= best.min(), logits, -jnp.inf)


def _draw(logits: Float[Array, " vocab"], key: PRNGKeyArray) -> Int[Array, ""]:
    """An exact draw in two stages, a bucket and then a token in it, which needs a hundredth of the random numbers."""
    buckets = _in_buckets(logits)
    noise = jax.random.gumbel(key, (len(buckets) + BUCKET,), mode="high")
    bucket = jnp.argmax(jax.nn.logsumexp(buckets, axis=1) + noise[BUCKET:])
    return bucket * BUCKET + jnp.argmax(buckets[bucket] + noise[:BUCKET])


def _in_buckets(logits: Float[Array, " vocab"]) -> Float[Array, "buckets bucket"]:
    return jnp.pad(logits, (0, -len(logits) % BUCKET), constant_values=-jnp.inf).reshape(-1, BUCKET)
