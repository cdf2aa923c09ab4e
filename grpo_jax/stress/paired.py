"""Intervals for differences that are taken within a model, such as between a problem and its twin."""

import numpy as np

from grpo_jax.stats.intervals import Estimate, Scores, spread_of_sum


def paired(*terms: Scores, most: float = 1.0) -> Estimate:
    """The sum of the terms' means, which lies within ±`most`. All that one arm gives is one term: it shares seeds."""
    value = float(np.sum([term.mean() for term in terms]))
    half_width = spread_of_sum(terms).with_floor(terms[0].shape[1], 1.0).half_width
    return Estimate(value=value, low=max(-most, value - half_width), high=min(most, value + half_width))
