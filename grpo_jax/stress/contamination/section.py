"""The contamination probe in words, a table and a figure."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.table import Table

from grpo_jax.reporting.drawing import estimates_by_row
from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import in_points, percent, with_bounds, with_seeds, with_sign

MEASURES = {"rest": "writes the rest", "answer": "gives the answer"}


def findings(report: Report) -> list[str]:
    section, lines = report["probes"]["contamination"], []
    for name, arm in section["arms"].items():
        measured = " It ".join(
            f"{words} for {percent(rates['test']['value'])}% of the test problems and "
            f"{percent(rates['unseen']['value'])}% of the unseen ones, an excess of {in_points(rates['excess'])}."
            for measure, words in MEASURES.items()
            if (rates := arm[measure])
        )
        verdict = "is flagged as having seen the test problems" if arm["flagged"] else "is not flagged"
        lines.append(f"{name} {verdict}. Given a problem's start, it {measured}")
    if not all(arm["flagged"] for arm in section["arms"].values()):
        lines.append(
            f"A flag needs an excess that is shown above {100 * report['margin']:g} points. A model with no flag may "
            "still have met the problems seldom, or in other words."
        )
    if section["missing"]:
        lines.append(f"Not yet probed for contamination: {with_seeds(section['missing'])}.")
    return lines


def terminal(report: Report) -> tuple[str, Table]:
    table = numbers("Arm", "Test", "Unseen", "Excess")
    for title, rates in _rows(report):
        add_row(table, title, with_bounds(rates["test"]), with_bounds(rates["unseen"]), with_sign(rates["excess"]))
    return f"Contamination: the starts of {report['probes']['contamination']['problems']:,} test problems", table


def recall_rates(report: Report) -> Figure | None:
    rows = {title: (rates["test"], rates["unseen"]) for title, rates in _rows(report)}
    return estimates_by_row(rows, ("test problems", "unseen problems"), "Share, given only the start")


def _rows(report: Report) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, arm in report["probes"]["contamination"]["arms"].items():
        yield from ((f"{name}: {measure}", arm[measure]) for measure in MEASURES if arm[measure])


SECTION = Section(
    findings=findings,
    terminal=terminal,
    template=Path(__file__).with_name("section.html.jinja"),
    constants={"measures": MEASURES},
    figures={"contamination": recall_rates},
)
