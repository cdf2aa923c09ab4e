"""Weighted sums of accuracies over fixed groups of problems, such as levels or bins of distance."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.stats import intervals
from grpo_jax.stats.intervals import Contrast, Estimate, Scores, StandardError

Weights = Float[np.ndarray, "strata"]
Term = tuple[Scores, Weights]


@dataclass(frozen=True)
class Strata:
    """Groups of columns that share no problem. The groups are chosen, not drawn: their differences are not noise."""

    columns: Sequence[Int[np.ndarray, "members"]]

    @classmethod
    def of(
        cls, groups: Iterable[Iterable[str]], test: Sequence[Problem], kind: str, copies: Collection[str] = ()
    ) -> "Strata":
        """Builds the strata from groups of problem ids. Those in `copies` are skipped, as their first copy counts."""
        place = {problem.id: column for column, problem in enumerate(test)}
        try:
            columns = [np.array([place[id] for id in group if id not in copies], dtype=np.int64) for group in groups]
        except KeyError as error:
            raise InputError(f"designs.json puts id {error} in a {kind}, but the test split has no such id.") from error
        require(columns and all(map(len, columns)), f"designs.json has a {kind} with no test problems.")
        members = np.concatenate(columns)
        require(len(np.unique(members)) == len(members), f"designs.json puts a test problem in a {kind} twice.")
        return cls(columns)

    @property
    def sizes(self) -> list[int]:
        return [len(columns) for columns in self.columns]

    def accuracies(self, scores: Scores) -> list[Estimate]:
        return [intervals.accuracy(scores[:, columns]) for columns in self.columns]

    def gains(self, scores: Scores, base: Scores) -> list[Contrast]:
        return [intervals.difference(scores[:, columns], base[:, columns]) for columns in self.columns]

    def mean(self, scores: Scores, weights: Weights) -> Estimate:
        """A weighted mean of the groups' accuracies. The weights are not negative, and sum to 1."""
        value = min(1.0, float(self._by_seed(scores, weights).mean()))
        return intervals.wilson(value, self._spread([(scores, weights)]), int(np.dot(self.sizes, weights > 0)))

    def contrast(self, *terms: Term) -> Contrast:
        """The sum, over arms and groups, of weight × accuracy. Each arm is one term, as their seeds are independent."""
        value = sum(float(self._by_seed(*term).mean()) for term in terms)
        spread = self._spread(terms)
        weights = np.array([weights for _, weights in terms])
        reaches = np.maximum(weights.clip(min=0).sum(axis=0), -weights.clip(max=0).sum(axis=0))
        for size, reach in zip(self.sizes, reaches.tolist(), strict=True):
            spread = spread.with_floor(size, reach)
        return spread.around(value)

    def _by_seed(self, scores: Scores, weights: Weights) -> Float[np.ndarray, "seeds"]:
        return weights @ np.array([scores[:, columns].mean(axis=1) for columns in self.columns])

    def _spread(self, terms: Sequence[Term]) -> StandardError:
        over_problems, uncertainty, counted_twice = 0.0, 0.0, 0.0
        for group, columns in enumerate(self.columns):
            parts = [weights[group] * scores[:, columns] for scores, weights in terms]
            if len(columns) > 1:
                variance = float(np.sum([part.mean(axis=0) for part in parts], axis=0).var(ddof=1)) / len(columns)
            else:
                # One problem says nothing of the variance, so it gets the largest that there can be.
                variance = float(sum(abs(weights[group]) for _, weights in terms)) ** 2 / 4
            over_problems += variance
            uncertainty += variance**2 / max(1, len(columns) - 1)
            counted_twice += sum(intervals.residual_variance(part) / part.size for part in parts)
        degrees = over_problems**2 / uncertainty if uncertainty else max(1, sum(self.sizes) - len(self.sizes))
        by_seed = [self._by_seed(*term) for term in terms if term[1].any()]
        return intervals.add_seed_variance(over_problems, degrees, by_seed, counted_twice)


def slope_weights(count: int) -> Weights:
    """Weights that turn values at equal steps into their least-squares slope."""
    centred = np.arange(count) - (count - 1) / 2
    return centred / np.dot(centred, centred)
