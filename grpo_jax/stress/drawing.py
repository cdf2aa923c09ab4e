"""The figure that the controls and probes share: a few estimates side by side for each arm."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from grpo_jax.reporting.drawing import DEFAULT_COLOUR, LEGEND, WIDTH, name_rows

SERIES_STYLES = (("#0072b2", "o"), ("#d55e00", "s"))


def estimates_by_row(
    rows: Mapping[str, Sequence[Mapping[str, Any] | None]], series: Sequence[str], label: str
) -> Figure | None:
    """A row has an estimate, or None, for each of one or two series."""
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
    name_rows(axes, list(rows), label)
    figure.legend(list(marks.values()), list(marks), **LEGEND)
    return figure
