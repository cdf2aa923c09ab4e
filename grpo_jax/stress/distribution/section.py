"""The distribution test's section of the report, and its figures."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure

from grpo_jax.reporting.blocks import (
    Block,
    Details,
    Marked,
    PageOnly,
    Paragraph,
    Percentage,
    Row,
    SavedFigure,
    Section,
    SectionSpec,
    SideBySide,
    Subheading,
    Table,
    TableColumn,
    arm_name,
    explanation,
    fraction,
    relative,
    signed,
)
from grpo_jax.reporting.drawing import LEGEND, ROLE_COLOURS, WIDTH, band, in_per_cent, ramp, with_legend
from grpo_jax.reporting.published import source_line
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, in_points
from grpo_jax.runtime.terminal import visible

COLOURS = {"core": "#c2407f", "random": "#b8860b"}


def build_section(report: Report) -> Section:
    section = report["distribution"]
    tested = {arms[role] for arms in section["algorithms"].values() for role in ("core", "random")}
    space = "t-SNE coordinates" if section["space"] == "tsne" else "embedding space"
    design = (
        f"Test problems are binned by their distance from a core of {section['core_problems']:,} training problems, "
        f"in {space} ({section['embeddings']})."
    )
    if tested:
        design += " The core arm trained on those, and the random arm on as many drawn from the whole train split."
    figures = [
        [SavedFigure("gain_by_distance", "Gain over the base model, by distance from the core.")],
        [
            SavedFigure(
                "embedding_map", "The problems on a flat map, which distorts distances. Large groups are thinned."
            )
        ],
    ]
    blocks: list[Marked[Block]] = [explanation(design), *map(Paragraph, _findings(report)), SideBySide(figures)]
    if trends := section["trends"]:
        blocks.append(_gains_table(report, [name for name in trends if name in tested or not tested]))
    if section["accuracy"]:
        tables = [_accuracy_table(report), *([_gains_table(report, trends)] if tested and trends else [])]
        blocks.append(PageOnly(Details("Every arm, by bin", tables, is_open=not trends)))
    if section["opg"]:
        blocks += [
            Subheading("OPG by distance from the train split, near to far"),
            PageOnly(_opg_table(report, section)),
        ]
    terminal_title = "Distribution: gain over the base model, by distance from the core"
    return Section("distribution", blocks, title="Distribution", terminal_title=terminal_title, stacked=True)


def _gains_table(report: Report, names: Iterable[str]) -> Table:
    section = report["distribution"]
    nearest, *between, farthest = _bin_numbers(section)
    columns: list[Marked[str | TableColumn]] = [
        TableColumn("Gain in bin", short_title="Arm"),
        TableColumn(nearest, short_title="Nearest bin"),
        *map(PageOnly, between),
        TableColumn(farthest, short_title="Farthest bin"),
        "Slope, a bin",
    ]
    rows: list[Marked[Row]] = [PageOnly([*row, ""]) for row in _bin_rows(section["bins"])]
    for name in names:
        trend = section["trends"][name]
        rows.append([arm_name(report, name), *map(signed, trend["gain"]), signed(trend["slope"])])
    if published := section["published"]:
        rows.append(["Published", *(fraction(gain, signed=True, digits=2) for gain in published["values"]), ""])
    return Table(columns, rows)


def _accuracy_table(report: Report) -> Table:
    section = report["distribution"]
    rows: list[Row] = [[arm_name(report, name), *map(Percentage, bins)] for name, bins in section["accuracy"].items()]
    return Table(["Accuracy in bin", *_bin_numbers(section)], rows)


def _opg_table(report: Report, section: dict[str, Any]) -> Table:
    rows: list[Row] = [
        [algorithm_title(report, algorithm), *map(relative, gaps)] for algorithm, gaps in section["opg"].items()
    ]
    return Table(["Group", *_bin_numbers(section)], [*_bin_rows(section["train_bins"]), *rows])


def _bin_numbers(section: dict[str, Any]) -> list[str]:
    return [str(index + 1) for index in range(len(section["bins"]))]


def _bin_rows(bins: Sequence[dict[str, Any]]) -> list[Row]:
    return [
        ["Problems", *(f"{each['problems']:,}" for each in bins)],
        ["Mean distance", *(f"{each['distance']:.3g}" for each in bins)],
    ]


def _findings(report: Report) -> list[str]:
    section = report["distribution"]
    lines = [] if "base" in section["accuracy"] else ["Gains need the base model's score, which this run lacks."]
    for control in section["algorithms"].values():
        # Every other arm would be one more chance of a false finding.
        trend = section["trends"].get(control["core"])
        if trend and trend["losing_bins"]:
            where = f"bin{'s' * (len(trend['losing_bins']) > 1)} {', '.join(map(str, trend['losing_bins']))}"
            cause = "an inversion" if trend["inversion"] else "but that is not shown to come from training on the core"
            lines.append(f"{control['core']} is worse than the base model in {where}, {cause}.")
        elif trend and not trend["no_finding"]:
            lines.append(f"No inversion is shown for {control['core']}.")
        difference = control["slope_difference"]
        if control["no_finding"]:
            slopes = f"The slopes of {control['core']} and {control['random']} differ by"
            lines.append((f"{slopes} {in_points(difference)} a bin. " if difference else "") + control["no_finding"])
        elif difference:
            course = "is not shown to fare differently with distance from"
            if difference["sign"]:
                course = f"fares {'worse' if difference['sign'] < 0 else 'better'} with distance than"
            lines.append(
                f"The gain of {control['core']} {course} that of {control['random']}: "
                f"the slopes differ by {in_points(difference)} a bin."
            )
    return lines + source_line(section["published"], "took distance in t-SNE coordinates")


def gain_by_distance(report: Report) -> Figure | None:
    trends = report["distribution"]["trends"]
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
        axes.set(
            title=visible(algorithm_title(report, algorithm)), xlabel="Bin, from near the core to far", xticks=positions
        )
        axes.axhline(0, color=ROLE_COLOURS["base"], linestyle="--", linewidth=1, label="base")
    for name in shown:
        role, axes = arms[name]["role"], row[algorithms.index(arms[name]["algorithm"])]
        colour = (ROLE_COLOURS | COLOURS)[role]
        band(axes, positions, trends[name]["gain"], role, colour, squares=role in ("standard", "random"))
    if published := report["distribution"]["published"]:
        row[0].plot(positions, published["values"], "x:", color="black", linewidth=1, label="published")
    row[0].set_ylabel("Gain over the base model")
    in_per_cent(row[0].yaxis, points=True)
    return with_legend(figure)


def embedding_map(report: Report) -> Figure | None:
    points = report["distribution"]["map"]
    groups = [("train", points["train"], "#c9ced6", "."), ("core", points["core"], COLOURS["core"], "+")]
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


SECTION = SectionSpec(
    build=build_section, figures={"gain_by_distance": gain_by_distance, "embedding_map": embedding_map}, colours=COLOURS
)
