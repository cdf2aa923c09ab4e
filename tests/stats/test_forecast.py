from dataclasses import replace

import numpy as np
import pytest

from grpo_jax.stats.evidence import ArmScores, VerdictEvidence
from grpo_jax.stats.forecast import PowerAssumptions, SampleSize, assumptions_from_pilot, forecast
from grpo_jax.stats.margin import MarginLimits
from scripts import calibrate_verdicts as simulation

LEVEL, GAPPED = simulation.WORLDS[-2:]


@pytest.mark.parametrize("world", [replace(LEVEL, problems=1800), replace(GAPPED, accuracies=(0.4, 0.635, 0.68))])
def test_the_chance_of_a_verdict_is_about_its_rate_where_that_is_middling(world):
    rate = simulation.verdict_rates(np.random.default_rng(0), world, 0.005, 200)[world.label]
    assert 0.2 < rate < 0.85
    assert simulation.foretold(world, 0.005) == pytest.approx(rate, abs=0.15)


def test_the_detectable_gap_is_found_four_times_in_five():
    shape = SampleSize(problems=1000, seeds=3)
    smallest = forecast(PowerAssumptions(), shape, MarginLimits()).detectable
    assert forecast(PowerAssumptions(gap=smallest), shape, MarginLimits()).chance_of_gap == pytest.approx(0.8, abs=0.01)


def test_a_pilot_gives_back_the_world_that_it_was_drawn_from():
    scores = simulation.draw_study(np.random.default_rng(0), replace(GAPPED, problems=5000, looks=(20,)), 0.02)[0]
    sides = {arm: ArmScores(name=arm, correct=1.0 * scores[arm]) for arm in ("base", "standard", "oracle")}
    world = assumptions_from_pilot(VerdictEvidence(**sides), PowerAssumptions(base=0.1, seed_sd=0.5, disagreement=0.5))
    assert (world.base, world.trained, world.gap) == pytest.approx((0.4, 0.68, 0.118), abs=0.025)
    assert (world.seed_sd, world.disagreement) == pytest.approx((0.02, 0.1), rel=0.25)
