"""Stops GRPO early when it has nothing to learn from. It learns only where one prompt's rewards differ."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool

from grpo_jax.training.advantages import Rewards, varies

# The groups at the start whose replies are taken for the base model's.
OPENING_GROUPS = 32
NEARLY_ALL, HARDLY_ANY = 0.95, 0.01
# When so many in a row are flat, fewer than 1.2% of groups vary, at 95% confidence.
FLAT_GROUPS = 256
FLAT_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class StepRewards:
    """One step's rewards and truncated replies. `masked` says that those replies are left out of the loss."""

    rewards: Rewards
    cut_off: Bool[np.ndarray, "groups samples"]
    masked: bool


@dataclass(frozen=True, kw_only=True)
class StallCounters:
    """Running counts of the rewards so far.

    What the rollouts have been like. `opening_` counts are of the first steps, and `flat_` of those since a group last
    varied. A reply is `ahead` if it was cut off and still earned more than another of its group.
    """

    opening_groups: int = 0
    opening_replies: int = 0
    opening_cut_off: int = 0
    opening_ahead: int = 0
    flat_steps: int = 0
    flat_groups: int = 0
    flat_rewarded: int = 0
    flat_sum: float = 0.0
    has_varied: bool = False
    lowest: float | None = None
    highest: float | None = None

    def after(self, rollout: StepRewards) -> "StallCounters":
        rewards = rollout.rewards
        given = rewards[~np.isnan(rewards)].tolist()
        seen = [*given, *(bound for bound in (self.lowest, self.highest) if bound is not None)]
        history = replace(
            self._with_opening_counts(rollout), lowest=min(seen, default=None), highest=max(seen, default=None)
        )
        if varies(rewards).any():
            return replace(history, flat_steps=0, flat_groups=0, flat_rewarded=0, flat_sum=0.0, has_varied=True)
        return replace(
            history,
            flat_steps=self.flat_steps + 1,
            flat_groups=self.flat_groups + len(rewards),
            flat_rewarded=self.flat_rewarded + len(given),
            flat_sum=self.flat_sum + sum(given),
        )

    def stall(self) -> str | None:
        """Says why nothing can be learnt and what would help, or returns None while something can."""
        replies = self.opening_replies
        if (
            self.opening_groups >= OPENING_GROUPS
            and self.opening_cut_off >= NEARLY_ALL * replies
            and self.opening_ahead <= HARDLY_ANY * replies
        ):
            return (
                f"{self.opening_cut_off:,} of the model's first {replies:,} replies were cut off, and such replies "
                "taught it next to nothing. Raise sampling.max_new_tokens"
            )
        if self.flat_groups < FLAT_GROUPS or self.flat_steps < FLAT_STEPS or self._has_mastered():
            return None
        earned = f"mean reward {self.flat_sum / self.flat_rewarded:.3g}" if self.flat_rewarded else "no reward applied"
        hint = (
            "Lower train.learning_rate, or raise algo.kl_coef or sampling.temperature"
            if self.has_varied
            else "Check the reward and the prompt, raise algo.group_size, or take problems of another difficulty"
        )
        return (
            f"in none of the last {self.flat_groups:,} groups did the replies' rewards differ ({earned}), so there is "
            f"nothing to learn from. samples.jsonl shows such groups. {hint}"
        )

    def _with_opening_counts(self, rollout: StepRewards) -> "StallCounters":
        if self.opening_groups >= OPENING_GROUPS:
            return self
        rewards, cut_off = rollout.rewards, rollout.cut_off
        ahead = cut_off & (rewards > np.fmin.reduce(rewards, axis=1, keepdims=True)) & (not rollout.masked)
        return replace(
            self,
            opening_groups=self.opening_groups + len(rewards),
            opening_replies=self.opening_replies + rewards.size,
            opening_cut_off=self.opening_cut_off + int(cut_off.sum()),
            opening_ahead=self.opening_ahead + int(ahead.sum()),
        )

    def _has_mastered(self) -> bool:
        """Whether the model has learnt, and its rewards have settled nearer to its best than to its worst."""
        if not (self.has_varied and self.flat_rewarded) or self.lowest is None or self.highest is None:
            return False
        return self.flat_sum / self.flat_rewarded > (self.lowest + self.highest) / 2
