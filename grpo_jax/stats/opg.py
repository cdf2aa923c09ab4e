"""The Oracle Performance Gap: (P(oracle) − P(standard)) / P(oracle), both scored on the test split."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from grpo_jax.errors import InputError, require
from grpo_jax.stats.intervals import Scores, StandardError, standard_error_of_sum


@dataclass(frozen=True, kw_only=True)
class Gap:
    """A gap and its 95% interval, as fractions. All three are None where the oracle scores 0."""

    value: float | None
    low: float | None
    high: float | None

    def __str__(self) -> str:
        if self.value is None or self.low is None or self.high is None:
            return "undefined"
        return f"{100 * self.value:+z.1f}% [{100 * self.low:+z.1f}, {100 * self.high:+z.1f}]"


UNDEFINED = Gap(value=None, low=None, high=None)


def oracle_performance_gap(standard: ArrayLike, oracle: ArrayLike) -> Gap:
    """The OPG, (oracle − standard) / oracle, with its 95% interval.

    Each arm is given as scores between 0 and 1, of shape `[seeds, problems]` or `[problems]`. Column j of both arms is
    the same problem. The arms' seeds are independent, and may differ in number.

    Returns:
        `value`, `low` and `high`, as fractions. All are None if the oracle scores 0.
    """
    standard_scores, oracle_scores = as_scores(standard, "standard"), as_scores(oracle, "oracle")
    require(
        standard_scores.shape[1] == oracle_scores.shape[1],
        f"The standard arm has {standard_scores.shape[1]} problems and the oracle {oracle_scores.shape[1]}. "
        "Both must be scored on the same problems, as [seeds, problems].",
    )
    return relative_gap(standard_scores, oracle_scores)


def relative_gap(lower: Scores, upper: Scores) -> Gap:
    """The relative gap, (upper − lower) / upper, with its interval."""
    if not upper.any():
        return UNDEFINED
    return with_interval(float((upper.mean() - lower.mean()) / upper.mean()), gap_standard_error(lower, upper))


def with_interval(value: float, spread: StandardError, most: float = 1.0) -> Gap:
    return Gap(value=value, low=value - spread.half_width, high=min(most, value + spread.half_width))


def linearised(lower: Scores, upper: Scores) -> list[Scores]:
    """Two terms whose summed means vary as the gap does, to first order."""
    reference = upper.mean()
    return [lower * (-1 / reference), upper * (lower.mean() / reference**2)]


def gap_standard_error(lower: Scores, upper: Scores) -> StandardError:
    return standard_error_of_sum(linearised(lower, upper)).with_floor(upper.shape[1], float(1 / upper.mean()))


def as_scores(values: ArrayLike, arm: str) -> Scores:
    """Checks a user's scores, and returns them as `[seeds, problems]`."""
    try:
        scores = np.atleast_2d(np.asarray(values, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise InputError(f"The {arm} scores must be numbers, with as many problems in every seed.") from error
    require(scores.ndim == 2 and scores.size, f"The {arm} scores have shape {scores.shape}, not [seeds, problems].")
    require(scores.min() >= 0 and scores.max() <= 1, f"The {arm} scores must lie between 0 and 1, with no NaN.")
    return scores
