"""The variants probe in words, a table and a figure."""

from pathlib import Path

from matplotlib.figure import Figure
from rich.table import Table

from grpo_jax.reporting.drawing import estimates_by_row
from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import in_points, with_bounds, with_seeds, with_sign

MEANINGS = {
    "memory": "{memory} of the lead is memory, and none is shown to be left with other numbers.",
    "partly memory": "{memory} of the lead is memory, and the rest carries over to other numbers.",
    "carries over": "The lead carries over to other numbers. The part that is memory is {memory}.",
    "no lead": "No lead is shown, so there is none to explain.",
    "inconclusive": "The intervals do not tell memory from skill: the part that is memory is {memory}.",
}


def findings(report: Report) -> list[str]:
    section, lines = report["probes"]["variants"], []
    for lead in section["leads"].values():
        meaning = "" if lead["no_finding"] else " " + MEANINGS[lead["label"]].format(memory=in_points(lead["memory"]))
        lines.append(
            f"{lead['oracle']} leads {lead['standard']} by {in_points(lead['original'])} on the originals and by "
            f"{in_points(lead['variant'])} on their variants.{meaning}"
        )
    lines += dict.fromkeys(lead["no_finding"] for lead in section["leads"].values() if lead["no_finding"])
    oracles = {lead["oracle"] for lead in section["leads"].values()}
    others = {name: arm["drop"] for name, arm in section["arms"].items() if name not in oracles}
    if dropping := [f"{name} by {in_points(drop)}" for name, drop in others.items() if drop["low"] > 0]:
        lines.append(
            f"Accuracy drops on the variants with no training on the originals: {'; '.join(dropping)}. Either the "
            "variants are harder, or the model met the originals elsewhere."
        )
    elif others:
        lines.append(f"No drop on the variants is shown for {', '.join(others)}.")
    if section["missing"]:
        lines.append(f"Not yet scored on the variants: {with_seeds(section['missing'])}.")
    return lines


def terminal(report: Report) -> tuple[str, Table]:
    section = report["probes"]["variants"]
    table = numbers("Arm", "Originals", "Variants", "Drop")
    for name, arm in section["arms"].items():
        add_row(table, name, with_bounds(arm["original"]), with_bounds(arm["variant"]), with_sign(arm["drop"]))
    return f"Variants: skill, or memory? On {section['problems']:,} problems", table


def variant_accuracy(report: Report) -> Figure | None:
    rows = {name: (arm["original"], arm["variant"]) for name, arm in report["probes"]["variants"]["arms"].items()}
    return estimates_by_row(rows, ("originals", "variants"), "Accuracy")


SECTION = Section(
    findings=findings,
    terminal=terminal,
    template=Path(__file__).with_name("section.html.jinja"),
    figures={"variants": variant_accuracy},
)
