"""Measures the standard arm's lead over each control."""

from dataclasses import dataclass

from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Estimate, difference
from grpo_jax.stress.controls.design import ControlsDesign
from grpo_jax.stress.roles import roles_of
from grpo_jax.stress.scorecard import why_no_finding


@dataclass(frozen=True, kw_only=True)
class ControlComparison(Estimate):
    """The standard arm's lead over one control.

    `gain` is the control's own, over the base model. `beaten` is None where `no_finding` gives a reason.
    """

    standard: str
    control: str
    gain: Estimate | None
    standard_gain: Estimate | None
    beaten: bool | None
    no_finding: str | None


def analyse_controls(stored: StoredRun, design: ControlsDesign) -> dict[str, ControlComparison]:
    """Compares the standard arm with each control, by role, once both have finished a seed."""
    base, leads = stored.find(None, "base"), {}
    for algorithm in stored.algorithms:
        standard = roles_of(stored, algorithm, stored.arms, [problem.id for problem in stored.test]).standard
        for role in design.roles:
            if standard and (control := stored.find(algorithm, role)):
                lead = difference(standard.scores, control.correct)
                no_finding = why_no_finding(*standard.arms, control)
                leads[role] = ControlComparison(
                    **vars(lead),
                    standard=standard.name,
                    control=control.entry.name,
                    gain=difference(control.correct, base.correct) if base else None,
                    standard_gain=difference(standard.scores, base.correct) if base else None,
                    beaten=None if no_finding else lead.low > 0,
                    no_finding=no_finding,
                )
    return leads
