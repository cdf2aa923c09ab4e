"""The test that an oracle has levelled off. It passes only on evidence: missing or noisy curves fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from grpo_jax.runs.records import Effort
from grpo_jax.stats.intervals import Scores
from grpo_jax.stats.opg import Gap, relative_gap

LEAST_RATE_SHARE = 0.5

Status = Literal["level", "no curve", "climbing", "falling", "decayed", "short", "noisy"]


@dataclass(frozen=True, kw_only=True)
class Plateau:
    """`late_gain` is relative to the final accuracy, from the late step that gives it the highest upper bound."""

    status: Status
    reason: str
    from_step: int | None = None
    late_gain: Gap | None = None


def judge_plateau(
    curve: Mapping[int, Scores],
    final: Scores,
    efforts: Sequence[Effort],
    *,
    margin: float,
    prompts_per_step: int | None,
) -> Plateau:
    """Looks at the scored steps from two thirds of training on, starting at the last one not after that point."""
    last_step = efforts[0].steps if efforts else 0
    start = max((step for step in curve if 0 < 3 * step <= 2 * last_step), default=None)
    if start is None:
        return Plateau(status="no curve", reason="it has no learning curve that spans the last third of training")
    if not final.any():
        return Plateau(status="noisy", reason="it scores 0")

    gains = {step: relative_gap(curve[step], final, same_seeds=True) for step in curve if step >= start}
    step = max(gains, key=lambda step: gains[step].high or 0.0)
    gain = gains[step]

    def outcome(status: Status, reason: str) -> Plateau:
        return Plateau(status=status, reason=reason, from_step=step, late_gain=gain)

    assert gain.low is not None and gain.high is not None
    if gain.low > 0 and gain.high >= margin:
        return outcome("climbing", f"it was still climbing, by {gain} after step {step}")
    rate_share = min(
        effort.learning_rates.get(scored, 0.0) / effort.peak_learning_rate if effort.peak_learning_rate else 0.0
        for effort in efforts
        for scored in (*gains, last_step)
    )
    if rate_share < LEAST_RATE_SHARE:
        return outcome("decayed", f"its learning rate fell to {rate_share:.0%} of its peak, which flattens any curve")
    if prompts_per_step and (last_step - start) * prompts_per_step < efforts[0].problems:
        return outcome("short", f"it made less than one pass over its problems after step {start}")
    if gain.high >= margin:
        return outcome("noisy", f"its gain after step {step} could be as much as {gain.high:+.1%}")
    best = max(curve, key=lambda step: curve[step].mean())
    if curve[best].mean() > final.mean() * (1 + margin):
        return outcome("falling", f"it fell from {curve[best].mean():.1%} at step {best} to {final.mean():.1%}")
    return outcome("level", f"its gain after step {start} is at most {gain.high:+.1%}")
