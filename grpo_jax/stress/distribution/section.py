"""The distribution test in words and tables, for the terminal and the page."""

from pathlib import Path

from rich.table import Table

from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import in_points, percent, with_sign
from grpo_jax.stress.distribution.figures import COLOURS, embedding_map, gain_by_distance
from grpo_jax.stress.published import source_line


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
