"""The counterfactual test's answer on the scorecard. docs/stress_tests.md states the rule."""

from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stress.counterfactual.analysis import (
    LEAST_ORDINARY_ACCURACY,
    CounterfactualArmResult,
    CounterfactualResult,
)
from grpo_jax.stress.scorecard import (
    Ruling,
    ScorecardAnswer,
    ScorecardQuestion,
    answer,
    judged_arm,
    points,
    share,
    unscored,
)

REASONS = ScorecardQuestion(
    key="counterfactual_reasoning", title="Counterfactual reasoning", question="Does accuracy last when a rule changes?"
)
QUESTIONS = (REASONS,)


def answers(
    found: CounterfactualResult, on_twins: dict[str, ScoredArm], stored: StoredRun, margin: float
) -> dict[ScorecardQuestion, ScorecardAnswer]:
    arm = judged_arm(stored)
    if arm not in on_twins:
        return {REASONS: unscored(arm)}
    written = found.origins.get("model-written")
    caveats = [f"{written:,} of the {found.pairs:,} pairs are model-written."] if written else []
    ruling = counterfactual_reasoning(arm, found.arms[arm], margin)
    return {REASONS: answer(ruling, stored.arms[arm], caveats)}


def counterfactual_reasoning(arm: str, outcome: CounterfactualArmResult, margin: float) -> Ruling:
    if outcome.too_weak:
        return "inconclusive", (
            f"{arm} solves {share(outcome.ordinary)} of the ordinary twins. It is not shown to reach "
            f"{LEAST_ORDINARY_ACCURACY:.0%}, so it is too weak for a drop to mean anything."
        )
    drop = outcome.drop
    measured = (
        f"{arm} goes from {outcome.ordinary.value:.1%} to {outcome.changed.value:.1%} when the rule changes, "
        f"a drop of {points(drop)}"
    )
    recites = f"It gives the ordinary rule's answer to {share(outcome.recitation)} of the changed problems."
    if outcome.change:
        recites += f" Its accuracy on those differs from the base model's by {points(outcome.change.changed)}."
    if drop.low > 0 and drop.value > margin:
        return "no", f"{measured}. {recites}"
    if drop.high < margin:
        return "yes", f"{measured}, under the margin of {100 * margin:g}. {recites}"
    return "inconclusive", f"{measured}, which neither shows a drop of {100 * margin:g} nor rules one out. {recites}"
