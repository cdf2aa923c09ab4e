import numpy as np
import pytest

from grpo_jax import InputError, cross_fitted_gap
from grpo_jax.stats.forecast import PowerAssumptions, SampleSize, forecast
from grpo_jax.stats.margin import MarginLimits
from scripts import calibrate_verdicts as simulation

SEEN = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], dtype=bool)


def test_the_gap_is_seen_less_unseen_over_seen():
    assert cross_fitted_gap([[1, 1, 1, 0], [0, 0, 1, 1]], SEEN).value == 0.75
    assert cross_fitted_gap(0 * SEEN, SEEN).value is None


@pytest.mark.parametrize("half", [100, 30])
def test_a_lucky_run_is_no_gap_and_no_noise_whatever_the_halves_sizes(half):
    seen = np.array([np.arange(200) < half, np.arange(200) >= half])
    gap = cross_fitted_gap(np.array([[0.9], [0.3]]) * np.ones(200), seen)
    assert gap.value == pytest.approx(0, abs=1e-12)
    assert gap.high == pytest.approx(cross_fitted_gap(np.full((2, 200), 0.6), seen).high)


@pytest.mark.parametrize("pool", list(simulation.POOLS.values())[:5], ids=list(simulation.POOLS)[:5])
def test_the_interval_covers(pool):
    assert 0.92 <= simulation.cross_fitted(np.random.default_rng(0), pool, 600)[0] <= 0.98


@pytest.mark.parametrize(("gap", "least", "most"), simulation.ONE_SPLIT)
def test_one_split_finds_a_large_gap_and_seldom_a_false_one(gap, least, most):
    assert least <= simulation.one_split(np.random.default_rng(0), gap, 400) <= most


def test_the_difference_between_two_algorithms_covers():
    pools = simulation.Pool(seen=0.8, gap=0.25), simulation.Pool(kind_sd=0.4)
    assert 0.92 <= simulation.two_algorithms(np.random.default_rng(0), *pools, 400)[0] <= 0.98


def test_six_runs_give_a_third_of_the_opgs_width_as_a_plan_foretells():
    rng, pool, world = (
        np.random.default_rng(0),
        simulation.Pool(),
        PowerAssumptions(trained=0.65, gap=0.1, seed_sd=0.065, disagreement=0.1, lasting=0.0),
    )
    crossed, plain = simulation.cross_fitted(rng, pool, 200)[1], simulation.plain_opg(rng, pool, 3, 200)[1]
    assert plain > 3 * crossed
    for found, shape in (
        (crossed, SampleSize(problems=256, seeds=3, cross_fitted=True)),
        (plain, SampleSize(problems=128, seeds=3)),
    ):
        assert forecast(world, shape, MarginLimits()).half_width == pytest.approx(found, rel=0.25)


@pytest.mark.parametrize(
    ("scores", "seen", "expected"),
    [
        (SEEN, SEEN[:, :3], "must agree"),
        (SEEN[:1], SEEN[:1], "pairs"),
        (SEEN, SEEN[[0, 0]], "Models 0 and 1 must have seen opposite halves"),
        (SEEN, SEEN / 2, "true and false"),
        (SEEN[:, 1:], SEEN[:, 1:], "at least 2 problems"),
        (2 * SEEN, SEEN, "between 0 and 1"),
    ],
)
def test_models_that_are_no_pairs_of_opposite_halves_are_refused(scores, seen, expected):
    with pytest.raises(InputError, match=expected):
        cross_fitted_gap(scores, seen)
