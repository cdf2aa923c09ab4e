"""Everything that a verdict rests on, measured from the scores of an OPG study or of a cross-fitted one."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool

from grpo_jax.stats import crossfit
from grpo_jax.stats.crossfit import CrossFitScores, InHalfA
from grpo_jax.stats.intervals import Scores, difference, standard_error_of_sum
from grpo_jax.stats.margin import Margin, MarginLimits, margin_for
from grpo_jax.stats.opg import UNDEFINED, Gap, relative_gap, with_interval
from grpo_jax.stats.plateau import LearningCurve, Plateau, judge_plateau

Columns = Bool[np.ndarray, " problems"]


@dataclass(frozen=True, kw_only=True)
class ArmScores:
    """One arm's scores, under the name that a sentence gives it. It is `idle` if a seed never had a gradient."""

    name: str
    correct: Scores
    lenient: Scores | None = None
    cut_off: float | None = None
    learning_curve: LearningCurve = field(default_factory=LearningCurve)
    idle: bool = False

    def on(self, columns: Columns) -> "ArmScores":
        curve = {step: scores[:, columns] for step, scores in self.learning_curve.curve.items()}
        lenient = None if self.lenient is None else self.lenient[:, columns]
        return replace(
            self,
            correct=self.correct[:, columns],
            lenient=lenient,
            learning_curve=replace(self.learning_curve, curve=curve),
        )

    def beats(self, other: "ArmScores") -> bool:
        return difference(self.correct, other.correct).low > 0

    def gained_only_format(self, base: "ArmScores") -> bool:
        if self.lenient is None or base.lenient is None:
            return False
        return self.beats(base) and difference(self.lenient, base.lenient).low <= 0


@dataclass(frozen=True, kw_only=True)
class VerdictEvidence:
    """The scores and the facts about training that a verdict is decided from.

    With `in_a` it is cross-fitted: `oracle` has the scores on seen problems, and `standard` those on the rest.
    `trained_share` is the share of its problems that the oracle met in training. `leaked_share` is None if unknown.
    """

    standard: ArmScores
    oracle: ArmScores
    base: ArmScores | None = None
    margins: MarginLimits = field(default_factory=MarginLimits)
    in_a: InHalfA | None = None
    trained_share: float | None = None
    leaked_share: float | None = None

    def without(self, leaked: Columns) -> "VerdictEvidence":
        """Drops the leaked problems and records their share. If all have leaked, none is dropped."""
        kept = ~leaked | leaked.all()
        return replace(
            self,
            standard=self.standard.on(kept),
            oracle=self.oracle.on(kept),
            base=self.base and self.base.on(kept),
            in_a=None if self.in_a is None else self.in_a[:, kept],
            leaked_share=float(leaked.mean()),
        )

    @property
    def fewest_seeds(self) -> int:
        return min(len(self.standard.correct), len(self.oracle.correct))

    @cached_property
    def gap(self) -> Gap:
        return self.gap_between(self.standard.correct, self.oracle.correct)

    @property
    def bound(self) -> float:
        """The upper end of the oracle's lead in accuracy, or 0 if that is lower."""
        standard, oracle = self.standard.correct, self.oracle.correct
        if self.in_a is None:
            return max(0.0, difference(oracle, standard).high)
        lead = CrossFitScores(seen=oracle, unseen=standard, in_a=self.in_a).weighted(1, -1)
        spread = crossfit.standard_error_of([lead]).with_floor(oracle.shape[1], 1.0)
        return float(np.clip(sum(lead.means) + spread.half_width, 0, 1))

    def gap_between(self, standard: Scores, oracle: Scores) -> Gap:
        if self.in_a is None:
            return relative_gap(standard, oracle)
        return crossfit.gap(CrossFitScores(seen=oracle, unseen=standard, in_a=self.in_a))

    @cached_property
    def share(self) -> Gap:
        """The gap as a share of the oracle's gain: (oracle − standard) / (oracle − base), if that gain is clear."""
        if self.base is None or self.gap.value is None or not self.oracle.beats(self.base):
            return UNDEFINED
        standard, oracle, base = self.standard.correct, self.oracle.correct, self.base.correct
        gain = float(oracle.mean() - base.mean())
        value = self.gap.value * float(oracle.mean()) / gain
        if self.in_a is None:
            spread = standard_error_of_sum([-standard / gain, oracle * (1 - value) / gain, base * value / gain])
        else:
            fit = CrossFitScores(seen=oracle, unseen=standard, in_a=self.in_a).weighted((1 - value) / gain, -1 / gain)
            spread = crossfit.standard_error_of([fit], base.mean(axis=0) * value / gain)
        return with_interval(value, spread.with_floor(oracle.shape[1], 1 / gain), most=np.inf)

    @cached_property
    def margin(self) -> Margin:
        """The largest gap that counts as none. The gain that it rests on leaves out what is only format."""
        oracle, base, gain = self.oracle, self.base, None
        if base and oracle.beats(base):
            gain = float(oracle.correct.mean() - base.correct.mean())
            if oracle.lenient is not None and base.lenient is not None and not oracle.gained_only_format(base):
                gain = min(gain, float(oracle.lenient.mean() - base.lenient.mean()))
        standard, top = float(self.standard.correct.mean()), float(oracle.correct.mean())
        return margin_for(self.margins, standard=standard, oracle=top, gain=gain)

    @cached_property
    def plateau(self) -> Plateau:
        return judge_plateau(self.oracle.learning_curve, self.oracle.correct, self.margin.value)
