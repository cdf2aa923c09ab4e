"""A cross-fitted run's figure: accuracy on seen and unseen problems, beside the gap as training goes on."""

from collections.abc import Mapping
from itertools import cycle

from matplotlib.figure import Figure

from grpo_jax.reporting.drawing import ROLE_COLOURS, WIDTH, band, forest, in_per_cent
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, visible
from grpo_jax.runs.records import CROSSFIT


def crossfit_figure(report: Report, colours: Mapping[str, str]) -> Figure | None:
    curves = {
        algorithm: points
        for algorithm, found in report.get("crossfit", {}).items()
        if (points := [point for point in found["curve"] if point["value"] is not None])
    }
    if not curves:
        return None
    figure = Figure(figsize=(1.6 * WIDTH, 3.1))
    accuracies, gaps = figure.subplots(1, 2)
    rows = [
        (arm.get("title", name), report["accuracy"][name], colours[arm["role"]])
        for name, arm in report["arms"].items()
        if arm["role"] != CROSSFIT
    ]
    unit = "passes" if all(point["passes"] for points in curves.values() for point in points) else "step"
    # Before any training, no problem has been seen.
    start = dict.fromkeys((unit, "value", "low", "high"), 0.0)
    for (algorithm, points), colour in zip(curves.items(), cycle(list(ROLE_COLOURS.values())[1:]), strict=False):
        title, found = algorithm_title(algorithm), report["crossfit"][algorithm]
        rows += [(f"{title}, {side}", found[side], colour) for side in ("unseen", "seen")]
        positions = [point[unit] for point in (start, *points)]
        band(gaps, positions, [start, *points], visible(title), colour, squares=algorithm == "sft")
    forest(accuracies, rows, "Accuracy")
    gaps.set(
        xlabel="Passes over the seen half" if unit == "passes" else "Training step", ylabel="(Seen − unseen) / seen"
    )
    in_per_cent(gaps.yaxis)
    gaps.legend(frameon=False)
    return figure
