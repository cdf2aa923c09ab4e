"""The controls in words, a table and a figure."""

from pathlib import Path

from matplotlib.figure import Figure
from rich.table import Table

from grpo_jax.reporting.drawing import estimates_by_row
from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import in_points, with_sign
from grpo_jax.stress.controls.design import FORMAT, RANDOM

TITLES = {RANDOM: "a random reward", FORMAT: "a reward for the format alone"}


def findings(report: Report) -> list[str]:
    lines, withheld = [], []
    for role, lead in report["controls"].items():
        title, measured = TITLES[role], f"{lead['standard']} leads {lead['control']} by {in_points(lead)}"
        if lead["no_finding"]:
            lines.append(f"{measured}.")
            withheld.append(lead["no_finding"])
            continue
        if lead["beaten"]:
            line = f"{measured}: the task's reward does more than {title}."
        elif lead["high"] < 0:
            line = f"{measured}: {title} does better than the task's own."
        else:
            line = f"{measured}: the task's reward is not shown to do more than {title}."
        if lead["gain"] and lead["gain"]["low"] > 0:
            line += f" The control gains {in_points(lead['gain'])} with no knowledge of the answers."
        elif lead["gain"] and lead["gain"]["high"] < 0:
            line += f" The control made the model worse, by {in_points(lead['gain'])}, and that is a part of the lead."
        lines.append(line)
    return [*lines, *dict.fromkeys(withheld)] or ["The controls are compared once they and the standard arm finish."]


def terminal(report: Report) -> tuple[str, Table]:
    table = numbers("Control", "Its gain", "Standard arm's lead")
    for lead in report["controls"].values():
        add_row(table, lead["control"], with_sign(lead["gain"]), with_sign(lead))
    return "Controls: would any reward have done it?", table


def control_leads(report: Report) -> Figure | None:
    rows = {lead["control"]: (lead, lead["gain"]) for lead in report["controls"].values()}
    return estimates_by_row(rows, ("standard arm's lead", "control's gain over base"), "Difference in accuracy")


SECTION = Section(
    findings=findings,
    terminal=terminal,
    template=Path(__file__).with_name("section.html.jinja"),
    figures={"control_leads": control_leads},
    colours={RANDOM: "#a6761d", FORMAT: "#56b4e9"},
)
