"""The variants probe's section of the report, and its figure."""

from matplotlib.figure import Figure

from grpo_jax.reporting.blocks import (
    Blocks,
    Marked,
    PageOnly,
    Paragraph,
    Percentage,
    Row,
    SavedFigure,
    Section,
    SectionSpec,
    Table,
    explanation,
    signed,
)
from grpo_jax.reporting.drawing import estimates_by_row
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import in_points, with_seeds

MEANINGS = {
    "memory": "{memory} of the lead is memory, and none is shown to be left with other numbers.",
    "partly memory": "{memory} of the lead is memory, and the rest carries over to other numbers.",
    "carries over": "The lead carries over to other numbers, and no part of it is shown to be memory.",
    "no lead": "No lead is shown, so there is none to explain.",
    "inconclusive": "The intervals do not tell memory from skill.",
}


def build_section(report: Report) -> Section:
    probe = report["probes"]["variants"]
    source = f"from {probe['file']}" if probe["file"] else "with other numbers and computed answers"
    rows: list[Marked[Row]] = [
        [name, Percentage(arm["original"]), Percentage(arm["variant"]), signed(arm["drop"])]
        for name, arm in probe["arms"].items()
    ]
    for lead in probe["leads"].values():
        cells = (signed(lead[key]) for key in ("original", "variant", "memory"))
        rows.append(PageOnly([f"{lead['oracle']} less {lead['standard']}", *cells]))
    blocks: Blocks = [
        explanation(
            f"{probe['problems']:,} test problems have {probe['variants']:,} variants, {source}. "
            "A problem counts once, however many variants it has."
        ),
        *map(Paragraph, _findings(report)),
        Table(["Arm", "Originals", "Variants", "Drop"], rows),
        SavedFigure("variants", "Accuracy on the test problems and on their variants."),
    ]
    return Section(
        "variants",
        blocks,
        title="Skill, or memory?",
        terminal_title=f"Variants: skill, or memory? On {probe['problems']:,} problems",
    )


def _findings(report: Report) -> list[str]:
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
    if dropping := [f"{name} by {in_points(drop)}" for name, drop in others.items() if drop["sign"] > 0]:
        lines.append(
            f"Accuracy drops on the variants with no training on the originals: {'; '.join(dropping)}. Either the "
            "variants are harder, or the model met the originals elsewhere."
        )
    elif others:
        lines.append(f"No drop on the variants is shown for {', '.join(others)}.")
    if section["missing"]:
        lines.append(f"Not yet scored on the variants: {with_seeds(section['missing'])}.")
    return lines


def variant_accuracy(report: Report) -> Figure | None:
    rows = {name: (arm["original"], arm["variant"]) for name, arm in report["probes"]["variants"]["arms"].items()}
    return estimates_by_row(rows, ("originals", "variants"), "Accuracy")


SECTION = SectionSpec(build=build_section, figures={"variants": variant_accuracy})
