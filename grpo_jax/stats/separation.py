"""Which pairs of arms a benchmark tells apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from grpo_jax.stats.intervals import TAIL, Estimate, Scores, difference, difference_spread


@dataclass(frozen=True, kw_only=True)
class PairwiseComparison:
    """`p_value` is adjusted for the number of pairs; the interval of `difference` is not."""

    higher: str
    lower: str
    difference: Estimate
    p_value: float
    separated: bool


def compare_pairs(arms: Mapping[str, Scores]) -> list[PairwiseComparison]:
    """Every pair, the clearest first, with Holm's correction."""
    pairs = list(combinations(sorted(arms, key=lambda name: -arms[name].mean()), 2))
    raw = np.array([difference_spread(arms[a], arms[b]).p_value(arms[a].mean() - arms[b].mean()) for a, b in pairs])
    order = np.argsort(raw, kind="stable")
    adjusted = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(len(pairs), 0, -1)))
    return [
        PairwiseComparison(
            higher=a, lower=b, difference=difference(arms[a], arms[b]), p_value=p, separated=p < 2 * TAIL
        )
        for (a, b), p in zip((pairs[index] for index in order), adjusted.tolist(), strict=True)
    ]
