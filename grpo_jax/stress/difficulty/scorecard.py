"""The difficulty test's answers on the scorecard. docs/stress_tests.md states the rules."""

from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Estimate
from grpo_jax.stress.difficulty.analysis import AccuracyByLevel, DifficultyResult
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

CEILING = 0.8
FLOOR = 0.1

SUFFICIENT = ScorecardQuestion(
    key="sufficient_difficulty", title="Sufficient difficulty", question="Do the hardest problems leave room to fail?"
)
BALANCED = ScorecardQuestion(
    key="balanced_evaluation", title="Balanced evaluation", question="Is the score the same if levels count equally?"
)
QUESTIONS = (SUFFICIENT, BALANCED)
CAVEATS = {
    "dataset": [],
    "judge": ["The levels are model-labelled."],
    "pass_rate": ["The levels come from the base model's pass rate, so they describe this model too."],
}


def answers(found: DifficultyResult, stored: StoredRun, margin: float) -> dict[ScorecardQuestion, ScorecardAnswer]:
    arm = judged_arm(stored)
    if arm not in stored.arms:
        return dict.fromkeys(QUESTIONS, unscored(arm))
    rulings = {
        SUFFICIENT: sufficient_difficulty(arm, found.arms[arm]),
        BALANCED: balanced_evaluation(arm, found.arms[arm].skew, margin),
    }
    return {question: answer(ruling, stored.arms[arm], CAVEATS[found.source]) for question, ruling in rulings.items()}


def sufficient_difficulty(arm: str, profile: AccuracyByLevel) -> Ruling:
    easiest, hardest = profile.accuracy[0], profile.accuracy[-1]
    measured = f"{arm} scores {share(hardest)} on the hardest level and {share(easiest)} on the easiest"
    if all(level.low > CEILING for level in profile.accuracy):
        return "no", f"{measured}. Every level is above {CEILING:.0%}, which leaves few failures to reveal."
    if hardest.high >= CEILING:
        return "inconclusive", f"{measured}. The hardest level is not shown to be under {CEILING:.0%}."
    if easiest.low <= FLOOR:
        return "inconclusive", f"{measured}. Even the easiest may be under {FLOOR:.0%}: the model may fail everywhere."
    return "yes", f"{measured}. The hardest level is under {CEILING:.0%}, so failures can show."


def balanced_evaluation(arm: str, skew: Estimate, margin: float) -> Ruling:
    measured = f"The mix of levels moves the score of {arm} by {points(skew)}"
    if -margin < skew.low and skew.high < margin:
        return "yes", f"{measured}, inside the margin of ±{100 * margin:g}."
    if (skew.low > 0 or skew.high < 0) and abs(skew.value) > margin:
        return "no", f"{measured}: the levels where it does {'well' if skew.value > 0 else 'badly'} count for too much."
    return "inconclusive", f"{measured}, which neither shows a shift of {100 * margin:g} nor rules one out."
