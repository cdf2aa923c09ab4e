import numpy as np
import pytest

from grpo_jax.runs.records import TrainingStats
from grpo_jax.stats.plateau import LearningCurve, judge_plateau


def status(accuracies, *, rates=None, problems=2000, noise=0.01, prompts_per_step=64):
    rng = np.random.default_rng(0)
    steps = [100 * (index + 1) for index in range(len(accuracies))]
    difficulty = np.linspace(0, 1, problems)
    *curve, final = ((difficulty + rng.normal(0, noise, (3, problems)) < level) * 1.0 for level in accuracies)
    effort = TrainingStats(
        problems=problems,
        steps=steps[-1],
        updates=steps[-1],
        tokens=1,
        seconds=1.0,
        peak_learning_rate=1.0,
        learning_rates=dict(zip(steps, [1.0] * len(steps) if rates is None else rates, strict=False)),
    )
    by_step = dict(zip(steps, curve, strict=False))
    return judge_plateau(LearningCurve.of(by_step, [effort] * 3, prompts_per_step), final, 0.03).status


FLAT = (0.3, 0.5, 0.6, 0.6, 0.6, 0.6)


@pytest.mark.parametrize(
    ("accuracies", "options", "expected"),
    [
        (FLAT, {}, "level"),
        (FLAT, {"rates": [0.1, 1, 1, 1, 1, 1]}, "level"),
        ((0.6,), {}, "no curve"),
        ((0.3, 0.4, 0.5, 0.55, 0.6, 0.6), {}, "climbing"),
        ((0.3, 0.5, 0.6, 0.6, 0.5, 0.6), {}, "level"),
        (FLAT, {"rates": [1, 0.9, 0.7, 0.5, 0.2, 0.01]}, "decayed"),
        (FLAT, {"rates": []}, "decayed"),
        (FLAT, {"prompts_per_step": 8}, "short"),
        (FLAT, {"problems": 120, "noise": 0.3}, "noisy"),
        (FLAT, {"problems": 50, "noise": 0.0}, "noisy"),
    ],
)
def test_only_a_precise_flat_curve_at_a_live_learning_rate_is_level(accuracies, options, expected):
    assert status(accuracies, **options) == expected
