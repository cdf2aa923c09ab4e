"""Measures the standard arm's lead over each control."""

from dataclasses import dataclass

from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Contrast, difference
from grpo_jax.stress.controls.design import ControlsDesign
from grpo_jax.stress.roles import roles_of
from grpo_jax.stress.scorecard import why_no_finding

NO_BASE = "Without the base model's score, a lead may only mean that the control got worse."


@dataclass(frozen=True, kw_only=True)
class ControlComparison(Contrast):
    """The standard arm's lead over one control.

    `gain` is the control's own, over the base model. A control that loses more than the margin has `failed`, since
    any model would beat it. `beaten` is None then, and where `no_finding` gives a reason.
    """

    standard: str
    control: str
    gain: Contrast | None
    standard_gain: Contrast | None
    failed: bool
    beaten: bool | None
    no_finding: str | None


def analyse_controls(stored: StoredRun, design: ControlsDesign, margin: float) -> dict[str, ControlComparison]:
    """Compares the standard arm with each control, by role, once both have finished a seed."""
    base, leads = stored.find(None, "base"), {}
    for algorithm in stored.algorithms:
        standard = roles_of(stored, algorithm, stored.arms, [problem.id for problem in stored.test]).standard
        for role in design.roles:
            if standard and (control := stored.find(algorithm, role)):
                lead = difference(standard.scores, control.correct)
                gain = difference(control.correct, base.correct) if base else None
                standard_gain = difference(standard.scores, base.correct) if base else None
                no_finding = why_no_finding(*standard.arms, control) or (None if base else NO_BASE)
                beaten, failed = judge_control(lead, standard_gain, gain, margin)
                leads[role] = ControlComparison(
                    **vars(lead),
                    standard=standard.name,
                    control=control.entry.name,
                    gain=gain,
                    standard_gain=standard_gain,
                    failed=failed,
                    beaten=None if no_finding or failed else beaten,
                    no_finding=no_finding,
                )
    return leads


def judge_control(
    lead: Contrast, standard_gain: Contrast | None, gain: Contrast | None, margin: float
) -> tuple[bool, bool]:
    """Says whether the standard arm has beaten a control, and whether the control has failed."""
    if gain is None or standard_gain is None:
        return False, False
    failed = gain.value < -margin
    return not failed and standard_gain.sign > 0 and lead.sign > 0, failed
