"""The style and the drawing routines that all figures share."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from grpo_jax.reporting.blocks import SectionSpecs
from grpo_jax.reporting.summary import Report
from grpo_jax.runtime.storage import remove_file, write_bytes
from grpo_jax.runtime.terminal import visible

DEFAULT_COLOUR = "#6b7280"
ROLE_COLOURS = {
    "base": DEFAULT_COLOUR,
    "standard": "#0072b2",
    "oracle": "#d55e00",
    "long-oracle": "#8e44ad",
    "crossfit": "#009e73",
}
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

SERIES_STYLES = (("#0072b2", "o"), ("#d55e00", "s"))


def save_figure(figure: Figure | None, stem: Path, **options: Any) -> bytes | None:
    """Writes `stem`.pdf and `stem`.svg and returns the SVG. Without a figure, it removes those of an earlier report."""
    pdf, svg = stem.with_suffix(".pdf"), stem.with_suffix(".svg")
    if figure is None:
        remove_file(pdf)
        remove_file(svg)
        return None
    for_paper, for_page = BytesIO(), BytesIO()
    figure.savefig(for_paper, format="pdf", metadata={"CreationDate": None}, **options)
    figure.set_layout_engine("none")
    figure.savefig(for_page, format="svg", metadata={"Date": None}, **options)
    write_bytes(svg, for_page.getvalue())
    write_bytes(pdf, for_paper.getvalue())
    return for_page.getvalue()


def role_colours(report: Report, specs: SectionSpecs) -> dict[str, str]:
    """The colour of each role that an arm of the report can have."""
    colours = {arm["role"]: DEFAULT_COLOUR for arm in report["arms"].values()} | ROLE_COLOURS
    for spec in specs.values():
        colours |= spec.colours
    return colours


def ramp(count: int) -> list[str]:
    """Colours for things in order, such as levels or bins."""
    return [to_hex(colormaps["viridis"](position)) for position in np.linspace(0.05, 0.85, count)]


def in_per_cent(axis: Axis, *, points: bool = False) -> None:
    """Shows an axis of fractions out of 100. For differences in accuracy, its label says that they are `points`."""
    formatter = PercentFormatter(1, symbol="" if points else "%")
    axis.set(major_locator=MaxNLocator(nbins=6, steps=[1, 2, 5, 10]), major_formatter=formatter)
    if points:
        axis.set_label_text(f"{axis.get_label_text()}, in points")


def band(
    axes: Axes, positions: Sequence[float], estimates: Sequence[Any], label: str, colour: str, *, squares: bool
) -> None:
    """Draws a line through the estimates, with their intervals as a shaded band."""
    value, low, high = ([estimate[key] for estimate in estimates] for key in ("value", "low", "high"))
    axes.fill_between(positions, low, high, color=colour, alpha=0.14, linewidth=0)
    axes.plot(positions, value, "s-" if squares else "o-", color=colour, label=label)


def forest(axes: Axes, rows: Sequence[tuple[str, Any, str]], label: str) -> None:
    """Draws a forest plot: a dot and an interval for each row, which is a name, an estimate and a colour."""
    for row, (_, estimate, colour) in enumerate(rows):
        axes.plot([estimate["low"], estimate["high"]], [row, row], color=colour, linewidth=2)
        axes.plot(estimate["value"], row, "o", color=colour, markersize=6.5)
    name_rows(axes, [name for name, _, _ in rows], label)


def name_rows(axes: Axes, names: Sequence[str], label: str, *, points: bool = False) -> None:
    """Labels the rows from the top down, and puts the horizontal axis in per cent."""
    axes.set_yticks(range(len(names)), list(map(visible, names)))
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=label)
    in_per_cent(axes.xaxis, points=points)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)


def with_legend(figure: Figure) -> Figure:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(list(lines.values()), list(lines), **LEGEND)
    return figure


def estimates_by_row(
    rows: Mapping[str, Sequence[Mapping[str, Any] | None]], series: Sequence[str], label: str, *, points: bool = False
) -> Figure | None:
    """Draws a forest plot of one or two series. A row has an estimate, or None, for each series."""
    if not rows:
        return None
    figure = Figure(figsize=(WIDTH, 1.1 + 0.42 * len(rows)))
    axes, marks = figure.subplots(), {}
    for row, estimates in enumerate(rows.values()):
        for index, (name, estimate) in enumerate(zip(series, estimates, strict=True)):
            if estimate:
                (colour, marker), height = SERIES_STYLES[index], row + 0.3 * (index - (len(series) - 1) / 2)
                axes.plot([estimate["low"], estimate["high"]], [height, height], color=colour, linewidth=2)
                (marks[name],) = axes.plot(estimate["value"], height, marker, color=colour, markersize=6)
    axes.axvline(0, color=DEFAULT_COLOUR, linewidth=0.8, zorder=1)
    name_rows(axes, list(rows), label, points=points)
    figure.legend(list(marks.values()), list(marks), **LEGEND)
    return figure
