"""The scorecard that opens an audit, and when a finding is withheld. docs/stress_tests.md states the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from grpo_jax.stats.arms import ScoredArm, StoredRun
from grpo_jax.stats.intervals import Estimate

Label = Literal["yes", "no", "inconclusive", "not run"]

NO_GRADIENT = "No finding is drawn from a run that training did not change."
ONE_SEED = "A finding takes a second seed."


class Finding(NamedTuple):
    """The outcome of a scorecard's rule: its label, a stable code for the reason, and that reason in words."""

    label: Label
    code: str
    text: str


@dataclass(frozen=True, kw_only=True)
class ScorecardQuestion:
    key: str
    title: str
    question: str


@dataclass(frozen=True, kw_only=True)
class ScorecardAnswer:
    """The answer to one question of the scorecard. `arms` are those that the finding is about."""

    label: Label
    code: str
    finding: str
    arms: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


def judged_algorithm(stored: StoredRun) -> str | None:
    """The algorithm that the scorecard is about: GRPO if the run has it, or else its first."""
    return "grpo" if "grpo" in stored.algorithms else next(iter(stored.algorithms), None)


def judged_arm(stored: StoredRun, role: str = "standard") -> str | None:
    """The name of the arm that the scorecard judges in this role. The base model stands in for a standard arm."""
    wanted = [(judged_algorithm(stored), role, 1.0), *[(None, "base", 1.0)] * (role == "standard")]
    names = {(entry.algorithm, entry.role, entry.fraction): entry.name for entry in reversed(stored.run.arms)}
    return next((names[key] for key in wanted if key in names), None)


def not_run(code: str, reason: str) -> ScorecardAnswer:
    return ScorecardAnswer(label="not run", code=code, finding=reason)


def unscored(arm: str | None, trained_on: str = "train split") -> ScorecardAnswer:
    """Answers "not run" for an arm that the run does not have, or that has no result yet."""
    if arm:
        return not_run("unfinished", f"{arm} has not finished.")
    return not_run("no_arm", f"This run has no model trained on the {trained_on}.")


def answer(finding: Finding, arm: ScoredArm, caveats: Sequence[str] = ()) -> ScorecardAnswer:
    """Turns a finding about `arm`, as scored on the test split, into an answer. Without a gradient it is withheld."""
    if arm.idle_seeds:
        finding = Finding("inconclusive", "no_gradient", NO_GRADIENT)
    label, code, text = finding
    return ScorecardAnswer(label=label, code=code, finding=text, arms=[arm.entry.name], caveats=list(caveats))


def share(estimate: Estimate) -> str:
    return f"{100 * estimate.value:.1f}% [{100 * estimate.low:.1f}, {100 * estimate.high:.1f}]"


def points(estimate: Estimate) -> str:
    return f"{100 * estimate.value:+z.1f} points [{100 * estimate.low:+z.1f}, {100 * estimate.high:+z.1f}]"


def why_no_finding(*arms: ScoredArm) -> str | None:
    """Says why these arms cannot support a finding about training (no gradient, or one seed), or returns None."""
    if any(arm.idle_seeds for arm in arms):
        return NO_GRADIENT
    return ONE_SEED if any(len(arm.seeds) == 1 and arm.entry.algorithm for arm in arms) else None
