"""Compares several runs: the settings that differ, and their learning curves on common axes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from grpo_jax.reporting.drawing import STYLE, WIDTH, band, in_per_cent, ramp, save_figure
from grpo_jax.reporting.table_formats import PaperTableRow
from grpo_jax.runtime.terminal import visible

# These differ between any two runs, and say only where things lie.
BOOKKEEPING = (
    "run_dir",
    "fingerprint",
    *(f"predictions.{key}" for key in ("base", "standard", "oracle", "crossfit", "halves")),
)


def differing_settings(configs: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Finds the settings that differ, as each run's value by dotted key. A key that a run lacks is no difference."""
    flat = [dict(_flattened(config)) for config in configs]
    keys = sorted({key for config in flat for key in config} - set(BOOKKEEPING))
    return {
        key: [config.get(key, "") for config in flat]
        for key in keys
        if len({config[key] for config in flat if key in config}) > 1
    }


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def write_curves(rows: Sequence[PaperTableRow], stem: Path) -> bool:
    """Saves the runs' learning curves as one figure, and returns whether any run had a curve."""
    drawn = [row for row in rows if row.curves]
    with matplotlib.rc_context(STYLE):
        save_figure(draw_curves(drawn) if drawn else None, stem, bbox_inches="tight")
    return bool(drawn)


def draw_curves(rows: Sequence[PaperTableRow]) -> Figure:
    """Draws a panel of learning curves for each arm, with a colour for each row of the table."""
    fullest_first = sorted(rows, key=lambda row: -len(row.curves))
    arms = list(dict.fromkeys(arm for row in fullest_first for arm in row.curves))
    figure = Figure(figsize=(WIDTH, 2.9 + 0.2 * len(rows)))
    panels = dict(zip(arms, figure.subplots(1, len(arms), sharey=True, squeeze=False)[0], strict=True))
    lines = []
    for index, (row, colour) in enumerate(zip(rows, ramp(len(rows)), strict=True)):
        for arm, curve in row.curves.items():
            band(panels[arm], [point["step"] for point in curve], curve, "", colour, squares=index % 2 == 1)
        lines.append(panels[arm].get_lines()[-1])
    for arm, axes in panels.items():
        axes.set(title=visible(arm), xlabel="Training step")
        axes.xaxis.set_major_locator(MaxNLocator(nbins=4, integer=True))
    panels[arms[0]].set_ylabel("Test accuracy")
    in_per_cent(panels[arms[0]].yaxis)
    figure.legend(lines, [visible(row.title) for row in rows], loc="outside lower center", frameon=False)
    return figure
