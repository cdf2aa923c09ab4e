"""Statistical power: how small a gap a run can detect, what a given gap needs, and which arms it tells apart."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from grpo_jax.stats.intervals import (
    TAIL,
    Estimate,
    Scores,
    StandardError,
    difference,
    difference_standard_error,
    residual_variance,
)
from grpo_jax.stats.opg import gap_standard_error, linearised

POWER = 0.8
MOST_PROBLEMS = 1_000_000


def _detectable(spread: StandardError) -> float:
    return spread.half_width + float(stdtrit(spread.degrees, POWER)) * spread.error


def detectable_gap(standard: Scores, oracle: Scores) -> float:
    """The smallest true OPG whose interval would exclude zero in 80% of runs like this one."""
    return _detectable(gap_standard_error(standard, oracle))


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

    def problems_needed(self, gap: float, seeds: int) -> int | None:
        """The fewest test problems that detect this gap. None if the seeds alone vary by too much."""
        sizes = range(2, MOST_PROBLEMS + 1)
        index = bisect_left(sizes, True, key=lambda problems: _detectable(self.spread(problems, seeds)) <= gap)
        return sizes[index] if index < len(sizes) else None


def variance_components(standard: Scores, oracle: Scores) -> VarianceComponents:
    """Estimates the parts of the OPG's variance.

    With one seed, `seed` is unknown and left at 0, and `residual` is part of `problem`. Needs two problems.
    """
    terms = linearised(standard, oracle)
    problems = oracle.shape[1]
    between_problems = float(np.sum([term.mean(axis=0) for term in terms], axis=0).var(ddof=1))
    between_seeds = sum(float(term.mean(axis=1).var(ddof=1)) for term in terms if len(term) > 1)
    residuals = [residual_variance(term) for term in terms]
    averaged_residual = sum(residual / len(term) for residual, term in zip(residuals, terms, strict=True))
    return VarianceComponents(
        problem=max(0.0, between_problems - averaged_residual),
        seed=max(0.0, between_seeds - sum(residuals) / problems),
        residual=sum(residuals),
        oracle_accuracy=float(oracle.mean()),
    )


@dataclass(frozen=True, kw_only=True)
class PairwiseComparison:
    """A paired test of two arms. `p_value` is adjusted for the number of pairs, and the interval is not."""

    higher: str
    lower: str
    difference: Estimate
    p_value: float
    separated: bool


def compare_pairs(arms: Mapping[str, Scores]) -> list[PairwiseComparison]:
    """Tests every pair of arms with Holm's correction, and lists the clearest first."""
    pairs = list(combinations(sorted(arms, key=lambda name: -arms[name].mean()), 2))
    raw = np.array(
        [difference_standard_error(arms[a], arms[b]).p_value(arms[a].mean() - arms[b].mean()) for a, b in pairs]
    )
    order = np.argsort(raw, kind="stable")
    adjusted = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(len(pairs), 0, -1)))
    return [
        PairwiseComparison(
            higher=a, lower=b, difference=difference(arms[a], arms[b]), p_value=p, separated=p < 2 * TAIL
        )
        for (a, b), p in zip((pairs[index] for index in order), adjusted.tolist(), strict=True)
    ]
