"""The controls' section of the report, and its figure."""

from matplotlib.figure import Figure

from grpo_jax.reporting.blocks import (
    Blocks,
    Marked,
    PageOnly,
    Paragraph,
    Row,
    SavedFigure,
    Section,
    SectionSpec,
    Table,
    TableColumn,
    arm_name,
    explanation,
    signed,
)
from grpo_jax.reporting.drawing import estimates_by_row
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import in_points
from grpo_jax.stress.controls.design import FORMAT, RANDOM

TITLES = {RANDOM: "a random reward", FORMAT: "a reward for the format alone"}


def build_section(report: Report) -> Section:
    columns: list[Marked[str | TableColumn]] = [
        "Control",
        TableColumn("Its gain over base", short_title="Its gain"),
        PageOnly("Standard arm's gain"),
        "Standard arm's lead",
    ]
    rows: list[Row] = [
        [arm_name(report, lead["control"]), signed(lead["gain"]), signed(lead["standard_gain"]), signed(lead)]
        for lead in report["controls"].values()
    ]
    blocks: Blocks = [
        explanation(
            "A control is trained as the standard arm is, but its reward cannot tell a right answer from a wrong one."
        ),
        *map(Paragraph, _findings(report)),
        Table(columns, rows),
        SavedFigure("control_leads", "The standard arm's lead over each control, and the control's own gain."),
    ]
    return Section(
        "controls",
        blocks,
        title="Would any reward have done it?",
        terminal_title="Controls: would any reward have done it?",
    )


def _findings(report: Report) -> list[str]:
    lines, withheld = [], []
    for role, lead in report["controls"].items():
        title, measured = TITLES[role], f"{lead['standard']} leads {lead['control']} by {in_points(lead)}"
        if lead["failed"]:
            lines.append(
                f"{lead['control']} has failed as a control, and shows nothing: with {title}, accuracy moved by "
                f"{in_points(lead['gain'])}, so even an untrained model would lead it. A KL penalty holds a control "
                "back: try controls.kl_coef=1 in a new run_dir."
            )
            continue
        if lead["no_finding"]:
            lines.append(f"{measured}.")
            withheld.append(lead["no_finding"])
            continue
        if lead["beaten"]:
            line = f"{measured}: the task's reward does more than {title}."
        elif lead["sign"] < 0:
            line = f"{measured}: {title} does better than the task's own."
        elif lead["sign"] > 0:
            line = f"{measured}, but is not shown to gain over the base model."
        else:
            line = f"{measured}: the task's reward is not shown to do more than {title}."
        if lead["gain"]["sign"] > 0:
            line += f" The control gains {in_points(lead['gain'])} with no knowledge of the answers."
        lines.append(line)
    return [*lines, *dict.fromkeys(withheld)] or ["The controls are compared once they and the standard arm finish."]


def control_leads(report: Report) -> Figure | None:
    rows = {lead["control"]: (lead, lead["gain"]) for lead in report["controls"].values()}
    series = ("standard arm's lead", "control's gain over base")
    return estimates_by_row(rows, series, "Difference in accuracy", points=True)


SECTION = SectionSpec(
    build=build_section, figures={"control_leads": control_leads}, colours={RANDOM: "#a6761d", FORMAT: "#56b4e9"}
)
