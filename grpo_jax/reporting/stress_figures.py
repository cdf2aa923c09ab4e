"""The stress tests' figures. Each is None where the run has no data for it."""

import numpy as np
from matplotlib.figure import Figure

from grpo_jax.reporting.drawing import LEGEND, ROLE_COLOURS, WIDTH, band, in_per_cent, ramp, with_legend
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, percent, visible

# Without a least range, gains of a fraction of a point would be painted as strongly as real ones.
LEAST_COLOUR_RANGE = 0.1


def difficulty_matrix(report: Report) -> Figure | None:
    """Accuracies, coloured by the gain over the base model: coloured by accuracy, it would show only the levels."""
    section = report.get("difficulty")
    if not section or not section["arms"]:
        return None
    specialists = [each for found in section["algorithms"].values() for each in found["specialists"]]
    own_level = {each["arm"]: each["level"] for each in specialists}
    names = [name for name in section["arms"] if not own_level or report["arms"][name]["role"] == "base"]
    names += own_level
    levels, profiles = section["levels"], [section["arms"][name] for name in names]
    gains = np.array(
        [[cell["value"] for cell in arm["gain"]] if arm["gain"] else [0] * len(levels) for arm in profiles]
    )
    reach = max(LEAST_COLOUR_RANGE, float(np.abs(gains).max()))
    figure = Figure(figsize=(max(WIDTH, 2.4 + 0.45 * len(levels)), max(2.0, 0.8 + 0.4 * len(names))))
    axes = figure.subplots()
    cells = axes.pcolormesh(gains, cmap="RdBu", vmin=-reach, vmax=reach, edgecolors="white", linewidth=1.5)
    for row, column in np.ndindex(gains.shape):
        axes.text(
            column + 0.5,
            row + 0.5,
            percent(profiles[row]["accuracy"][column]["value"]),
            ha="center",
            va="center",
            color="white" if abs(gains[row, column]) > 0.6 * reach else "black",
            fontweight="bold" if own_level.get(names[row]) == levels[column] else "normal",
        )
    axes.set_xticks(np.arange(len(levels)) + 0.5, map(str, levels))
    axes.set_yticks(np.arange(len(names)) + 0.5, map(visible, names))
    axes.set(xlabel="Test level" + " (model-labelled)" * section["model_labelled"], ylim=(len(names), 0))
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    if any(arm["gain"] for arm in profiles):
        in_per_cent(figure.colorbar(cells, label="Gain over base").ax.yaxis)
    return figure


def gain_by_distance(report: Report) -> Figure | None:
    trends = report.get("distribution", {}).get("trends", {})
    arms = {name: report["arms"][name] for name in trends}
    shown = [name for name, arm in arms.items() if arm["role"] in ("core", "random")] or [
        name for name, arm in arms.items() if arm["role"] in ("standard", "oracle") and arm["fraction"] == 1
    ]
    if not shown:
        return None
    algorithms = list(dict.fromkeys(arms[name]["algorithm"] for name in shown))
    figure = Figure(figsize=(WIDTH, 3.6))
    row = figure.subplots(1, len(algorithms), sharey=True, squeeze=False)[0]
    positions = range(1, len(report["distribution"]["bins"]) + 1)
    for algorithm, axes in zip(algorithms, row, strict=True):
        axes.set(title=visible(algorithm_title(algorithm)), xlabel="Bin, from near the core to far", xticks=positions)
        axes.axhline(0, color=ROLE_COLOURS["base"], linestyle="--", linewidth=1, label="base")
    for name in shown:
        role = arms[name]["role"]
        band(row[algorithms.index(arms[name]["algorithm"])], positions, trends[name]["gain"], role, ROLE_COLOURS[role])
    row[0].set_ylabel("Gain over the base model")
    in_per_cent(row[0].yaxis)
    return with_legend(figure)


def embedding_map(report: Report) -> Figure | None:
    points = report.get("distribution", {}).get("map")
    if not points:
        return None
    groups = [("train", points["train"], "#c9ced6", "."), ("core", points["core"], ROLE_COLOURS["core"], "+")]
    groups += [
        (f"bin {index + 1}", points["bins"][index], colour, ".")
        for index, colour in enumerate(ramp(len(points["bins"])))
    ]
    if not (groups := [group for group in groups if group[1]["x"]]):
        return None
    figure = Figure(figsize=(WIDTH, 3.6))
    axes = figure.subplots()
    for label, group, colour, marker in groups:
        axes.plot(group["x"], group["y"], marker, color=colour, markersize=3.5, markeredgewidth=0.6, label=label)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    figure.legend(markerscale=2.2, handletextpad=0.1, **LEGEND)
    return figure
