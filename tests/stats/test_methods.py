import numpy as np
import pytest

from grpo_jax import InputError, compare_methods
from grpo_jax.stats.intervals import difference
from grpo_jax.stats.methods import replication
from scripts.calibrate_comparisons import measure, simulate


def test_models_that_nearly_agree_get_a_narrow_interval():
    scores = (np.arange(400) < np.array([[260], [261], [262]])).astype(float)
    assert difference(scores, scores).high < 0.02
    assert compare_methods({"a": scores, "b": scores}).pairs["a", "b"].high < 0.02


@pytest.mark.parametrize("seed_sds", [[2, 2, 2], [0.5, 1, 4]])
def test_equal_methods_seldom_differ_and_the_resolution_is_mostly_detected(seed_sds):
    false, _, power = measure(seed_sds, seeds=5, runs=200)
    assert false <= 0.08 and 0.65 <= power <= 0.92


def test_pairs_go_both_ways_and_more_seeds_are_asked_for_a_smaller_difference():
    found = compare_methods(simulate(np.random.default_rng(0), [1, 1, 1], seeds=4, lead=0.2))
    ahead, behind = found.pairs["0", "1"], found.pairs["1", "0"]
    assert next(iter(found.accuracy)) == "0" and ahead.separated and ahead.low < 0.2 < ahead.high
    assert (behind.value, behind.low, behind.high) == (-ahead.value, -ahead.high, -ahead.low)
    assert found.seeds_needed(1.02 * found.resolution) <= 4 < found.seeds_needed(0.7 * found.resolution)
    assert found.seeds_needed(0.001) is None
    statuses = [replication(ahead, other) for other in (ahead, behind, found.pairs["1", "2"])]
    assert statuses == ["confirmed", "reversed", "unresolved"]


def test_one_seed_separates_nothing_and_unequal_problems_are_refused():
    found = compare_methods({"a": np.ones((1, 100)), "b": np.zeros((1, 100))})
    assert not found.pairs["a", "b"].separated and found.resolution == np.inf
    with pytest.raises(InputError, match="same problems"):
        compare_methods({"a": np.ones((2, 100)), "b": np.zeros((2, 99))})
