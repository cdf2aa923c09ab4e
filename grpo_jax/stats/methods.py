"""Comparing training methods on one set of problems, over problems and seeds. docs/comparing.md gives the formulas."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from grpo_jax.errors import require
from grpo_jax.stats.intervals import Estimate, Scores, StandardError, accuracy, residual_variance
from grpo_jax.stats.opg import as_scores
from grpo_jax.stats.power import POWER, holm

ALPHA = 0.05
MOST_SEEDS = 100
# A few seeds make equal variances look unequal, so Welch's degrees of freedom bind only where they are far fewer.
MOST_OVER_WELCH = 1.5

Replication = Literal["confirmed", "reversed", "unresolved"]


@dataclass(frozen=True, kw_only=True)
class MethodDifference(Estimate):
    """One method's accuracy less another's, with an interval that holds for all pairs at once.

    Attributes:
        p_value: Adjusted for the number of pairs, by Holm's method.
        separated: Whether the two methods are shown to differ. That takes two seeds of each.
    """

    p_value: float
    separated: bool


@dataclass(frozen=True, kw_only=True)
class _PairVariance:
    """The variance of a pair's difference: the part that more seeds would leave, and the part for one seed of each."""

    of_problems: float
    of_a_seed: float


@dataclass(frozen=True, kw_only=True)
class MethodComparison:
    """A ranking of methods, and what the benchmark can tell of them.

    Attributes:
        accuracy: Each method's accuracy with its 95% interval, from the best to the worst.
        pairs: For `a, b` in either order, a less b.
        resolution: The smallest difference that this design detects four times in five. It is infinite with one seed.
    """

    accuracy: dict[str, Estimate]
    pairs: dict[tuple[str, str], MethodDifference]
    resolution: float
    _variance: _PairVariance = field(repr=False)
    _problems: int = field(repr=False)
    _alpha: float = field(repr=False)

    def seeds_needed(self, difference: float) -> int | None:
        """Returns how many seeds of each method would detect this difference, or None if up to 100 would not."""
        if math.isinf(self.resolution):
            return None
        of_problems, of_a_seed, methods = self._variance.of_problems, self._variance.of_a_seed, len(self.accuracy)
        for seeds in range(2, MOST_SEEDS + 1):
            over_seeds = of_a_seed / seeds
            error = _standard_error(
                of_problems + over_seeds, of_problems, over_seeds, self._problems, _seed_degrees([seeds] * methods)
            )
            if _detectable(error, self._alpha) <= difference:
                return seeds
        return None


def compare_methods(scores: Mapping[str, ArrayLike], *, alpha: float = ALPHA) -> MethodComparison:
    """Compares two or more methods that were scored on the same problems.

    Args:
        scores: For each method's name, its scores between 0 and 1, of shape `[seeds, problems]`.
        alpha: The chance of calling any two equal methods different.

    Returns:
        `accuracy` by method, `pairs` with `value`, `low`, `high` and `separated`, `resolution` and `seeds_needed()`.
    """
    require(isinstance(scores, Mapping) and len(scores) >= 2, "Give a dict with the scores of two methods or more.")
    require(0 < alpha < 1, f"alpha is a chance between 0 and 1, not {alpha}.")
    given = {name: as_scores(values, str(name)) for name, values in scores.items()}
    counts = {name: one.shape[1] for name, one in given.items()}
    require(len(set(counts.values())) == 1, f"All methods must be scored on the same problems, and they have {counts}.")
    problems = next(iter(counts.values()))
    require(problems >= 2, "Comparing methods takes at least two problems.")
    ranked = dict(sorted(given.items(), key=lambda item: -item[1].mean()))
    names = list(combinations(ranked, 2))
    errors, variances = zip(*(_pair_error(ranked, a, b) for a, b in names), strict=True)
    values = [float(ranked[a].mean() - ranked[b].mean()) for a, b in names]

    adjusted = holm(np.array([error.p_value(value) for error, value in zip(errors, values, strict=True)]))
    pairs, alpha_a_pair = {}, alpha / len(names)
    for (a, b), value, error, p_value in zip(names, values, errors, adjusted, strict=True):
        half = float(stdtrit(error.degrees, 1 - alpha_a_pair / 2)) * error.error
        separated = p_value < alpha and min(len(ranked[a]), len(ranked[b])) > 1
        for key, lead in (((a, b), value), ((b, a), -value)):
            low, high = max(-1.0, lead - half), min(1.0, lead + half)
            pairs[key] = MethodDifference(value=lead, low=low, high=high, p_value=p_value, separated=separated)
    has_seeds = min(map(len, ranked.values())) > 1
    return MethodComparison(
        accuracy={name: accuracy(one) for name, one in ranked.items()},
        pairs=pairs,
        resolution=fmean(_detectable(error, alpha_a_pair) for error in errors) if has_seeds else math.inf,
        _variance=_PairVariance(
            of_problems=fmean(one.of_problems for one in variances), of_a_seed=fmean(one.of_a_seed for one in variances)
        ),
        _problems=problems,
        _alpha=alpha_a_pair,
    )


def replication(on_test: MethodDifference, elsewhere: MethodDifference) -> Replication:
    """Says whether a difference on the test split holds on another set of problems."""
    if not (on_test.separated and elsewhere.separated):
        return "unresolved"
    return "confirmed" if on_test.value * elsewhere.value > 0 else "reversed"


def _pair_error(methods: Mapping[str, Scores], a: str, b: str) -> tuple[StandardError, _PairVariance]:
    """A few seeds may agree by chance, so a pair's variance over seeds is never taken below that of all the methods."""
    between = {name: float(one.mean(axis=1).var(ddof=1)) for name, one in methods.items() if len(one) > 1}
    pooled, problems = fmean(between.values()) if between else 0.0, methods[a].shape[1]
    seeds = [len(methods[name]) for name in (a, b)]
    own = [between.get(name, pooled) / count for name, count in zip((a, b), seeds, strict=True)]
    over_seeds = max(sum(own), sum(pooled / count for count in seeds))
    over_problems = float((methods[a].mean(axis=0) - methods[b].mean(axis=0)).var(ddof=1)) / problems
    # Noise in single answers shows both between problems and between seeds, and must be counted once.
    counted_twice = sum(residual_variance(methods[name]) / methods[name].size for name in (a, b))
    degrees: float = _seed_degrees([len(one) for one in methods.values()])
    if uncertainty := sum(part**2 / (len(methods[name]) - 1) for name, part in between.items()):
        degrees = min(degrees, MOST_OVER_WELCH * sum(between.values()) ** 2 / uncertainty)
    variance = over_problems + max(0.0, over_seeds - counted_twice)
    error = _standard_error(variance, over_problems, over_seeds, problems, degrees).with_floor(problems, 1.0)
    of_a_seed = max(over_seeds, counted_twice) * 2 / sum(1 / count for count in seeds)
    return error, _PairVariance(of_problems=max(0.0, over_problems - counted_twice), of_a_seed=of_a_seed)


def _seed_degrees(seeds: Sequence[int]) -> int:
    """Leaves out one method's, since the pooled variance rests on fewer seeds where one method is the noisiest."""
    return sum(sorted(count - 1 for count in seeds)[:-1]) or max(seeds) - 1


def _standard_error(
    variance: float, over_problems: float, over_seeds: float, problems: int, seed_degrees: float
) -> StandardError:
    """Returns the root of the variance, with Satterthwaite's degrees of freedom for its two sources."""
    uncertainty = over_problems**2 / (problems - 1) + (over_seeds**2 / seed_degrees if seed_degrees else 0.0)
    degrees = max(variance**2 / uncertainty, min(seed_degrees, problems - 1)) if uncertainty else problems - 1
    return StandardError(error=math.sqrt(variance), degrees=degrees)


def _detectable(error: StandardError, alpha: float) -> float:
    return float(stdtrit(error.degrees, 1 - alpha / 2) + stdtrit(error.degrees, POWER)) * error.error
