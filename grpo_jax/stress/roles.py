"""Finds an algorithm's scores on problems that it did and did not train on, in an OPG or a cross-fitted study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from grpo_jax.runs.records import HALVES, half_name
from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stats.intervals import Scores


@dataclass(frozen=True, kw_only=True)
class RoleScores:
    """The scores that stand for a standard arm or for an oracle, with the `arms` that they come from."""

    name: str
    scores: Scores
    arms: Sequence[ScoredArm]


@dataclass(frozen=True, kw_only=True)
class StandardAndOracle:
    """An algorithm's scores in both roles. With `same_models`, equal rows of the two come from the same models."""

    standard: RoleScores | None
    oracle: RoleScores | None
    same_models: bool = False


def roles_of(
    stored: StoredRun, algorithm: str, scored: Mapping[str, ScoredArm], ids: Sequence[str]
) -> StandardAndOracle:
    """Picks the standard arm's and the oracle's scores on a set of problems.

    `scored` has the arms on some set of problems, and `ids` the test problem behind each of its columns.
    """
    if all(half_name(algorithm, half) in scored for half in HALVES):
        return _cross_fitted(stored, algorithm, scored, ids)

    def role(name: str) -> RoleScores | None:
        trained = stored.find(algorithm, name)
        if trained is None or (arm := scored.get(trained.entry.name)) is None:
            return None
        return RoleScores(name=arm.entry.name, scores=arm.correct, arms=[replace(trained, seeds=arm.seeds)])

    return StandardAndOracle(standard=role("standard"), oracle=role("oracle"))


def _cross_fitted(
    stored: StoredRun, algorithm: str, scored: Mapping[str, ScoredArm], ids: Sequence[str]
) -> StandardAndOracle:
    """Builds both roles from cross-fitted halves. A row is a split, and each column is taken from the right half."""
    halves = [scored[half_name(algorithm, half)] for half in HALVES]
    if not (seeds := tuple(seed for seed in halves[0].seeds if seed in halves[1].seeds)):
        return StandardAndOracle(standard=None, oracle=None)
    half_a = stored.folder.read_halves()
    in_a = np.array([np.isin(ids, half_a[seed]) for seed in seeds])
    a, b = (arm.correct[[arm.seeds.index(seed) for seed in seeds]] for arm in halves)
    arms = [replace(stored.arms[arm.entry.name], seeds=seeds) for arm in halves]
    return StandardAndOracle(
        standard=RoleScores(name=f"{algorithm}-unseen", scores=np.where(in_a, b, a), arms=arms),
        oracle=RoleScores(name=f"{algorithm}-seen", scores=np.where(in_a, a, b), arms=arms),
        same_models=True,
    )
