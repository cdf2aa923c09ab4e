"""95% intervals over problems and training seeds, paired by problem. docs/statistics.md derives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import stdtr, stdtrit

Scores = Float[np.ndarray, "seeds problems"]

TAIL = 0.025
# An audit asks about a dozen questions, so at 95% one audit in five would find something where there is nothing.
FINDING_TAIL = 0.005


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Contrast(Estimate):
    """A difference between accuracies. `sign` is 1 or -1 if its 99% interval lies on that side of 0, and else 0."""

    sign: int


@dataclass(frozen=True, kw_only=True)
class StandardError:
    """The standard error of an estimate and its degrees of freedom."""

    error: float
    degrees: float

    @property
    def half_width(self) -> float:
        return float(stdtrit(self.degrees, 1 - TAIL)) * self.error

    def p_value(self, value: float) -> float:
        return float(2 * stdtr(self.degrees, -abs(value) / self.error))

    def around(self, value: float, most: float = math.inf) -> Contrast:
        """Puts the interval around a value that lies within ±`most`."""
        is_clear = abs(value) > float(stdtrit(self.degrees, 1 - FINDING_TAIL)) * self.error
        low, high = max(-most, value - self.half_width), min(most, value + self.half_width)
        return Contrast(value=value, low=low, high=high, sign=int(np.sign(value)) if is_clear else 0)

    def with_floor(self, problems: int, weight: float) -> "StandardError":
        """Widens the error to cover the share of problems that a sample of this size can miss altogether."""
        unseen_share = 1 - TAIL ** (1 / problems)
        floor = weight * unseen_share / float(stdtrit(self.degrees, 1 - TAIL))
        return StandardError(error=max(self.error, floor), degrees=self.degrees)


def residual_variance(scores: Scores) -> float:
    """The mean square left after taking out the effect of each seed and of each problem."""
    seeds, problems = scores.shape
    if seeds < 2 or problems < 2:
        return 0.0
    residuals = scores - scores.mean(axis=0)
    residuals -= residuals.mean(axis=1, keepdims=True)
    return float(np.vdot(residuals, residuals)) / ((seeds - 1) * (problems - 1))


def standard_error_of_sum(terms: Sequence[Scores]) -> StandardError:
    """The standard error of the sum of the terms' means. They share problems; their seeds are independent."""
    problems = terms[0].shape[1]
    if problems < 2:
        return StandardError(error=1.0, degrees=1.0)
    over_problems = float(np.sum([term.mean(axis=0) for term in terms], axis=0).var(ddof=1)) / problems
    counted_twice = sum(residual_variance(term) / term.size for term in terms)
    return add_seed_variance(over_problems, problems - 1, [term.mean(axis=1) for term in terms], counted_twice)


def add_seed_variance(
    over_problems: float, degrees: float, by_seed: Sequence[Float[np.ndarray, "seeds"]], counted_twice: float
) -> StandardError:
    """Adds to the variance over problems that of each arm's part of the estimate, `by_seed`, over its seeds."""
    repeated = [term for term in by_seed if len(term) > 1]
    over_seeds = [float(term.var(ddof=1)) / len(term) for term in repeated]
    # Noise in single answers shows both between problems and between seeds, and must be counted once.
    seed_excess = sum(over_seeds) - counted_twice
    if seed_excess <= 0:
        return StandardError(error=math.sqrt(over_problems), degrees=degrees)
    variance = over_problems + seed_excess
    # A few seeds make equal variances look unequal, which costs degrees of freedom: pull them halfway together.
    steadied = [(part + sum(over_seeds) / len(over_seeds)) / 2 for part in over_seeds]
    uncertainty = over_problems**2 / degrees + sum(
        part**2 / (len(term) - 1) for part, term in zip(steadied, repeated, strict=True)
    )
    # Where the parts nearly cancel, Satterthwaite's formula falls below the least that any one of them has.
    fewest = min(degrees, *(len(term) - 1 for term in repeated))
    return StandardError(error=math.sqrt(variance), degrees=max(fewest, variance**2 / uncertainty))


def accuracy(scores: Scores) -> Estimate:
    return wilson(float(scores.mean()), standard_error_of_sum([scores]), scores.shape[1])


def wilson(value: float, spread: StandardError, problems: int) -> Estimate:
    """Wilson's interval at the effective sample size, which keeps its width at 0% and 100%."""
    informative = problems > 1 and spread.error > 1e-12 and 0 < value < 1
    size = value * (1 - value) / spread.error**2 if informative else problems
    pull = float(stdtrit(spread.degrees, 1 - TAIL)) ** 2 / size
    centre = (value + pull / 2) / (1 + pull)
    half_width = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return Estimate(
        value=value, low=min(value, max(0.0, centre - half_width)), high=max(value, min(1.0, centre + half_width))
    )


def difference_standard_error(first: Scores, second: Scores) -> StandardError:
    return standard_error_of_sum([first, -second]).with_floor(first.shape[1], 1.0)


def difference(first: Scores, second: Scores) -> Contrast:
    """The accuracy of `first` less that of `second`."""
    return paired(first, -second)


def paired(*terms: Scores, most: float = 1.0) -> Contrast:
    """Estimates a sum of the terms' means that lies within ±`most`, such as a drop from problems to their twins.

    All that one arm contributes must be one term, since it comes from the same seeds.
    """
    value = float(np.sum([term.mean() for term in terms]))
    return standard_error_of_sum(terms).with_floor(terms[0].shape[1], 1.0).around(value, most)
