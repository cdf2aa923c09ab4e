"""The difficulty test in words and tables, for the terminal and the page."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.table import Table

from grpo_jax.reporting.drawing import WIDTH, in_per_cent
from grpo_jax.reporting.published import source_line
from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import algorithm_title, in_points, percent, visible, with_bounds, with_sign

SOURCES = {"dataset": "the data set", "pass_rate": "the base model's pass rate", "judge": "a judge (model-labelled)"}
BALANCED = {
    "hard": "Harder training helps on the balanced set",
    "easy": "Easier training helps on the balanced set",
    None: "No advantage for harder or easier training is shown on the balanced set",
}
TRANSFER = {
    "hard": "Training transfers better from hard to easy",
    "easy": "Training transfers better from easy to hard",
    None: "Neither direction of transfer is shown to be better",
}

# Without a least range, gains of a fraction of a point would be painted as strongly as real ones.
LEAST_COLOUR_RANGE = 0.1


def findings(report: Report) -> list[str]:
    section, lines = report["difficulty"], []
    for algorithm, found in section["algorithms"].items():
        title, transfer = algorithm_title(algorithm), found["transfer"]
        if transfer is None:
            lines.append(f"{title}: The specialists are compared once all of them have finished.")
            continue
        slope, no_finding = in_points(found["balanced_slope"]), found["no_finding"]
        trend = "Accuracy on the balanced set changes by" if no_finding else f"{BALANCED[found['balanced_favours']]}:"
        lines.append(f"{title}: {trend} {slope} for each level up.")
        if transfer["difference"]:
            direction = "" if no_finding else f"{TRANSFER[transfer['favours']]}. "
            lines.append(
                f"{title}: {direction}Hard-to-easy gains {in_points(transfer['hard_to_easy'])} "
                f"and easy-to-hard {in_points(transfer['easy_to_hard'])}. The difference is "
                f"{in_points(transfer['difference'])}, or {in_points(transfer['adjusted_difference'])} measured from "
                "each level's own specialist."
            )
        if no_finding:
            lines.append(f"{title}: {no_finding}")
    return lines + source_line(section["published"], "had an LLM give the levels")


def terminal(report: Report) -> tuple[str, Table]:
    section = report["difficulty"]
    heading = f"Difficulty, with levels from {SOURCES[section['source']]}"
    specialists = [each for found in section["algorithms"].values() for each in found["specialists"]]
    if not specialists:
        table = numbers("Arm", "Easiest level", "Hardest level", "Balanced set")
        for name, arm in section["arms"].items():
            add_row(table, name, *map(with_bounds, (arm["accuracy"][0], arm["accuracy"][-1], arm["balanced"])))
        return heading, table
    published = section["published"]
    table = numbers("Arm", "P_cross", *["Paper's"] * bool(published), "Base's", "Difference", "Balanced set")
    for each in specialists:
        cross, base = (percent(each[key] and each[key]["value"]) for key in ("p_cross", "base_p_cross"))
        balanced = with_bounds(section["arms"][each["arm"]]["balanced"])
        papers = [percent(published["values"][each["level"] - 1])] if published else []
        add_row(table, each["arm"], cross, *papers, base, with_sign(each["p_cross_gain"]), balanced)
    return heading, table


SECTION = Section(
    findings=findings,
    terminal=terminal,
    template=Path(__file__).with_name("section.html.jinja"),
    constants={"sources": SOURCES},
    figures={"difficulty_matrix": difficulty_matrix},
    colours={"specialist": "#009e73"},
)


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
