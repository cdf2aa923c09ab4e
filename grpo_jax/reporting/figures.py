"""The report's figures, each saved as PDF, for a paper, and as SVG, for the page."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from grpo_jax.reporting.blocks import SectionSpecs
from grpo_jax.reporting.drawing import (
    ROLE_COLOURS,
    STYLE,
    WIDTH,
    band,
    forest,
    in_per_cent,
    ramp,
    role_colours,
    save_figure,
    with_legend,
)
from grpo_jax.reporting.method_comparison import draw_comparison
from grpo_jax.reporting.summary import Report, has_key
from grpo_jax.reporting.text import algorithm_title
from grpo_jax.runs.records import CROSSFIT, OPG_ROLES
from grpo_jax.runtime.terminal import visible


def write_figures(report: Report, specs: SectionSpecs, folder: Path) -> dict[str, bytes]:
    """Saves the figures that the run has data for, removes the others, and returns each one's SVG by name."""
    colours = role_colours(report, specs)
    drawings: dict[str, Callable[[Report], Figure | None] | None] = {
        "opg": _opg,
        "comparison": lambda report: draw_comparison(report.get("comparison")),
        "crossfit": partial(_cross_fitting, colours=colours),
        "accuracy": partial(_accuracy, colours=colours),
        "learning_curves": partial(_learning_curves, colours=colours),
        "train_fraction": _train_fraction,
    }
    for key, spec in specs.items():
        drawings |= spec.figures if has_key(report, key) else dict.fromkeys(spec.figures)
    images = {}
    with matplotlib.rc_context(STYLE):
        for name, draw in drawings.items():
            if svg := save_figure(draw(report) if draw else None, folder / name):
                images[name] = svg
    return images


def _opg(report: Report) -> Figure | None:
    rows = [
        (comparison["oracle"], comparison)
        for opg in report["opg"].values()
        for comparison in (opg, opg["long_oracle"])
        if comparison and comparison["value"] is not None
    ]
    if not rows:
        return None
    figure, axes = _forest(report, rows, "Oracle Performance Gap (shaded: the margin)", ROLE_COLOURS)
    for row, (name, _) in enumerate(rows):
        margin = report["verdict"][report["arms"][name]["algorithm"]]["margin"]["value"]
        axes.fill_betweenx([row - 0.5, row + 0.5], -margin, margin, color="#009e73", alpha=0.13, linewidth=0)
    axes.axvline(0, color="#6b7280", linewidth=0.8, zorder=1)
    return figure


def _accuracy(report: Report, colours: Mapping[str, str]) -> Figure | None:
    if not report["arms"]:
        return None
    figure, axes = _forest(report, list(report["accuracy"].items()), "Test accuracy", colours)
    for row, arm in enumerate(report["arms"].values()):
        if len(seeds := arm["seed_accuracies"]) > 1:
            axes.plot(seeds, [row + 0.28] * len(seeds), "|", color=colours[arm["role"]], alpha=0.7)
    return figure


def _learning_curves(report: Report, colours: Mapping[str, str]) -> Figure | None:
    curves = [arm for arm in report["arms"].values() if len(arm["curve"]) > 2]
    # Where there is an OPG to judge, the stress tests' many curves would hide its two.
    arms = [arm for arm in curves if arm["role"] in OPG_ROLES and arm["fraction"] == 1] or [
        arm for arm in curves if arm["role"] not in OPG_ROLES
    ]
    if not arms:
        return None
    figure, panels = _panels(report, arms, "Training step")
    levels = sorted({arm["level"] for arm in arms} - {None})
    by_level = dict(zip(levels, ramp(len(levels)), strict=True))
    for arm in arms:
        axes = panels[arm["algorithm"]]
        label = arm["role"] if arm["level"] is None else f"level {arm['level']}"
        colour = by_level.get(arm["level"], colours[arm["role"]])
        steps, title = [point["step"] for point in arm["curve"]], visible(arm.get("title", label))
        band(axes, steps, arm["curve"], title, colour, squares=label == "standard")
        axes.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
    return with_legend(figure)


def _train_fraction(report: Report) -> Figure | None:
    subsets = [arm for arm in report["arms"].values() if arm["role"] == "standard" and arm["fraction"] < 1]
    if not subsets:
        return None
    figure, panels = _panels(report, subsets, "Share of the train split")
    for algorithm, axes in panels.items():
        points = {}
        for name, arm in report["arms"].items():
            if arm["algorithm"] == algorithm and arm["role"] == "standard":
                points[arm["fraction"]] = report["accuracy"][name]
            elif arm["role"] == "base" or (arm["algorithm"] == algorithm and arm["role"] in OPG_ROLES):
                level = report["accuracy"][name]
                colour = ROLE_COLOURS[arm["role"]]
                axes.axhline(level["value"], color=colour, linestyle="--", linewidth=1.2, label=arm["role"])
                axes.axhspan(level["low"], level["high"], color=colour, alpha=0.1, linewidth=0)
        estimates = [points[key] for key in sorted(points)]
        band(axes, sorted(points), estimates, "standard", ROLE_COLOURS["standard"], squares=True)
        axes.set(xlim=(0, 1.05), xticks=(0, 0.5, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return with_legend(figure)


def _forest(
    report: Report, rows: Sequence[tuple[str, Any]], label: str, colours: Mapping[str, str]
) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, 0.75 + 0.32 * len(rows)))
    axes = figure.subplots()
    arms = report["arms"]
    forest(axes, [(arms[name].get("title", name), each, colours[arms[name]["role"]]) for name, each in rows], label)
    return figure, axes


def _panels(report: Report, arms: Sequence[dict[str, Any]], label: str) -> tuple[Figure, dict[str, Axes]]:
    algorithms = list(dict.fromkeys(arm["algorithm"] for arm in arms))
    figure = Figure(figsize=(WIDTH, 3.1))
    row = figure.subplots(1, len(algorithms), sharey=True, squeeze=False)[0]
    for algorithm, axes in zip(algorithms, row, strict=True):
        axes.set(title=visible(algorithm_title(report, algorithm)), xlabel=label)
    row[0].set_ylabel("Test accuracy")
    in_per_cent(row[0].yaxis)
    return figure, dict(zip(algorithms, row, strict=True))


def _cross_fitting(report: Report, colours: Mapping[str, str]) -> Figure | None:
    """Draws accuracy on seen and unseen problems, beside the gap as training goes on."""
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
        title, found = algorithm_title(report, algorithm), report["crossfit"][algorithm]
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
