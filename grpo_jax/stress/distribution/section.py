"""The distribution test in words and tables, for the terminal and the page."""

from pathlib import Path

from matplotlib.figure import Figure
from rich.table import Table

from grpo_jax.reporting.drawing import LEGEND, ROLE_COLOURS, WIDTH, band, in_per_cent, ramp, with_legend
from grpo_jax.reporting.published import source_line
from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import algorithm_title, in_points, percent, visible, with_sign

COLOURS = {"core": "#c2407f", "random": "#b8860b"}


def findings(report: Report) -> list[str]:
    section = report["distribution"]
    # Every other arm would be one more chance of a false inversion.
    tested = {name for name, arm in report["arms"].items() if arm["role"] in ("core", "random")}
    lines = [] if "base" in section["accuracy"] else ["Gains need the base model's score, which this run lacks."]
    for name, trend in section["trends"].items():
        if name in tested and trend["losing_bins"]:
            where = f"bin{'s' * (len(trend['losing_bins']) > 1)} {', '.join(map(str, trend['losing_bins']))}"
            inversion = "an inversion" if trend["inversion"] else "but that is not shown to come with distance"
            lines.append(f"{name} is worse than the base model in {where}, {inversion}.")
    for control in section["algorithms"].values():
        if (trend := section["trends"].get(control["core"])) and not (trend["losing_bins"] or trend["no_finding"]):
            lines.append(f"No inversion is shown for {control['core']}.")
        difference = control["slope_difference"]
        if control["no_finding"]:
            slopes = f"The slopes of {control['core']} and {control['random']} differ by"
            lines.append((f"{slopes} {in_points(difference)} a bin. " if difference else "") + control["no_finding"])
        elif difference:
            course = "is not shown to fare differently with distance from"
            if difference["high"] < 0 or difference["low"] > 0:
                course = f"fares {'worse' if difference['high'] < 0 else 'better'} with distance than"
            lines.append(
                f"The gain of {control['core']} {course} that of {control['random']}: "
                f"the slopes differ by {in_points(difference)} a bin."
            )
    return lines + source_line(section["published"], "took distance in t-SNE coordinates")


def terminal(report: Report) -> tuple[str, Table]:
    section = report["distribution"]
    tested = {control[role] for control in section["algorithms"].values() for role in ("core", "random")}
    table = numbers("Arm", "Nearest bin", "Farthest bin", "Slope, a bin")
    for name, trend in section["trends"].items():
        if name in tested or not tested:
            add_row(table, name, *map(with_sign, (trend["gain"][0], trend["gain"][-1], trend["slope"])))
    if published := section["published"]:
        add_row(table, "published", *(percent(published["values"][end], signed=True) for end in (0, -1)), "")
    return "Distribution: gain over the base model, by distance from the core", table


SECTION = Section(
    findings=findings,
    terminal=terminal,
    template=Path(__file__).with_name("section.html.jinja"),
    figures={"gain_by_distance": gain_by_distance, "embedding_map": embedding_map},
    colours=COLOURS,
)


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
        axes.set(title=visible(algorithm_title(algorithm)), xlabel="Bin, from near the core to far", xticks=positions)
        axes.axhline(0, color=ROLE_COLOURS["base"], linestyle="--", linewidth=1, label="base")
    for name in shown:
        role, axes = arms[name]["role"], row[algorithms.index(arms[name]["algorithm"])]
        colour = (ROLE_COLOURS | COLOURS)[role]
        band(axes, positions, trends[name]["gain"], role, colour, squares=role in ("standard", "random"))
    if published := report["distribution"]["published"]:
        row[0].plot(positions, published["values"], "x:", color="black", linewidth=1, label="published")
    row[0].set_ylabel("Gain over the base model")
    in_per_cent(row[0].yaxis)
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
