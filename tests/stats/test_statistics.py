import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from grpo_jax.errors import InputError
from grpo_jax.reporting.published import GRPO
from grpo_jax.stats.arms import pass_at_k
from grpo_jax.stats.intervals import accuracy, difference, difference_standard_error
from grpo_jax.stats.opg import oracle_performance_gap
from grpo_jax.stats.power import compare_pairs, detectable_gap

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "scripts/calibrate_intervals.py"))


def cell(problems, seeds, gap, seed_sd):
    return SIMULATION["Cell"](
        problems=problems, seeds=seeds, gap=gap, oracle_accuracy=0.65, standard_seed_sd=seed_sd, oracle_seed_sd=seed_sd
    )


def first_right(count, problems):
    return (np.arange(problems) < count).astype(float)[None]


@st.composite
def two_arms(draw):
    problems = draw(st.integers(1, 12))
    shares = st.sampled_from([0.0, 0.25, 1.0])
    return [draw(arrays(float, (draw(st.integers(1, 4)), problems), elements=shares)) for _ in range(2)]


@pytest.mark.parametrize("figures", GRPO.values(), ids=map(str, GRPO))
def test_the_published_gaps_follow_from_the_published_accuracies(figures):
    *_, standard, oracle, published = figures
    gap = oracle_performance_gap(first_right(round(100 * standard), 10_000), first_right(round(100 * oracle), 10_000))
    assert round(100 * gap.value, 2) == published


def test_one_right_answer_in_ten_is_ten_per_cent():
    assert accuracy(np.array([[0.0] * 9 + [1.0]])).value == 0.1


def test_lists_of_one_or_several_seeds_are_accepted():
    assert oracle_performance_gap([1, 0, 0, 0], [[1, 1, 0, 0], [True, False, True, False]]).value == 0.5


def test_an_oracle_at_zero_has_no_gap_to_speak_of():
    gap = oracle_performance_gap([1, 0], [0, 0])
    assert (gap.value, gap.low, gap.high, str(gap)) == (None, None, None, "undefined")


@pytest.mark.parametrize("standard", [[1, 0], [], [[1, 0, 1], [1]], [1, 0, 2], [1, 0, np.nan], [[[1, 0, 1]]], "abc"])
def test_scores_of_the_wrong_shape_or_range_are_refused(standard):
    with pytest.raises(InputError, match="standard"):
        oracle_performance_gap(standard, [1, 0, 1])


def test_arms_that_agree_everywhere_get_the_exact_bound_on_unseen_disagreements():
    gap = oracle_performance_gap(first_right(50, 100), first_right(50, 100))
    bound = stats.binomtest(0, 100).proportion_ci().high / 0.5
    assert (gap.low, gap.value, gap.high) == pytest.approx((-bound, 0, bound))


@pytest.mark.parametrize("right", [0, 1, 40, 199, 200])
def test_one_seed_gives_wilsons_interval(right):
    estimate = accuracy(first_right(right, 200))
    wilson = stats.binomtest(right, 200).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(wilson), abs=1e-3)


def test_one_seed_gives_the_paired_t_test():
    first, second = np.random.default_rng(0).integers(0, 2, (2, 1, 80)).astype(float)
    expected = stats.ttest_rel(first[0], second[0])
    estimate = difference(first, second)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert difference_standard_error(first, second).p_value(estimate.value) == pytest.approx(expected.pvalue)


@given(two_arms())
def test_intervals_hold_their_estimate_and_have_width(arms):
    gap = oracle_performance_gap(*arms)
    for estimate in (accuracy(arms[0]), difference(*arms), *([gap] if arms[1].any() else [])):
        assert estimate.low <= estimate.value <= estimate.high <= 1
        assert estimate.high - estimate.low > 1e-4


@given(two_arms())
def test_the_order_of_seeds_and_problems_changes_nothing(arms):
    gap = oracle_performance_gap(*arms)
    reordered = oracle_performance_gap(arms[0][::-1, ::-1], arms[1][:, ::-1])
    assert (reordered.value, reordered.low) == pytest.approx((gap.value, gap.low))


@pytest.mark.parametrize("case", [(100, 3, 0.0, 0.0), (100, 5, 0.2, 0.01), (1319, 3, 0.02, 0.03)])
def test_the_interval_covers_a_known_gap_without_being_wide(case):
    coverage, width = SIMULATION["calibrate"](np.random.default_rng(0), cell(*case), 1000)
    assert 0.92 <= coverage <= 0.99
    assert width <= 1.5


def test_the_detectable_gap_is_detected_about_four_times_in_five():
    rng = np.random.default_rng(0)
    pilots = zip(*SIMULATION["draw_arms"](rng, cell(1000, 5, 0.05, 0.005), 50), strict=True)
    gap = np.median([detectable_gap(1.0 * standard, 1.0 * oracle) for standard, oracle in pilots])
    trials = zip(*SIMULATION["draw_arms"](rng, cell(1000, 5, gap, 0.005), 400), strict=True)
    assert 0.72 <= np.mean([oracle_performance_gap(*arms).low > 0 for arms in trials]) <= 0.9


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.data())
def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples(samples, data):
    k = data.draw(st.integers(1, len(samples)))
    expected = np.mean([any(chosen) for chosen in combinations(samples, k)])
    assert pass_at_k(np.array([[np.mean(samples)]]), len(samples), k).item() == pytest.approx(expected)


def test_only_arms_that_clearly_differ_are_separated():
    arms = {"weak": first_right(40, 200), "strong": first_right(120, 200), "close": first_right(118, 200)}
    pairs = compare_pairs(arms)
    assert {(p.higher, p.lower): p.separated for p in pairs} == {
        ("strong", "weak"): True,
        ("close", "weak"): True,
        ("strong", "close"): False,
    }
    unadjusted = stats.ttest_rel(arms["strong"][0], arms["weak"][0]).pvalue
    assert pairs[0].p_value == pytest.approx(3 * unadjusted, rel=1e-6, abs=0)
