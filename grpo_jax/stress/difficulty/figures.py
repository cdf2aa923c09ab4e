"""The difficulty test's figure."""

import numpy as np
from matplotlib.figure import Figure

from grpo_jax.reporting.drawing import WIDTH, in_per_cent
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import percent, visible

# Without a least range, gains of a fraction of a point would be painted as strongly as real ones.
LEAST_COLOUR_RANGE = 0.1


def difficulty_matrix(report: Report) -> Figure | None:
    """Accuracies, coloured by the gain over the base model: coloured by accuracy, it would show only the levels."""
    section = report["difficulty"]
    if not section["arms"]:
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
