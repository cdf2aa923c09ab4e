from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from grpo_jax import InputError, gap_verdict
from grpo_jax.stats.advice import FROM_SCORES
from grpo_jax.stats.verdict import ReasonCode
from scripts import calibrate_verdicts as simulation

LEVEL, GAPPED = simulation.WORLDS[-2:]


def study(world=LEVEL, **changes):
    return simulation.draw_study(np.random.default_rng(1), replace(world, **changes), 0.002)[0]


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[2] / "docs/statistics.md").read_text()
    assert [code for code in get_args(ReasonCode) if f"`{code}`" not in manual] == []


@pytest.mark.parametrize("world", simulation.WORLDS, ids=lambda world: world.name)
def test_each_world_gets_its_verdict_as_often_as_it_should(world):
    rate = simulation.verdict_rates(np.random.default_rng(0), world, 0.004, 60)[world.label]
    assert world.least <= rate <= world.most


def test_the_share_is_the_gap_over_the_oracles_gain_and_its_interval_covers():
    rng = np.random.default_rng(0)
    shares = [gap_verdict(**simulation.draw_study(rng, GAPPED, 0.005)[0]).share for _ in range(200)]
    assert np.mean([share.value for share in shares]) == pytest.approx(8 / 28, abs=0.01)
    assert 0.92 <= np.mean([share.low <= 8 / 28 <= share.high for share in shares]) <= 0.99


def test_a_gap_of_a_point_or_two_is_one_where_it_is_half_of_the_gain():
    verdict = gap_verdict(**study(accuracies=(0.83, 0.845, 0.86), looks=(5,)))
    assert (verdict.label, verdict.margin.basis) == ("gap", "gain")
    assert verdict.margin.value < verdict.gap.low < verdict.gap.high < 0.03


def test_an_interval_that_only_clears_zero_is_not_said_to_pass_the_margin():
    verdict = gap_verdict(**study(accuracies=(0.3, 0.627, 0.65), problems=2000))
    assert 0 < verdict.gap.low < 0.03 < verdict.gap.high
    assert verdict.label == "inconclusive" and "straddles_margin" in verdict.codes


def test_arms_at_the_ceiling_leave_no_room_for_a_verdict():
    right = np.ones((3, 5000))
    verdict = gap_verdict(**study() | {"standard": right, "oracle": right, "oracle_curve": {400: right}})
    assert verdict.label == "inconclusive" and "ceiling" in verdict.codes


@pytest.mark.parametrize(
    ("changes", "label", "code", "next_step"),
    [
        ({}, "no gap", "taken_on_trust", None),
        ({"base": None}, "inconclusive", "no_base", FROM_SCORES.add_base),
        ({"oracle_curve": None}, "inconclusive", "not_levelled_off", FROM_SCORES.record_curve),
        ({"standard_steps": 3000}, "inconclusive", "fewer_steps", FROM_SCORES.equal_budgets),
        ({"cut_off": {"oracle": [0.3]}}, "inconclusive", "cut_off", FROM_SCORES.longer_replies),
        ({"cut_off": {"base": [0.3]}}, "no gap", "base_cut_off", None),
        ({"margin": 0.001}, "inconclusive", "wide_interval", FROM_SCORES.more_problems),
    ],
)
def test_what_else_reaches_a_verdict_of_no_gap(changes, label, code, next_step):
    verdict = gap_verdict(**study() | changes)
    assert verdict.label == label and code in verdict.codes + verdict.caveat_codes
    assert next_step in (verdict.next_steps or [None])
    assert (len(verdict.codes), len(verdict.caveat_codes)) == (len(verdict.reasons), len(verdict.caveats))


def test_a_lead_that_is_only_format_is_no_gap_and_one_from_more_steps_says_so():
    scores = study(GAPPED)
    forgiven = {"base": scores["base"], "standard": scores["oracle"], "oracle": scores["oracle"]}
    assert gap_verdict(**scores | {"lenient": forgiven}).codes == ["above_margin", "gap_is_format"]
    longer = gap_verdict(**scores, standard_steps=100)
    assert longer.label == "gap" and longer.caveat_codes == ["fewer_steps"]


def test_a_gap_from_a_standard_arm_that_got_worse_says_so():
    verdict = gap_verdict(**study(GAPPED, accuracies=(0.83, 0.78, 0.86)))
    assert verdict.label == "gap" and verdict.caveat_codes == ["standard_got_worse"]


def test_a_gap_that_the_format_hides_is_not_ruled_out():
    scores = study()
    forgiven = {"standard": scores["standard"], "oracle": scores["oracle"] | (np.arange(5000) % 3 == 0)}
    assert gap_verdict(**scores | {"lenient": forgiven}).codes == ["lenient_gap"]
    no_base = gap_verdict(**scores | {"lenient": forgiven | {"oracle": scores["oracle"]}})
    assert no_base.label == "no gap" and "taken_on_trust" in no_base.caveat_codes


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"base": [1, 0]}, "base scores have 2 problems"),
        ({"oracle_steps": None}, "needs oracle_steps"),
        ({"oracle_steps": 300}, "goes past"),
        ({"oracle_curve": {"100": [1]}}, "whole numbers"),
        ({"oracle_curve": {100: [1]}}, "step 100 scores"),
        ({"lenient": {"student": [1]}}, "keys of lenient"),
        ({"margin": 3}, "fractions"),
    ],
)
def test_scores_that_do_not_fit_together_are_refused(changes, expected):
    with pytest.raises(InputError, match=expected):
        gap_verdict(**study(problems=10) | changes)
