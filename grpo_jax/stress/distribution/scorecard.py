"""The distribution test's answer on the scorecard. docs/stress_tests.md states the rule."""

from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Estimate
from grpo_jax.stress.distribution.analysis import DistributionResult, GainByDistance
from grpo_jax.stress.scorecard import (
    Ruling,
    ScorecardAnswer,
    ScorecardQuestion,
    answer,
    judged_arm,
    not_run,
    points,
    unscored,
)

ROBUST = ScorecardQuestion(
    key="distributional_robustness",
    title="Distributional robustness",
    question="Does the gain last far from the training problems?",
)
QUESTIONS = (ROBUST,)


def answers(found: DistributionResult, stored: StoredRun) -> dict[ScorecardQuestion, ScorecardAnswer]:
    arm = judged_arm(stored, "core")
    if arm not in stored.arms:
        return {ROBUST: unscored(arm, "core set")}
    if arm not in found.trends:
        return {ROBUST: not_run("A gain needs the base model's score, which this run does not have.")}
    control = found.algorithms[str(stored.arms[arm].entry.algorithm)]
    ruling = distributional_robustness(arm, found.trends[arm], None if control.no_finding else control.slope_difference)
    return {ROBUST: answer(ruling, stored.arms[arm])}


def distributional_robustness(arm: str, trend: GainByDistance, against_control: Estimate | None) -> Ruling:
    nearest, farthest = trend.gain[0], trend.gain[-1]
    measured = f"{arm} gains {points(nearest)} in the nearest bin and {points(farthest)} in the farthest"
    if trend.no_finding:
        return "inconclusive", f"{measured}. {trend.no_finding}"
    steeper = against_control is not None and against_control.high < 0
    if steeper:
        control = "Its gain falls faster than that of the control trained on random problems."
    elif against_control:
        control = "It is not shown to fall faster than the random control, so far problems may just be harder to learn."
    else:
        control = "Without a random control to go by, far problems may just be harder to learn."
    if trend.inversion:
        return "no", f"{measured}. This is an inversion: far from the core, training made the model worse. {control}"
    if farthest.low > 0 and trend.beyond_half.low > 0 and not trend.losing_bins:
        return "yes", f"{measured}: it keeps more than half of its gain."
    if nearest.low <= 0:
        return "inconclusive", f"{measured}. No gain is shown near the core, so there may be none to lose."
    if trend.beyond_half.high < 0:
        return "no" if steeper else "inconclusive", f"{measured}: it loses more than half of its gain. {control}"
    if trend.losing_bins:
        return "inconclusive", f"{measured}. It loses in bin {trend.losing_bins[0]}, with no trend over distance."
    return "inconclusive", f"{measured}: the intervals do not show whether it keeps half of its gain."
