"""The scorecard and the stress tests in a terminal."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table

from grpo_jax.reporting import findings
from grpo_jax.reporting.findings import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import labelled, numbers, plain
from grpo_jax.reporting.text import percent, with_bounds

LABEL_STYLES = {"yes": "bold green", "no": "bold red", "inconclusive": "bold yellow", "not run": "bold"}


def print_scorecard(report: Report, console: Console) -> None:
    if "scorecard" not in report:
        return
    console.print()
    for entry in report["scorecard"].values():
        heading = plain(f"{entry['title']}: ", "bold") + plain(entry["label"], LABEL_STYLES[entry["label"]])
        console.print(heading)
        console.print(
            labelled([("Asks", [entry["question"]]), ("Why", [entry["finding"]]), ("Note", entry["caveats"])])
        )
    console.print()


def print_stress_tests(report: Report, console: Console) -> None:
    for test, describe, explain in (
        ("difficulty", _difficulty, findings.difficulty),
        ("distribution", _distribution, findings.distribution),
        ("counterfactual", _counterfactual, findings.counterfactual),
    ):
        if test in report:
            heading, table = describe(report[test])
            console.print()
            console.print(plain(heading, "bold"))
            if table.rows:
                console.print(table)
            for line in explain(report):
                console.print(plain(line))


def _difficulty(section: Section) -> tuple[str, Table]:
    heading = f"Difficulty, with levels from {findings.SOURCES[section['source']]}"
    specialists = [each for found in section["algorithms"].values() for each in found["specialists"]]
    if not specialists:
        table = numbers("Arm", "Easiest level", "Hardest level", "Balanced set")
        for name, arm in section["arms"].items():
            _add(table, name, *map(with_bounds, (arm["accuracy"][0], arm["accuracy"][-1], arm["balanced"])))
        return heading, table
    table = numbers("Arm", "P_cross", "Base's", "Difference", "Balanced set")
    for each in specialists:
        cross, base = (percent(each[key] and each[key]["value"]) for key in ("p_cross", "base_p_cross"))
        balanced = with_bounds(section["arms"][each["arm"]]["balanced"])
        _add(table, each["arm"], cross, base, _signed(each["p_cross_gain"]), balanced)
    return heading, table


def _distribution(section: Section) -> tuple[str, Table]:
    tested = {control[role] for control in section["algorithms"].values() for role in ("core", "random")}
    table = numbers("Arm", "Nearest bin", "Farthest bin", "Slope, a bin")
    for name, trend in section["trends"].items():
        if name in tested or not tested:
            _add(table, name, *map(_signed, (trend["gain"][0], trend["gain"][-1], trend["slope"])))
    return "Distribution: gain over the base model, by distance from the core", table


def _counterfactual(section: Section) -> tuple[str, Table]:
    table = numbers("Arm", "Ordinary", "Changed", "Drop", "Recited")
    for name, arm in section["arms"].items():
        accuracies = (percent(arm[twin]["value"]) for twin in ("ordinary", "changed"))
        _add(table, name, *accuracies, _signed(arm["drop"]), with_bounds(arm["recitation"]))
    return f"Counterfactual: {section['pairs']:,} pairs", table


def _add(table: Table, *cells: str) -> None:
    table.add_row(*map(plain, cells))


def _signed(estimate: Mapping[str, float | None] | None) -> str:
    return with_bounds(estimate, signed=True) if estimate else "-"
