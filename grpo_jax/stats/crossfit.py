"""The cross-fitted gap: two models train on opposite halves of a pool, and each is scored on all of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from grpo_jax.errors import require
from grpo_jax.stats.intervals import StandardError, residual_variance
from grpo_jax.stats.opg import UNDEFINED, Gap, as_scores, with_interval

BySplit = Float[np.ndarray, "splits problems"]
InHalfA = Bool[np.ndarray, "splits problems"]

LEAST_HALF = 2


@dataclass(frozen=True, kw_only=True)
class CrossFitScores:
    """Each problem's score in each split, from the model that trained on it and from the one that did not."""

    seen: BySplit
    unseen: BySplit
    in_a: InHalfA

    @classmethod
    def of(cls, model_a: BySplit, model_b: BySplit, in_a: InHalfA) -> "CrossFitScores":
        return cls(seen=np.where(in_a, model_a, model_b), unseen=np.where(in_a, model_b, model_a), in_a=in_a)

    @property
    def means(self) -> tuple[float, float]:
        """Accuracy on seen and on unseen problems. The halves count equally, so that each model's luck cancels."""
        weights = _weights(self.in_a)
        return float((weights * self.seen).mean()), float((weights * self.unseen).mean())

    def weighted(self, seen: float, unseen: float) -> "CrossFitScores":
        return CrossFitScores(seen=seen * self.seen, unseen=unseen * self.unseen, in_a=self.in_a)

    @property
    def linearised(self) -> "CrossFitScores":
        """The scores, weighted so that seen + unseen varies as the gap does, to first order."""
        seen, unseen = self.means
        return self.weighted(unseen / seen**2, -1 / seen)


def cross_fitted_gap(scores: ArrayLike, seen: ArrayLike) -> Gap:
    """(accuracy on seen problems − accuracy on unseen ones) / accuracy on seen ones, with its 95% interval.

    Both arguments have the shape `[models, problems]`. Models come in pairs (the first and second, the third and
    fourth, and so on) that were trained on opposite halves of the problems, which `seen` marks. With only two models,
    the interval leaves out how much runs differ in what they remember.

    Returns:
        `value`, `low` and `high`, as fractions.
    """
    values, marks = as_scores(scores, "cross-fitted"), as_scores(seen, "`seen`")
    require(values.shape == marks.shape, f"scores has shape {values.shape} and seen {marks.shape}. They must agree.")
    require(len(values) % 2 == 0, f"Models come in pairs that saw opposite halves, and there are {len(values)}.")
    require(np.isin(marks, (0, 1)).all(), "seen must hold only true and false.")
    in_a = marks[::2] == 1
    for pair, (first, second) in enumerate(zip(in_a, marks[1::2] == 1, strict=True)):
        models = f"Models {2 * pair} and {2 * pair + 1}"
        require((first != second).all(), f"{models} must have seen opposite halves: each problem by just one of them.")
        require(has_halves(first[None]), f"{models} must each have seen at least {LEAST_HALF} problems.")
    return gap(CrossFitScores.of(values[::2], values[1::2], in_a))


def has_halves(in_a: InHalfA) -> bool:
    return bool(min(in_a.sum(axis=1).min(), (~in_a).sum(axis=1).min()) >= LEAST_HALF)


def gap(fit: CrossFitScores) -> Gap:
    """The cross-fitted gap, (seen − unseen) / seen, with its interval."""
    if not fit.seen.any() or not has_halves(fit.in_a):
        return UNDEFINED
    seen, unseen = fit.means
    return with_interval(1 - unseen / seen, standard_error_of([fit.linearised]).with_floor(fit.seen.shape[1], 1 / seen))


def gap_difference(first: CrossFitScores, second: CrossFitScores) -> Gap:
    """The first's gap less the second's. They share their problems, and their runs are independent."""
    one, other = gap(first).value, gap(second).value
    if one is None or other is None:
        return UNDEFINED
    spread = standard_error_of([first.linearised, second.linearised.weighted(-1, -1)])
    floored = spread.with_floor(first.seen.shape[1], 1 / min(first.means[0], second.means[0]))
    return with_interval(one - other, floored, most=math.inf)


def standard_error_of(
    terms: Sequence[CrossFitScores], fixed: Float[np.ndarray, " problems"] | float = 0.0
) -> StandardError:
    """The standard error of the sum of the terms' seen and unseen means, and of the mean of `fixed`."""
    problems = terms[0].seen.shape[1]
    sums = [centre_within_halves(term.seen + term.unseen, term.in_a) for term in terms]
    by_problem = np.sum([each.mean(axis=0) for each in sums], axis=0) + fixed
    over_problems = float(by_problem.var(ddof=2)) / problems
    repeated = [(term, each) for term, each in zip(terms, sums, strict=True) if len(each) > 1]
    parts = [_over_runs(term, each) for term, each in repeated]
    excess = sum(total - noise for total, noise, _ in parts)
    if excess <= 0:
        return StandardError(error=math.sqrt(over_problems), degrees=problems - 2)
    variance = over_problems + excess
    uncertainty = over_problems**2 / (problems - 2) + sum(total**2 / degrees for total, _, degrees in parts)
    return StandardError(error=math.sqrt(variance), degrees=variance**2 / uncertainty)


def centre_within_halves(values: BySplit, in_a: InHalfA) -> BySplit:
    """Takes out each half's mean. A model's luck raises one half and lowers the other, so it is no noise."""
    mean_a, mean_b = _half_means(values, in_a)
    return (values - np.where(in_a, mean_a, mean_b)) * _weights(in_a) + (mean_a + mean_b) / 2


def _over_runs(term: CrossFitScores, sums: BySplit) -> tuple[float, float, int]:
    """The variance that runs give the mean, the part of it that is noise in single answers, and its degrees.

    Runs differ in how much they remember. That shows between the splits, and as much again between the two models of
    a split once the other splits have told how hard each half is. Using both doubles the degrees of freedom.
    """
    splits, problems = sums.shape
    between = float(sums.mean(axis=1).var(ddof=1)), residual_variance(sums) / problems
    both = term.seen - term.unseen
    lead = both - (both.sum(axis=0) - both) / (splits - 1)
    mean_a, mean_b = _half_means(lead, term.in_a)
    noise = float(centre_within_halves(lead, term.in_a).var(axis=1, ddof=2).mean()) / problems
    within = float(np.mean(((mean_a - mean_b) / 2) ** 2)), noise
    # The second reading has the other splits' noise in it too. Only its excess over that says anything of the runs.
    degrees = 2 * splits - 1
    excess = ((splits - 1) * (between[0] - between[1]) + splits * (within[0] - within[1])) / degrees
    return (between[1] + excess) / splits, between[1] / splits, degrees


def _half_means(values: BySplit, in_a: InHalfA) -> tuple[Float[np.ndarray, "splits 1"], Float[np.ndarray, "splits 1"]]:
    return values.mean(axis=1, keepdims=True, where=in_a), values.mean(axis=1, keepdims=True, where=~in_a)


def _weights(in_a: InHalfA) -> BySplit:
    share = in_a.mean(axis=1, keepdims=True)
    return np.where(in_a, 0.5 / share, 0.5 / (1 - share))
