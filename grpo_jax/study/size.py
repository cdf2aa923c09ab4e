"""A study's design in outline, which is enough to weigh one against another without planning each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from grpo_jax.runs.records import CROSSFIT
from grpo_jax.stats.forecast import SampleSize
from grpo_jax.stats.plateau import LearningCurve
from grpo_jax.stats.verdict import NEARLY_ALL
from grpo_jax.study.jobs import curve_steps
from grpo_jax.study.settings import Settings
from grpo_jax.study.time_estimate import TimeEstimate

LEAST_PASSES, CURVE_POINTS = 3, 6


@dataclass(frozen=True, kw_only=True)
class StudySize:
    """The sizes of one algorithm's two arms: standard and oracle, or two halves. `changes` lead here from the user's.

    `test` counts distinct problems. An oracle trains on every row, and there are `copies` rows for each.
    """

    settings: Settings
    train: int
    test: int
    copies: float = 1.0
    changes: tuple[str, ...] = ()

    @property
    def sample_size(self) -> SampleSize:
        return SampleSize(
            problems=self.test, seeds=len(self.settings.seeds), cross_fitted=self.settings.study.name == CROSSFIT
        )

    @property
    def sizes(self) -> tuple[int, int]:
        return (
            (math.ceil(self.test / 2),) * 2
            if self.sample_size.cross_fitted
            else (self.train, round(self.test * self.copies))
        )

    @property
    def steps(self) -> tuple[int, int]:
        """The steps of both arms. A long oracle counts where there is one, since a verdict of no gap rests on it."""
        study, (train, test) = self.settings.study, self.sizes
        standard, oracle = (
            self.settings.train.steps_for(size) for size in (train, train if study.budget == "steps" else test)
        )
        return standard, math.ceil(oracle * study.long_oracle_factor) if study.long_oracle else oracle

    @property
    def learning_curve(self) -> LearningCurve:
        config, steps = self.settings.train, self.steps[1]
        scored = curve_steps(steps, self.settings.evaluation.curve_points)
        return LearningCurve(
            steps=steps,
            curve=dict.fromkeys(scored, np.empty((0, 0))),
            rate_shares={
                step: config.learning_rate_at(step - 1, steps) / config.learning_rate for step in (*scored, steps)
            },
            steps_a_pass=self.sizes[1] / config.prompts_per_step,
        )

    def seconds(self, timing: TimeEstimate, algorithm: str) -> float:
        responses = self.settings.evaluation.curve_points * self.test * self.settings.evaluation.samples
        return len(self.settings.seeds) * sum(timing.arm(algorithm, steps, responses) for steps in self.steps)

    def changed(self, key: str, value: object, **sizes: int) -> "StudySize":
        group, _, name = key.rpartition(".")
        changes = {group: replace(getattr(self.settings, group), **{name: value})} if group else {name: value}
        shown = str(list(value)).replace(" ", "") if isinstance(value, tuple) else str(value)
        said = (
            *(one for one in self.changes if not one.startswith(f"{key}=")),
            f"{key}={shown}".replace("study.name", "study"),
        )
        return replace(self, settings=replace(self.settings, **changes), changes=said, **sizes)

    def fixed_for_no_gap(self) -> tuple["StudySize", list[str]]:
        """Returns the design changed so that it could show "no gap", and the flaws that kept it from that."""
        design, flaws = self, []
        if design.steps[1] < NEARLY_ALL * design.steps[0]:
            flaws.append(f"the oracle has {design.steps[1]:,} steps against the standard arm's {design.steps[0]:,}")
            design = design.changed("study.budget", "steps")
        if design.settings.evaluation.curve_points < 2:
            flaws.append("no learning curve is recorded")
            design = design.changed("evaluation.curve_points", CURVE_POINTS)
        if design.settings.train.schedule != "constant" and (design.learning_curve.flaw() or ("",))[0] == "decayed":
            flaws.append("the learning rate decays, which flattens any curve")
            design = design.changed("train.schedule", "constant")
        if design.learning_curve.flaw():
            flaws.append("the last third of training is less than one pass over the problems")
            steps = CURVE_POINTS * math.ceil(LEAST_PASSES * (design.learning_curve.steps_a_pass or 1) / CURVE_POINTS)
            design = design.changed("train.steps", max(steps, *design.steps))
        return design, flaws
