from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from grpo_jax import InputError, gap_verdict
from grpo_jax.stats.advice import NextSteps
from grpo_jax.stats.verdict import ReasonCode
from scripts import calibrate_verdicts as simulation

LEVEL, GAPPED = simulation.WORLDS[-2:]
ADVICE = NextSteps()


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
    assert verdict.label == "inconclusive" and verdict.codes == ["wide_interval"]


def test_arms_at_the_ceiling_leave_no_room_for_a_verdict():
    right = np.ones((3, 5000))
    verdict = gap_verdict(**study() | {"standard": right, "oracle": right, "oracle_curve": {400: right}})
    assert verdict.label == "inconclusive" and "ceiling" in verdict.codes


@pytest.mark.parametrize(
    ("changes", "label", "code", "next_step"),
    [
        ({}, "no gap", "taken_on_trust", None),
        ({"base": None}, "inconclusive", "no_base", ADVICE.add_base),
        ({"oracle_curve": None}, "inconclusive", "not_levelled_off", ADVICE.record_curve),
        ({"standard_steps": 3000}, "inconclusive", "fewer_steps", ADVICE.equal_budgets),
        ({"cut_off": {"oracle": [0.3]}}, "inconclusive", "cut_off", ADVICE.longer_replies),
        ({"cut_off": {"base": [0.3]}}, "no gap", "base_cut_off", None),
        ({"margin": 0.001}, "inconclusive", "wide_interval", ADVICE.narrow_interval),
    ],
)
def test_what_else_reaches_a_verdict_of_no_gap(changes, label, code, next_step):
    verdict = gap_verdict(**study() | changes)
    assert verdict.label == label and code in verdict.codes + verdict.caveat_codes
    assert verdict.next_steps == ([next_step.text] if next_step else [])
    assert (verdict.bound is None) == (label != "inconclusive")
    assert (len(verdict.codes), len(verdict.caveat_codes)) == (len(verdict.reasons), len(verdict.caveats))


def test_an_inconclusive_verdict_has_one_reason_and_a_bound_that_holds():
    verdict = gap_verdict(**study(problems=300) | {"oracle_curve": None, "cut_off": {"oracle": [0.5]}})
    assert verdict.codes == ["wide_interval"] and len(verdict.next_steps) == 1
    assert 0.95 <= simulation.bound_coverage(np.random.default_rng(0), simulation.SMALL_GAP, 0.005, 200) < 1


def test_an_oracle_that_the_standard_arm_beats_gives_no_bound():
    verdict = gap_verdict(**study(accuracies=(0.4, 0.7, 0.6)))
    assert (verdict.codes, verdict.bound) == (["standard_ahead"], None)


def test_a_gap_from_more_steps_says_so():
    longer = gap_verdict(**study(GAPPED), standard_steps=100)
    assert longer.label == "gap" and longer.caveat_codes == ["fewer_steps"]


def test_a_gap_from_a_standard_arm_that_got_worse_says_so():
    verdict = gap_verdict(**study(GAPPED, accuracies=(0.83, 0.78, 0.86)))
    assert verdict.label == "gap" and verdict.caveat_codes == ["standard_got_worse"]


@pytest.mark.parametrize("world", [LEVEL, GAPPED])
def test_either_verdict_needs_a_gain_that_is_more_than_format(world):
    scores = study(world)
    assert gap_verdict(**scores | {"lenient": dict.fromkeys(("base", "oracle"), scores["oracle"])}).codes == [
        "gain_is_format"
    ]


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
