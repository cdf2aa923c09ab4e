from dataclasses import astuple

import numpy as np
import pytest

from grpo_jax.stats.intervals import accuracy, difference
from grpo_jax.stats.strata import Strata
from grpo_jax.stress.counterfactual.analysis import TwinScores, change, outcome
from grpo_jax.stress.difficulty.analysis import balanced_slope, compare_sources, transfer
from grpo_jax.stress.distribution.analysis import slope, trend

SIZE = 80
FIVE = Strata(np.arange(5 * SIZE).reshape(5, SIZE))
BY_GROUP = np.array([0.75, 0.65, 0.5, 0.4, 0.3])
TRIALS = 300


def world(rng):
    """Draws problems, and returns what scores an arm on them. Seeds differ overall and group by group."""
    chance = np.repeat(BY_GROUP, SIZE) + rng.uniform(-0.2, 0.2, 5 * SIZE)

    def arm(gain=0.0, seeds=3):
        luck = (rng.normal(0, 0.015, (seeds, 1)) + rng.normal(0, 0.015, (seeds, 5))) * (seeds > 1)
        return (rng.random((seeds, 5 * SIZE)) < chance + np.repeat(gain + luck, SIZE, axis=1)).astype(float)

    return arm


def excludes(estimate, truth=0.0):
    return not estimate.low <= truth <= estimate.high


def test_one_stratum_gives_the_ordinary_intervals():
    arm, whole, one = world(np.random.default_rng(0)), Strata([np.arange(5 * SIZE)]), np.ones(1)
    first, second = arm(0.1), arm()
    assert astuple(whole.contrast((first, one), (second, -one))) == pytest.approx(astuple(difference(first, second)))
    assert astuple(whole.mean(first, one)) == pytest.approx(astuple(accuracy(first)))


def test_differences_between_strata_are_not_noise():
    base = np.zeros((1, 5 * SIZE))
    estimate = slope(FIVE, np.repeat([[1.0, 1, 0, 0, 0]], SIZE, axis=1), base)
    assert estimate.value == pytest.approx(-0.3)
    assert estimate.high - estimate.value == pytest.approx(0.2 * (1 - 0.025 ** (1 / SIZE)))


def test_strata_of_one_problem_show_nothing():
    estimate = slope(Strata(np.arange(5)[:, None]), np.array([[1.0, 1, 0, 0, 0]]), np.zeros((1, 5)))
    assert not excludes(estimate)


def test_false_alarms_are_as_rare_as_the_intervals_promise():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(TRIALS):
        arm = world(rng)
        base, arms = arm(seeds=1), [arm() for _ in range(5)]
        core, moved = trend(FIVE, arms[0], base), transfer(FIVE, arms, base)
        twins, base_twins = (
            TwinScores(ordinary=a, changed=b, recited=0 * a) for a, b in (arms[:2], (base, arm(seeds=1)))
        )
        estimates = [balanced_slope(FIVE, arms), moved.difference, moved.adjusted_difference, core.slope]
        estimates += [slope(FIVE, *arms[:2]), outcome(twins).drop, change(twins, base_twins).drop]
        alarms.append([*map(excludes, estimates), bool(core.losing_bins), bool(moved.favours)])
    rates = np.mean(alarms, axis=0)
    assert rates[:7].max() < 0.08
    assert rates[:7].mean() > 0.02
    assert rates[7:].max() < 0.025


def test_planted_slopes_are_found_and_covered():
    rng, found = np.random.default_rng(1), []
    for _ in range(100):
        arm = world(rng)
        fading = trend(FIVE, arm(np.array([0.05, -0.02, -0.09, -0.16, -0.23])), arm(seeds=1))
        rising = balanced_slope(FIVE, [arm(0.02 * level - 0.04) for level in range(5)])
        found.append(
            [rising.low > 0, fading.slope.sign < 0, not excludes(rising, 0.02), not excludes(fading.slope, -0.07)]
        )
    assert (np.mean(found, axis=0) > [0.9, 0.7, 0.9, 0.9]).all()


def test_a_level_that_every_specialist_improves_on_is_not_transfer():
    base = world(np.random.default_rng(0))(seeds=1)
    improved = np.where(np.arange(5 * SIZE) >= 4 * SIZE, 1.0, base)
    moved = transfer(FIVE, [improved] * 5, base)
    assert moved.difference.high < 0
    assert moved.adjusted_difference.value == pytest.approx(0)
    assert moved.favours is None


def test_one_bad_bin_in_five_needs_more_than_its_own_interval():
    base = np.ones((1, 5 * SIZE))
    core = np.where(np.arange(5 * SIZE) < 5 * SIZE - 5, base, 0)
    found = trend(FIVE, core, base)
    assert found.gain[-1].high < 0
    assert not found.losing_bins
    assert not found.inversion


def test_agreement_between_sources_of_labels():
    ids = [str(number) for number in range(200)]
    levels = dict(zip(ids, [1, 2, 3, 4, 5] * 40, strict=True))
    shuffled = dict(zip(ids, np.random.default_rng(0).permutation(list(levels.values())).tolist(), strict=True))
    same, unrelated, _ = compare_sources({"dataset": levels, "pass_rate": levels, "judge": shuffled})
    assert (same.same_level.value, same.rank_correlation.value) == pytest.approx((1, 1))
    assert same.rank_correlation.low < 1
    assert not excludes(unrelated.rank_correlation) and not excludes(unrelated.same_level, 0.2)
    assert (same.model_labelled, unrelated.model_labelled) == (False, True)
    (constant,) = compare_sources({"dataset": levels, "judge": dict.fromkeys(ids[:50], 3)})
    assert (constant.problems, constant.same_level, constant.rank_correlation) == (50, None, None)
