"""Statistical power: how small a gap a run can detect, and which arms it tells apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from grpo_jax.stats.intervals import (
    TAIL,
    Estimate,
    Scores,
    StandardError,
    difference,
    difference_standard_error,
)
from grpo_jax.stats.opg import gap_standard_error

POWER = 0.8


def detectable_gap(standard: Scores, oracle: Scores) -> float:
    """The smallest true OPG whose interval would exclude zero in 80% of runs like this one."""
    spread = gap_standard_error(standard, oracle)
    return spread.half_width + float(stdtrit(spread.degrees, POWER)) * spread.error


@dataclass(frozen=True, kw_only=True)
class VarianceComponents:
    """The parts of the OPG's variance: problem / n + seed / s + residual / (n s), for n problems and s seeds."""

    problem: float
    seed: float
    residual: float
    oracle_accuracy: float

    def spread(self, problems: int, seeds: int) -> StandardError:
        return self.unfloored(problems, seeds).with_floor(problems, 1 / self.oracle_accuracy)

    def unfloored(self, problems: int, seeds: int) -> StandardError:
        residual = self.residual / (problems * seeds)
        variance = self.problem / problems + self.seed / seeds + residual
        uncertainty = (self.problem / problems + residual) ** 2 / (problems - 1)
        if seeds > 1:
            uncertainty += (self.seed / seeds + residual) ** 2 / (2 * (seeds - 1))
        degrees = variance**2 / uncertainty if uncertainty else problems - 1
        return StandardError(error=variance**0.5, degrees=degrees)


@dataclass(frozen=True, kw_only=True)
class PairwiseComparison:
    """A paired test of two arms. `p_value` is adjusted for the number of pairs, and the interval is not."""

    higher: str
    lower: str
    difference: Estimate
    p_value: float
    separated: bool


def holm(p_values: Float[np.ndarray, " tests"]) -> list[float]:
    """Adjusts p-values for their number by Holm's method, and keeps their order."""
    order, adjusted = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)))
    return adjusted.tolist()


def compare_pairs(arms: Mapping[str, Scores]) -> list[PairwiseComparison]:
    """Tests every pair of arms with Holm's correction, and lists the clearest first."""
    pairs = list(combinations(sorted(arms, key=lambda name: -arms[name].mean()), 2))
    raw = np.array(
        [difference_standard_error(arms[a], arms[b]).p_value(arms[a].mean() - arms[b].mean()) for a, b in pairs]
    )
    adjusted = holm(raw)
    return [
        PairwiseComparison(
            higher=a, lower=b, difference=difference(arms[a], arms[b]), p_value=p, separated=p < 2 * TAIL
        )
        for (a, b), p in ((pairs[index], adjusted[index]) for index in np.argsort(raw, kind="stable"))
    ]
