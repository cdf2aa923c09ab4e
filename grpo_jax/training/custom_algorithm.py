"""A user's own loss and advantage function, which are tried on made-up inputs before any training."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np

from grpo_jax.errors import InputError, require
from grpo_jax.runtime.importing import import_function
from grpo_jax.training.advantages import Advantage, Rewards, group_advantages
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.losses import CustomLoss, LossConfig, SampledTokens, TokenLoss

# Functions that Python gave, by the names that the settings have for them.
Functions = Mapping[str, Callable[..., Any]]
SEQUENCES, LENGTH, PADDING = 8, 6, 25


@dataclass(frozen=True, kw_only=True)
class LossAndAdvantage:
    """The two functions that make up a relative of GRPO. `probes` has what the user's own gave for fixed inputs."""

    loss: LossConfig
    advantage: Callable[[Rewards], Rewards]
    needs_reference: bool
    probes: dict[str, list[float]]


def load_algorithm(config: AlgoConfig, functions: Functions) -> LossAndAdvantage:
    loss, needs_reference, probes = config.objective, bool(config.kl_coef), {}
    if config.loss:
        token_loss = functions.get(config.loss) or import_function(config.loss, "algo.loss")
        probes["loss"], reads_reference = _try_loss(token_loss, f"The loss {config.loss}")
        loss = CustomLoss(**asdict(loss), function=token_loss, probe=tuple(probes["loss"]))
        needs_reference |= reads_reference
    advantage: Callable[[Rewards], Rewards] = partial(group_advantages, kind=config.advantage)  # type: ignore[arg-type]
    if config.advantage not in get_args(Advantage):
        own = functions.get(config.advantage) or import_function(config.advantage, "algo.advantage")
        advantage = partial(_custom_advantages, own, f"The advantage function {config.advantage}")
        rewards = _made_up(4 * config.group_size, 1).reshape(4, -1)
        rewards[2], rewards[3] = rewards[2] > 0.5, 1
        require(
            np.array_equal(advantage(rewards), advantage(rewards)),
            f"The advantage function {config.advantage} gives other values when it is called again. A state would pass "
            "from arm to arm and be lost on resuming, so it may depend only on its argument.",
        )
        probes["advantage"] = [_summary(advantage(rewards))]
    return LossAndAdvantage(loss=loss, advantage=advantage, needs_reference=needs_reference, probes=probes)


def _custom_advantages(function: Callable[[Rewards], Any], title: str, rewards: Rewards) -> Rewards:
    """A sample to which no reward applied is shown as its group's mean, and gets no advantage."""
    applies = ~np.isnan(rewards)
    means = np.nansum(rewards, axis=1, keepdims=True) / np.maximum(1, applies.sum(axis=1, keepdims=True))
    try:
        advantages = np.asarray(function(np.where(applies, rewards, means)), np.float64)
    except Exception as error:
        raise InputError(f"{title} raised {type(error).__name__} ({error}).") from error
    require(
        advantages.shape == rewards.shape,
        f"{title} returned the shape {advantages.shape}. Return that of the rewards, [groups, samples].",
    )
    require(
        np.isfinite(advantages).all(),
        f"{title} returned a value that is not finite. A group's rewards may all be equal, so add a small number to an "
        "SD before you divide by it.",
    )
    return np.where(applies, advantages, 0)


def _try_loss(function: TokenLoss, title: str) -> tuple[list[float], bool]:
    """Returns a summary of its values and its gradient, and whether it reads the reference's log-probs."""

    def total(log_probs: jax.Array, tokens: SampledTokens) -> tuple[jax.Array, jax.Array]:
        losses = function(tokens._replace(log_probs=log_probs))
        require(
            jnp.shape(losses) == log_probs.shape,
            f"{title} returned the shape {jnp.shape(losses)}. Return a loss for each token, and leave their sum to "
            "algo.aggregation.",
        )
        return losses.sum(), losses

    traced = jax.jit(jax.grad(total, has_aux=True))

    def outputs(tokens: SampledTokens) -> np.ndarray:
        try:
            return np.array(traced(tokens.log_probs, tokens), np.float64)
        except InputError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{title} raised {type(error).__name__} ({cause}). Write it with jax.numpy, as a function of one "
                f"argument that has {', '.join(SampledTokens._fields)}."
            ) from error

    tokens = _made_up_tokens()
    found = outputs(tokens)
    require(np.isfinite(found).all(), f"{title} gave a value or a gradient that is not finite.")
    require(found[0].any(), f"{title} has no gradient. It has to depend on log_probs.")
    for start in range(0, SEQUENCES * LENGTH, LENGTH):
        own = slice(start, start + LENGTH)
        alone = SampledTokens._make(np.pad(values[own], (0, PADDING)) for values in map(np.asarray, tokens))
        sequence = np.concatenate([np.zeros(LENGTH), LENGTH + np.arange(PADDING)]).astype(np.int32)
        require(
            np.allclose(outputs(alone._replace(sequence=jnp.asarray(sequence)))[:, :LENGTH], found[:, own], 1e-4, 1e-6),
            f"{title} lets one completion's loss depend on others, and so on how a batch is cut into micro-batches. "
            "Sum only within a completion, by sequence, and compare completions in the advantage function.",
        )
    try:
        jax.eval_shape(function, tokens._replace(reference_log_probs=None))  # type: ignore[arg-type]
    except Exception:
        return list(map(_summary, found)), True
    return list(map(_summary, found)), False


@cache
def _made_up_tokens() -> SampledTokens:
    """Its completions have ratios from very near 1 to far from it, so that any clip shows."""
    log_probs, *noise = (_made_up(SEQUENCES * LENGTH, part) for part in range(5))
    spread = np.repeat(np.geomspace(6, 1e-3, SEQUENCES), LENGTH)
    old, sampler, reference = (np.minimum(0, -6 * log_probs + spread * (part - 0.5)) for part in noise[:3])
    advantages = np.repeat((-1) ** np.arange(SEQUENCES) * (0.5 + noise[3][:SEQUENCES]), LENGTH)
    values = (jnp.asarray(part, jnp.float32) for part in (-6 * log_probs, old, sampler, reference, advantages))
    return SampledTokens._make([*values, jnp.repeat(jnp.arange(SEQUENCES) * LENGTH, LENGTH)])


def _made_up(count: int, seed: int) -> np.ndarray:
    return np.random.RandomState(seed).random_sample(count)  # This generator's numbers never change.


def _summary(values: np.ndarray) -> float:
    """A weighted sum with no terms to cancel, so that another machine's rounding hardly changes it."""
    flat = values.ravel()
    return float(np.abs(flat) @ np.where(flat > 0, _made_up(flat.size, 98), _made_up(flat.size, 99)))
