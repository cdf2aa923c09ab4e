"""Tests whether an oracle's learning curve has levelled off. Missing or noisy curves fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from grpo_jax.runs.records import TrainingStats
from grpo_jax.stats.intervals import Scores
from grpo_jax.stats.opg import Gap, relative_gap

LEAST_RATE_SHARE = 0.5

Status = Literal["level", "no curve", "climbing", "decayed", "short", "noisy"]


@dataclass(frozen=True, kw_only=True)
class LearningCurve:
    """An arm's scores during training. `rate_shares` is the learning rate at each scored step, over its peak."""

    steps: int | None = None
    curve: Mapping[int, Scores] = field(default_factory=dict)
    rate_shares: Mapping[int, float] | None = None
    steps_a_pass: float | None = None

    @classmethod
    def of(
        cls, curve: Mapping[int, Scores], efforts: Sequence[TrainingStats], prompts_per_step: int | None
    ) -> "LearningCurve":
        if not efforts:
            return cls()
        steps, problems, shares = efforts[0].steps, efforts[0].problems, None
        if all(effort.peak_learning_rate for effort in efforts):
            shares = {
                step: min(effort.learning_rates.get(step, 0.0) / (effort.peak_learning_rate or 1) for effort in efforts)
                for step in (*curve, steps)
            }
        steps_a_pass = problems / prompts_per_step if problems and prompts_per_step else None
        return cls(steps=steps, curve=curve, rate_shares=shares, steps_a_pass=steps_a_pass)

    @property
    def late_start(self) -> int | None:
        """The last scored step that is at most two thirds of the way."""
        return max((step for step in self.curve if 0 < 3 * step <= 2 * (self.steps or 0)), default=None)

    def flaw(self) -> tuple[Status, str] | None:
        """Finds what would keep even a flat curve from showing a plateau. It needs no scores, so a plan can ask too."""
        start = self.late_start
        if start is None or self.steps is None:
            return "no curve", "it has no learning curve that spans the last third of training"
        rate = min((share for step, share in (self.rate_shares or {}).items() if step >= start), default=1.0)
        if rate < LEAST_RATE_SHARE:
            return "decayed", f"its learning rate fell to {rate:.0%} of its peak, which flattens any curve"
        if self.steps - start < (self.steps_a_pass or 0):
            return "short", f"it made less than one pass over its problems after step {start}"
        return None


@dataclass(frozen=True, kw_only=True)
class Plateau:
    """Whether a learning curve has levelled off, and why.

    `late_gain` is relative to the final accuracy, and counts from `from_step`.
    """

    status: Status
    reason: str
    from_step: int | None = None
    late_gain: Gap | None = None


def judge_plateau(learning_curve: LearningCurve, final: Scores, margin: float) -> Plateau:
    """Tests whether accuracy rose by less than the margin in the last third of training.

    The question is about these very runs, so its intervals are over problems alone. Runs that jitter from step to step
    also differ at their last one, and that is in the gap's own interval.
    """
    start, flaw = learning_curve.late_start, learning_curve.flaw()
    if flaw and start is None:
        return Plateau(status=flaw[0], reason=flaw[1])
    if not final.any():
        return Plateau(status="noisy", reason="it scores 0")
    assert start is not None
    gain = relative_gap(learning_curve.curve[start].mean(axis=0, keepdims=True), final.mean(axis=0, keepdims=True))
    assert gain.low is not None and gain.high is not None
    status: Status
    if gain.low > 0 and gain.high >= margin:
        status, reason = "climbing", f"it was still climbing, by {gain} after step {start}"
    elif flaw:
        status, reason = flaw
    elif gain.high >= margin:
        status, reason = "noisy", f"its gain after step {start} could be as much as {gain.high:+.1%}"
    else:
        status, reason = "level", f"its gain after step {start} is at most {gain.high:+.1%}"
    return Plateau(status=status, reason=reason, from_step=start, late_gain=gain)
