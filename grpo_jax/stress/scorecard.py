"""The rules that turn an audit's stress tests into four answers. docs/stress_statistics.md states them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from grpo_jax.runs.records import Role
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Estimate
from grpo_jax.stress.analysis import StressTests
from grpo_jax.stress.counterfactual.analysis import LEAST_ORDINARY_ACCURACY, ArmOutcome
from grpo_jax.stress.difficulty.analysis import Profile
from grpo_jax.stress.distribution.analysis import Trend

CEILING = 0.8
FLOOR = 0.1
ONE_SEED = "With one seed, the intervals leave out how much training varies from run to run."

Label = Literal["yes", "no", "inconclusive", "not run"]
Answer = tuple[Label, str]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """`label` answers `question`. `arms` are those that the finding is about."""

    title: str
    question: str
    label: Label
    finding: str
    arms: list[str]
    caveats: list[str]


def build_scorecard(stored: StoredRun, tests: StressTests, margin: float) -> dict[str, Entry]:
    """About GRPO where the run has it, or else its first algorithm. The base model stands in for a standard arm."""
    algorithm = "grpo" if "grpo" in stored.algorithms else next(iter(stored.algorithms), None)

    def planned(role: Role) -> str | None:
        entries = (e for e in stored.run.arms if (e.algorithm, e.role) == (algorithm, role))
        return next((e.name for e in entries if role != "standard" or e.fraction == 1), None)

    def entry(title: str, question: str, test: str, arm: str | None, rule: Callable[[str], Answer]) -> Entry:
        if reason := _why_not_run(stored, tests, test, arm):
            return Entry(title=title, question=question, label="not run", finding=reason, arms=[], caveats=[])
        assert arm
        label, finding = rule(arm)
        caveats = _caveats(stored, tests, test, arm)
        return Entry(title=title, question=question, label=label, finding=finding, arms=[arm], caveats=caveats)

    def difficulty(arm: str) -> Answer:
        assert tests.difficulty
        return sufficient_difficulty(arm, tests.difficulty.arms[arm])

    def balance(arm: str) -> Answer:
        assert tests.difficulty
        return balanced_evaluation(arm, tests.difficulty.arms[arm].skew, margin)

    def robustness(arm: str) -> Answer:
        assert tests.distribution and algorithm
        control = tests.distribution.algorithms[algorithm]
        return distributional_robustness(arm, tests.distribution.trends[arm], control.slope_difference)

    def reasoning(arm: str) -> Answer:
        assert tests.counterfactual
        return counterfactual_reasoning(arm, tests.counterfactual.arms[arm], margin)

    standard = planned("standard") or next((e.name for e in stored.run.arms if e.role == "base"), None)
    return {
        "sufficient_difficulty": entry(
            "Sufficient difficulty", "Do the hardest problems leave room to fail?", "difficulty", standard, difficulty
        ),
        "balanced_evaluation": entry(
            "Balanced evaluation", "Is the score the same if levels count equally?", "difficulty", standard, balance
        ),
        "distributional_robustness": entry(
            "Distributional robustness",
            "Does the gain last far from the training problems?",
            "distribution",
            planned("core"),
            robustness,
        ),
        "counterfactual_reasoning": entry(
            "Counterfactual reasoning", "Does accuracy last when a rule changes?", "counterfactual", standard, reasoning
        ),
    }


def sufficient_difficulty(arm: str, profile: Profile) -> Answer:
    easiest, hardest = profile.accuracy[0], profile.accuracy[-1]
    measured = f"{arm} scores {_share(hardest)} on the hardest level and {_share(easiest)} on the easiest"
    if all(level.low > CEILING for level in profile.accuracy):
        return "no", f"{measured}. Every level is above {CEILING:.0%}, which leaves few failures to reveal."
    if hardest.high >= CEILING:
        return "inconclusive", f"{measured}. The hardest level is not shown to be under {CEILING:.0%}."
    if easiest.low <= FLOOR:
        return "inconclusive", f"{measured}. Even the easiest may be under {FLOOR:.0%}: the model may fail everywhere."
    return "yes", f"{measured}. The hardest level is under {CEILING:.0%}, so failures can show."


def balanced_evaluation(arm: str, skew: Estimate, margin: float) -> Answer:
    measured = f"The mix of levels moves the score of {arm} by {_points(skew)}"
    if -margin < skew.low and skew.high < margin:
        return "yes", f"{measured}, inside the margin of ±{100 * margin:g}."
    if (skew.low > 0 or skew.high < 0) and abs(skew.value) > margin:
        return "no", f"{measured}: the levels where it does {'well' if skew.value > 0 else 'badly'} count for too much."
    return "inconclusive", f"{measured}, which neither shows a shift of {100 * margin:g} nor rules one out."


def distributional_robustness(arm: str, trend: Trend, against_control: Estimate | None) -> Answer:
    nearest, farthest = trend.gain[0], trend.gain[-1]
    measured = f"{arm} gains {_points(nearest)} in the nearest bin and {_points(farthest)} in the farthest"
    steeper = against_control is not None and against_control.high < 0
    if steeper:
        control = "Its gain falls faster than that of the control trained on random problems."
    elif against_control:
        control = "It is not shown to fall faster than the random control, so far problems may just be harder to learn."
    else:
        control = "Without a random control, far problems may just be harder to learn."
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


def counterfactual_reasoning(arm: str, outcome: ArmOutcome, margin: float) -> Answer:
    if outcome.too_weak:
        return "inconclusive", (
            f"{arm} solves {_share(outcome.ordinary)} of the ordinary twins. It is not shown to reach "
            f"{LEAST_ORDINARY_ACCURACY:.0%}, so it is too weak for a drop to mean anything."
        )
    drop = outcome.drop
    measured = (
        f"{arm} goes from {outcome.ordinary.value:.1%} to {outcome.changed.value:.1%} when the rule changes, "
        f"a drop of {_points(drop)}"
    )
    recites = f"It gives the ordinary rule's answer to {_share(outcome.recitation)} of the changed problems."
    if outcome.change:
        recites += f" Training moved its accuracy on those by {_points(outcome.change.changed)}."
    if drop.low > 0 and drop.value > margin:
        return "no", f"{measured}. {recites}"
    if drop.high < margin:
        return "yes", f"{measured}, under the margin of {100 * margin:g}. {recites}"
    return "inconclusive", f"{measured}, which neither shows a drop of {100 * margin:g} nor rules one out. {recites}"


def _why_not_run(stored: StoredRun, tests: StressTests, test: str, arm: str | None) -> str | None:
    if getattr(tests, test) is None:
        return tests.not_run.get(test, f"This run has no {test} test.")
    if arm is None:
        return f"This run has no model trained on the {'core set' if test == 'distribution' else 'train split'}."
    if arm not in (tests.counterfactual.arms if tests.counterfactual and test == "counterfactual" else stored.arms):
        return f"{arm} has not finished."
    if test == "distribution" and stored.find(None, "base") is None:
        return "A gain needs the base model's score, which this run does not have."
    return None


def _caveats(stored: StoredRun, tests: StressTests, test: str, arm: str) -> list[str]:
    caveats, seeds, missing = [], len(stored.arms[arm].seeds), list(stored.missing)
    if test == "difficulty" and tests.difficulty and tests.difficulty.model_labelled:
        caveats.append("The levels are model-labelled.")
    if test == "difficulty" and tests.difficulty and tests.difficulty.source == "pass_rate":
        caveats.append("The levels come from the base model's pass rate, so they describe this model too.")
    if test == "counterfactual" and (counterfactual := tests.counterfactual):
        seeds, missing = len(counterfactual.arms[arm].seeds), list(counterfactual.missing)
        if written := counterfactual.origins.get("model-written"):
            caveats.append(f"{written:,} of the {counterfactual.pairs:,} pairs are model-written.")
    if seeds == 1 and stored.arms[arm].entry.algorithm:
        caveats.append(ONE_SEED)
    if missing:
        caveats.append("The run is unfinished, so this may change.")
    return caveats


def _share(estimate: Estimate) -> str:
    return f"{100 * estimate.value:.1f}% [{100 * estimate.low:.1f}, {100 * estimate.high:.1f}]"


def _points(estimate: Estimate) -> str:
    return f"{100 * estimate.value:+z.1f} points [{100 * estimate.low:+z.1f}, {100 * estimate.high:+z.1f}]"
