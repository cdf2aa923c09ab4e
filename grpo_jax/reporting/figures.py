"""The report's figures, each saved as PDF, for a paper, and as SVG, for the page."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, visible

ROLE_COLOURS = {"base": "#6b7280", "standard": "#0072b2", "oracle": "#d55e00", "long-oracle": "#8e44ad"}
WIDTH = 5.2
LEGEND: dict[str, Any] = {"loc": "outside lower center", "ncols": 4, "frameon": False, "columnspacing": 1.2}
STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "lines.markersize": 4.5,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,
    "text.usetex": False,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.hashsalt": "grpo_jax",
}


def write_figures(report: Report, folder: Path) -> dict[str, bytes]:
    """Saves the figures that the run has data for, removes the others, and returns each one's SVG by name."""
    drawings: dict[str, Callable[[Report], Figure | None]] = {
        "opg": _opg,
        "accuracy": _accuracy,
        "learning_curves": _learning_curves,
        "train_fraction": _train_fraction,
    }
    folder.mkdir(exist_ok=True)
    images = {}
    with matplotlib.rc_context(STYLE):
        for name, draw in drawings.items():
            pdf, svg = folder / f"{name}.pdf", folder / f"{name}.svg"
            figure = draw(report)
            if figure is None:
                pdf.unlink(missing_ok=True)
                svg.unlink(missing_ok=True)
                continue
            figure.savefig(pdf, metadata={"CreationDate": None})
            figure.set_layout_engine("none")
            figure.savefig(svg, metadata={"Date": None})
            images[name] = svg.read_bytes()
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
    figure, axes = _forest(report, rows, "Oracle Performance Gap (shaded: the margin)")
    axes.axvspan(-report["margin"], report["margin"], color="#009e73", alpha=0.13, linewidth=0)
    axes.axvline(0, color="#6b7280", linewidth=0.8, zorder=1)
    return figure


def _accuracy(report: Report) -> Figure | None:
    if not report["arms"]:
        return None
    figure, axes = _forest(report, list(report["accuracy"].items()), "Test accuracy")
    for row, arm in enumerate(report["arms"].values()):
        if len(seeds := arm["seed_accuracies"]) > 1:
            axes.plot(seeds, [row + 0.28] * len(seeds), "|", color=ROLE_COLOURS[arm["role"]], alpha=0.7)
    return figure


def _learning_curves(report: Report) -> Figure | None:
    arms = [arm for arm in report["arms"].values() if arm["fraction"] == 1 and len(arm["curve"]) > 2]
    if not arms:
        return None
    figure, panels = _panels(arms, "Training step")
    for arm in arms:
        axes = panels[arm["algorithm"]]
        _line(axes, [point["step"] for point in arm["curve"]], arm["curve"], arm["role"])
        axes.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
    return _with_legend(figure)


def _train_fraction(report: Report) -> Figure | None:
    subsets = [arm for arm in report["arms"].values() if arm["role"] == "standard" and arm["fraction"] < 1]
    if not subsets:
        return None
    figure, panels = _panels(subsets, "Share of the train split")
    for algorithm, axes in panels.items():
        points = {}
        for name, arm in report["arms"].items():
            if arm["algorithm"] == algorithm and arm["role"] == "standard":
                points[arm["fraction"]] = report["accuracy"][name]
            elif arm["algorithm"] in (algorithm, None):
                level = report["accuracy"][name]
                colour = ROLE_COLOURS[arm["role"]]
                axes.axhline(level["value"], color=colour, linestyle="--", linewidth=1.2, label=arm["role"])
                axes.axhspan(level["low"], level["high"], color=colour, alpha=0.1, linewidth=0)
        _line(axes, sorted(points), [points[fraction] for fraction in sorted(points)], "standard")
        axes.set(xlim=(0, 1.05), xticks=(0, 0.5, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _with_legend(figure)


def _forest(report: Report, rows: Sequence[tuple[str, Any]], label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, 0.75 + 0.32 * len(rows)))
    axes = figure.subplots()
    for row, (name, estimate) in enumerate(rows):
        colour = ROLE_COLOURS[report["arms"][name]["role"]]
        axes.plot([estimate["low"], estimate["high"]], [row, row], color=colour, linewidth=2)
        axes.plot(estimate["value"], row, "o", color=colour, markersize=6.5)
    axes.set_yticks(range(len(rows)), [visible(name) for name, _ in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=label)
    axes.xaxis.set(major_locator=MaxNLocator(nbins=6, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return figure, axes


def _panels(arms: Sequence[dict[str, Any]], label: str) -> tuple[Figure, dict[str, Axes]]:
    algorithms = list(dict.fromkeys(arm["algorithm"] for arm in arms))
    figure = Figure(figsize=(WIDTH, 3.1))
    row = figure.subplots(1, len(algorithms), sharey=True, squeeze=False)[0]
    for algorithm, axes in zip(algorithms, row, strict=True):
        axes.set(title=visible(algorithm_title(algorithm)), xlabel=label)
    row[0].set_ylabel("Test accuracy")
    row[0].yaxis.set(major_locator=MaxNLocator(nbins=6, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1))
    return figure, dict(zip(algorithms, row, strict=True))


def _line(axes: Axes, positions: Sequence[float], estimates: Sequence[Any], role: str) -> None:
    value, low, high = ([estimate[key] for estimate in estimates] for key in ("value", "low", "high"))
    axes.fill_between(positions, low, high, color=ROLE_COLOURS[role], alpha=0.14, linewidth=0)
    axes.plot(positions, value, "s-" if role == "standard" else "o-", color=ROLE_COLOURS[role], label=role)


def _with_legend(figure: Figure) -> Figure:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(list(lines.values()), list(lines), **LEGEND)
    return figure
