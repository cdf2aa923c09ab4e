"""How far the sources of difficulty labels agree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtri
from scipy.stats import spearmanr

from grpo_jax.stats.intervals import TAIL, Estimate, accuracy
from grpo_jax.stress.difficulty.design import LevelSource


@dataclass(frozen=True, kw_only=True)
class LevelAgreement:
    """Over the problems that both sources labelled. `same_level` is None where they use different sets of levels."""

    sources: list[LevelSource]
    model_labelled: bool
    problems: int
    same_level: Estimate | None
    rank_correlation: Estimate | None


def compare_sources(labels: Mapping[LevelSource, Mapping[str, int]]) -> list[LevelAgreement]:
    agreements = []
    for sources in combinations(labels, 2):
        first, second = (labels[source] for source in sources)
        shared = [(level, second[id]) for id, level in first.items() if id in second]
        same_scale = bool(shared) and set(first.values()) == set(second.values())
        agreements.append(
            LevelAgreement(
                sources=list(sources),
                model_labelled="judge" in sources,
                problems=len(shared),
                same_level=accuracy(np.array([[float(a == b) for a, b in shared]])) if same_scale else None,
                rank_correlation=_rank_correlation([a for a, _ in shared], [b for _, b in shared]),
            )
        )
    return agreements


def _rank_correlation(first: list[int], second: list[int]) -> Estimate | None:
    """Spearman's, with an interval on Fisher's scale whose variance is (1 + r² / 2) / (n − 3)."""
    count = len(first)
    if count < 4 or len(set(first)) == 1 or len(set(second)) == 1:
        return None
    value = float(spearmanr(first, second).statistic)
    # Fisher's scale has no room for ±1.
    centre = math.atanh(np.clip(value, -1 + 1 / count, 1 - 1 / count))
    half_width = float(ndtri(1 - TAIL)) * math.sqrt((1 + value**2 / 2) / (count - 3))
    low, high = math.tanh(centre - half_width), math.tanh(centre + half_width)
    return Estimate(value=value, low=min(value, low), high=max(value, high))
