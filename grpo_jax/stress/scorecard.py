"""The questions that open an audit, and what the rules that answer them share. See docs/stress_tests.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stats.intervals import Estimate
from grpo_jax.stress.support import NO_GRADIENT

Label = Literal["yes", "no", "inconclusive", "not run"]
# A label, and the finding that bears it out.
Ruling = tuple[Label, str]


@dataclass(frozen=True, kw_only=True)
class ScorecardQuestion:
    key: str
    title: str
    question: str


@dataclass(frozen=True, kw_only=True)
class ScorecardAnswer:
    """`arms` are those that the finding is about."""

    label: Label
    finding: str
    arms: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


def judged_algorithm(stored: StoredRun) -> str | None:
    """The scorecard is about GRPO where the run has it, or else its first algorithm."""
    return "grpo" if "grpo" in stored.algorithms else next(iter(stored.algorithms), None)


def judged_arm(stored: StoredRun, role: str = "standard") -> str | None:
    """The arm that was planned in this role. The base model stands in for a standard arm."""
    wanted = [(judged_algorithm(stored), role, 1.0), *[(None, "base", 1.0)] * (role == "standard")]
    names = {(entry.algorithm, entry.role, entry.fraction): entry.name for entry in reversed(stored.run.arms)}
    return next((names[key] for key in wanted if key in names), None)


def not_run(reason: str) -> ScorecardAnswer:
    return ScorecardAnswer(label="not run", finding=reason)


def unscored(arm: str | None, trained_on: str = "train split") -> ScorecardAnswer:
    """For an arm that the run does not have, or that has no result yet."""
    return not_run(f"{arm} has not finished." if arm else f"This run has no model trained on the {trained_on}.")


def answer(ruling: Ruling, arm: ScoredArm, caveats: Sequence[str] = ()) -> ScorecardAnswer:
    """`arm` is as it was scored on the test split."""
    if arm.idle_seeds:
        ruling = "inconclusive", NO_GRADIENT
    return ScorecardAnswer(label=ruling[0], finding=ruling[1], arms=[arm.entry.name], caveats=list(caveats))


def share(estimate: Estimate) -> str:
    return f"{100 * estimate.value:.1f}% [{100 * estimate.low:.1f}, {100 * estimate.high:.1f}]"


def points(estimate: Estimate) -> str:
    return f"{100 * estimate.value:+z.1f} points [{100 * estimate.low:+z.1f}, {100 * estimate.high:+z.1f}]"
