"""The user's own rewards: their weighted sum, checked before it can reach an update."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from grpo_jax.errors import InputError, require
from grpo_jax.grading.functions import RewardInputs, UserFunction

Reward = str | Callable[..., Any]

_LARGEST_FLOAT32 = 3.4e38


@dataclass(frozen=True, kw_only=True)
class RewardConfig:
    """The reward functions, each as module:name. With none, the grader's verdict is the reward.

    Weights are 1 unless given. `accept_edits` lets a run go on with a reward or a grader that now gives other values.
    `ignores_answer` says that the rewards are not meant to pay for what the built-in grader counts as right.
    """

    function: str | tuple[str, ...] | None = None
    weights: tuple[float, ...] | None = None
    accept_edits: bool = False
    ignores_answer: bool = False


@dataclass(frozen=True)
class WeightedRewards:
    """The user's reward functions by name, and their weights."""

    functions: dict[str, UserFunction]
    weights: tuple[float, ...]

    def with_reward(self, function: UserFunction) -> "WeightedRewards":
        """Adds a reward with a weight of 1."""
        name = function.name + "_" * (function.name in self.functions)
        return WeightedRewards(self.functions | {name: function}, (*self.weights, 1.0))

    def __call__(self, replies: RewardInputs) -> Float[np.ndarray, "replies rewards"]:
        """Returns each function's reward for each reply, with NaN where it does not apply."""
        started = [(function, function.start(replies)) for function in self.functions.values()]
        return np.array([self._numbers(function, values(), replies) for function, values in started]).T

    def values_of(self, function: UserFunction, replies: RewardInputs) -> list[float]:
        return self._numbers(function, function.start(replies)(), replies)

    def total(self, values: Float[np.ndarray, "*replies rewards"]) -> Float[np.ndarray, "*replies"]:
        """Returns the weighted sums, with NaN where no reward applies."""
        return np.where(np.isnan(values).all(axis=-1), np.nan, np.nansum(values * self.weights, axis=-1))

    def _numbers(self, function: UserFunction, values: list[Any], replies: RewardInputs) -> list[float]:
        may_pass = function.is_trl or len(self.functions) > 1
        for row, value in enumerate(values):
            if not (_is_finite_number(value) or (value is None and may_pass)):
                raise InputError(
                    f"{function.title} returned {value!r:.80} for {replies.describe(row)}. Return a finite number"
                    + (", or None where it does not apply." if may_pass else ".")
                )
        numbers = [math.nan if value is None else float(value) for value in values]
        function.remember(replies, numbers)
        return numbers


def load_rewards(
    config: RewardConfig, given: Reward | Sequence[Reward] | None = None, weights: Sequence[float] | None = None
) -> WeightedRewards | None:
    """Returns the rewards that the settings or Python's arguments name, if either does."""
    require(not (given and config.function), "Give rewards= or the setting reward.function, not both.")
    require(weights is None or config.weights is None, "Give reward_weights= or the setting reward.weights, not both.")
    chosen, weights = given or config.function or (), config.weights if weights is None else weights
    listed = [chosen] if isinstance(chosen, str) or not isinstance(chosen, Sequence) else chosen
    weights = [1.0] * len(listed) if weights is None else weights
    require(
        np.ndim(weights) == 1 and len(weights) == len(listed) and all(map(_is_finite_number, weights)),
        f"The reward weights are {weights!r:.80}, for {len(listed)} reward functions. Give one finite number for each.",
    )
    functions, uses = {}, Counter[str]()
    for reward in listed:
        function = UserFunction(reward, role="reward function", key="reward.function")
        name = function.name
        while name in functions:
            uses[function.name] += 1
            name = f"{function.name}_{uses[function.name] + 1}"
        functions[name] = function
    return WeightedRewards(functions, tuple(map(float, weights))) if functions else None


def _is_finite_number(value: Any) -> bool:
    try:
        return math.isfinite(value) and abs(value) < _LARGEST_FLOAT32
    except (TypeError, ValueError, OverflowError):
        return False
