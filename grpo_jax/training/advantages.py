"""Each reward against the others of its group."""

from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

Advantage = Literal["standardised", "centred", "leave_one_out"]
Rewards = Float[np.ndarray, "groups samples"]


def group_advantages(rewards: Rewards, kind: Advantage) -> Rewards:
    """standardised: (r − mean) / sample SD;  centred: r − mean;  leave_one_out: r − the mean of the others."""
    rewards = np.asarray(rewards, np.float64)
    # A mean of equal rewards can differ from them by rounding, which dividing by their SD would blow up.
    centred = np.where(varies(rewards)[:, None], rewards - rewards.mean(axis=1, keepdims=True), 0)
    if kind == "standardised":
        return centred / (rewards.std(axis=1, ddof=1, keepdims=True) + 1e-8)
    samples = rewards.shape[1]
    return centred * samples / (samples - 1) if kind == "leave_one_out" else centred


def varies(rewards: Rewards) -> Bool[np.ndarray, " groups"]:
    return np.ptp(rewards, axis=1) > 0
