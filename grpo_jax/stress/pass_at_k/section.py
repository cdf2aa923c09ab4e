"""The pass@k probe in words, a table and a figure."""

from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure
from rich.table import Table

from grpo_jax.reporting.drawing import DEFAULT_COLOUR, SERIES_STYLES, WIDTH, band, in_per_cent, with_legend
from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import in_points, visible, with_bounds, with_seeds, with_sign

MEANINGS = {
    "crosses": "The curves cross by k = {crossing}: training made sampling sharper, and fewer problems are in reach.",
    "lasts": "The lead lasts: it solves problems that the base model does not solve in {k} tries.",
    "narrows": "The lead narrows: training made right answers likelier, and is not shown to reach new problems.",
    "worse": "In {k} tries the base model solves more problems.",
    "inconclusive": "The intervals do not tell new ability from sharper sampling.",
}


def findings(report: Report) -> list[str]:
    section, lines = report["probes"]["pass_at_k"], []
    compared, k = section["against_base"], section["k"][-1]
    for name, found in compared.items():
        first, last = in_points(found["lead"][0]), in_points(found["lead"][-1])
        meaning = "" if found["no_finding"] else " " + MEANINGS[found["label"]].format(k=k, crossing=found["crossing"])
        lines.append(f"{name} leads the base model by {first} at k = 1 and by {last} at k = {k}.{meaning}")
    lines += dict.fromkeys(found["no_finding"] for found in compared.values() if found["no_finding"])
    if section["missing"]:
        lines.append(f"Not yet sampled for pass@k: {with_seeds(section['missing'])}.")
    elif not compared:
        lines.append("A comparison needs both the base model and a trained one.")
    if section["multiple_choice"]:
        lines.append("Among a few choices, guessing alone reaches a high pass@k.")
    return lines


def terminal(report: Report) -> tuple[str, Table]:
    section = report["probes"]["pass_at_k"]
    k = section["k"][-1]
    table = numbers("Arm", "pass@1", f"pass@{k}", f"Lead at {k}")
    for name, curve in section["curves"].items():
        found = section["against_base"].get(name)
        add_row(table, name, with_bounds(curve[0]), with_bounds(curve[-1]), with_sign(found and found["lead"][-1]))
    return f"pass@k: new ability, or sharper sampling? On {section['problems']:,} problems", table


def pass_at_k_curves(report: Report) -> Figure | None:
    section = report["probes"]["pass_at_k"]
    if not section["curves"]:
        return None
    figure, styles = Figure(figsize=(WIDTH, 3.3)), cycle(SERIES_STYLES)
    axes = figure.subplots()
    for name, curve in section["curves"].items():
        colour, marker = (DEFAULT_COLOUR, "o") if name == "base" else next(styles)
        band(axes, section["k"], curve, visible(name), colour, squares=marker == "s")
    axes.set(xscale="log", xlabel="Samples a problem, k", ylabel="pass@k")
    axes.set_xticks(section["k"], map(str, section["k"]))
    axes.minorticks_off()
    in_per_cent(axes.yaxis)
    return with_legend(figure)


SECTION = Section(
    findings=findings,
    terminal=terminal,
    template=Path(__file__).with_name("section.html.jinja"),
    figures={"pass_at_k": pass_at_k_curves},
)
