"""Advantages: each reward compared with the others of its group."""

from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

Advantage = Literal["standardised", "batch_standardised", "centred", "leave_one_out"]
Rewards = Float[np.ndarray, "groups samples"]


def group_advantages(rewards: Rewards, kind: Advantage) -> Rewards:
    """Computes each sample's advantage within its group.

    standardised: (r − mean) / sample SD;  centred: r − mean;  leave_one_out: r − the mean of the others.
    batch_standardised divides by the SD of all groups' rewards together.

    A sample with a reward of NaN, to which none applied, is no member of its group and gets 0.
    """
    rewards = np.asarray(rewards, np.float64)
    members = np.maximum(2, np.sum(~np.isnan(rewards), axis=1, keepdims=True))
    mean = np.nansum(rewards, axis=1, keepdims=True) / members
    # A mean of equal rewards can differ from them by rounding, which dividing by their SD would blow up.
    centred = np.where(varies(rewards)[:, None], np.nan_to_num(rewards - mean), 0)
    if kind == "batch_standardised":
        return centred / (np.nanstd(rewards, ddof=1) + 1e-8) if centred.any() else centred
    if kind == "standardised":
        return centred / (np.sqrt(np.sum(centred**2, axis=1, keepdims=True) / (members - 1)) + 1e-8)
    return centred * members / (members - 1) if kind == "leave_one_out" else centred


def varies(rewards: Rewards) -> Bool[np.ndarray, " groups"]:
    """Whether each group's rewards differ, ignoring NaN."""
    return np.fmax.reduce(rewards, axis=1) > np.fmin.reduce(rewards, axis=1)
