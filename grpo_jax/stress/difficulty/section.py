"""The difficulty test's section of the report, and its figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from grpo_jax.reporting.blocks import (
    Block,
    Details,
    Inline,
    Marked,
    PageOnly,
    Paragraph,
    Percentage,
    Row,
    SavedFigure,
    Section,
    SectionSpec,
    StyledText,
    Subheading,
    Table,
    TableColumn,
    arm_name,
    explanation,
    fraction,
    signed,
    tag,
)
from grpo_jax.reporting.drawing import WIDTH, in_per_cent
from grpo_jax.reporting.published import source_line
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, in_points, percent
from grpo_jax.runtime.terminal import visible

SOURCES = {"dataset": "the data set", "pass_rate": "the base model's pass rate", "judge": "a judge (model-labelled)"}
BALANCED = {
    "hard": "Harder training helps",
    "easy": "Easier training helps",
    None: "No advantage for harder or easier training is shown",
}
TRANSFER = {
    "hard": "Training transfers better from hard to easy",
    "easy": "Training transfers better from easy to hard",
    None: "Neither direction of transfer is shown to be better",
}

# Without a least range, gains of a fraction of a point would be painted as strongly as real ones.
LEAST_COLOUR_RANGE = 0.1


def build_section(report: Report) -> Section:
    section = report["difficulty"]
    blocks: list[Marked[Block]] = [
        explanation(_design_in_words(section)),
        *map(Paragraph, _findings(report)),
        SavedFigure("difficulty_matrix", "Accuracy on each level, in per cent. A specialist's own level is in bold."),
    ]
    if section["algorithms"]:
        blocks += [
            _specialists_table(report),
            explanation(
                "P_cross is the mean accuracy on the other levels. It rises with the level even for identical models, "
                "since a harder level is left out: read it beside the base model's. The gap is a specialist's lead "
                "over the mean of the others."
            ),
        ]
    if section["arms"]:
        blocks.append(
            Details("Every arm, by level", [_levels_table(report)], is_open=not section["algorithms"], stacked=True)
        )
    if section["agreement"]:
        blocks += [Subheading("Do the sources of levels agree?"), PageOnly(_agreement_table(section["agreement"]))]
    terminal_title = f"Difficulty, with levels from {SOURCES[section['source']]}"
    return Section("difficulty", blocks, title="Difficulty", terminal_title=terminal_title)


def _design_in_words(section: dict[str, Any]) -> str:
    sentences = [f"Levels come from {SOURCES[section['source']]}."]
    if section["judge_model"]:
        sentences.append(f"The judge is {section['judge_model']}.")
    if section["algorithms"]:
        sentences.append(f"Each specialist trained on {section['problems_a_specialist']:,} problems of one level.")
    sentences.append(f"The balanced set has {section['balanced_problems']:,} problems.")
    if section["unlabelled"]:
        sentences.append(f"Test problems left out for want of a level: {section['unlabelled']:,}.")
    return " ".join(sentences)


def _specialists_table(report: Report) -> Table:
    section = report["difficulty"]
    published = section["published"]
    columns: list[Marked[str | TableColumn]] = [
        "Specialist",
        TableColumn("P_cross", narrow=True),
        *([TableColumn("Published", short_title="Paper's")] if published else []),
        TableColumn("Base's P_cross", short_title="Base's", narrow=True),
        "Difference",
        PageOnly("Gap on own level"),
        "Balanced set",
    ]
    rows: list[Row] = [
        [
            arm_name(report, each["arm"]),
            Percentage(each["p_cross"]),
            *([fraction(published["values"][each["level"] - 1], digits=2)] if published else []),
            Percentage(each["base_p_cross"]),
            signed(each["p_cross_gain"]),
            signed(each["gap"]),
            Percentage(section["arms"][each["arm"]]["balanced"]),
        ]
        for found in section["algorithms"].values()
        for each in found["specialists"]
    ]
    return Table(columns, rows)


def _levels_table(report: Report) -> Table:
    section = report["difficulty"]
    easiest, *between, hardest = map(str, section["levels"])
    columns: list[Marked[str | TableColumn]] = [
        TableColumn("Level", short_title="Arm"),
        TableColumn(easiest, short_title="Easiest level"),
        *map(PageOnly, between),
        TableColumn(hardest, short_title="Hardest level"),
        "Balanced set",
        PageOnly("Its gain"),
    ]
    counts = (f"{count:,}" for count in (*section["problems"], section["balanced_problems"]))
    rows: list[Row] = [
        [
            arm_name(report, name),
            *map(Percentage, arm["accuracy"]),
            Percentage(arm["balanced"]),
            signed(arm["balanced_gain"]),
        ]
        for name, arm in section["arms"].items()
    ]
    return Table(columns, [PageOnly(["Problems", *counts, ""]), *rows])


def _agreement_table(agreements: Sequence[dict[str, Any]]) -> Table:
    rows: list[Row] = []
    for each in agreements:
        sources = [
            " and ".join(each["sources"]).replace("_", " "),
            tag("model-labelled") if each["model_labelled"] else "",
        ]
        correlation: Inline = "–"
        if rank := each["rank_correlation"]:
            interval = StyledText(f"[{rank['low']:.2f}, {rank['high']:.2f}]", "bounds")
            correlation = [StyledText(f"{rank['value']:.2f}", "bold"), " ", interval]
        rows.append([sources, f"{each['problems']:,}", Percentage(each["same_level"]), correlation])
    return Table(["Sources", "Problems", "Same level", "Rank correlation"], rows)


def _findings(report: Report) -> list[str]:
    section, lines = report["difficulty"], []
    for algorithm, found in section["algorithms"].items():
        title, transfer = algorithm_title(report, algorithm), found["transfer"]
        if transfer is None:
            lines.append(f"{title}: The specialists are compared once all of them have finished.")
            continue
        slope, no_finding = in_points(found["balanced_slope"]), found["no_finding"]
        trend = "" if no_finding else f"{BALANCED[found['balanced_favours']]}. "
        lines.append(f"{title}: {trend}Accuracy on the balanced set changes by {slope} for each level up.")
        if found["balanced_slope"]["sign"] and not (no_finding or found["balanced_favours"]):
            lines[-1] += " That may be only what each specialist gains on its own level."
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


def difficulty_matrix(report: Report) -> Figure | None:
    """Draws accuracy by arm and level. Colour is the gain over base, since accuracy would show only the levels."""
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
        in_per_cent(figure.colorbar(cells, label="Gain over base").ax.yaxis, points=True)
    return figure


SECTION = SectionSpec(
    build=build_section, figures={"difficulty_matrix": difficulty_matrix}, colours={"specialist": "#009e73"}
)
