"""The pass@k probe's section of the report, and its figure."""

from itertools import cycle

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
    TableColumn,
    explanation,
    signed,
)
from grpo_jax.reporting.drawing import DEFAULT_COLOUR, SERIES_STYLES, WIDTH, band, in_per_cent, with_legend
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import in_points, with_seeds
from grpo_jax.runtime.terminal import visible

MEANINGS = {
    "crosses": "The curves cross by k = {crossing}: training made sampling sharper, and fewer problems are in reach.",
    "lasts": "The lead lasts: it solves problems that the base model does not solve in {k} tries.",
    "narrows": "The lead narrows: training made right answers likelier, and is not shown to reach new problems.",
    "worse": "In {k} tries the base model solves more problems.",
    "ceiling": "In {k} tries the base model solves nearly all of these problems, so new ability could not show.",
    "inconclusive": "The intervals do not tell new ability from sharper sampling.",
}


def build_section(report: Report) -> Section:
    probe = report["probes"]["pass_at_k"]
    ks = probe["k"]
    columns: list[Marked[str | TableColumn]] = [TableColumn("k", short_title="Arm")]
    columns += [TableColumn(str(k), short_title=f"pass@{k}") if k in (1, ks[-1]) else PageOnly(str(k)) for k in ks]
    rows: list[Row] = [[name, *map(Percentage, curve)] for name, curve in probe["curves"].items()]
    rows += [[f"{name} less base", *map(signed, found["lead"])] for name, found in probe["against_base"].items()]
    blocks: Blocks = [
        explanation(
            f"pass@k is the chance that k samples hold a right answer. Each of {probe['problems']:,} test problems "
            f"was sampled {ks[-1]} times at a temperature of {probe['temperature']:g}."
        ),
        *map(Paragraph, _findings(report)),
        SavedFigure(
            "pass_at_k",
            "pass@k as k grows. The leads in the table are paired by problem, so they are surer than the bands "
            "suggest.",
        ),
        Table(columns, rows),
    ]
    return Section(
        "pass_at_k",
        blocks,
        title="New ability, or sharper sampling?",
        terminal_title=f"pass@k: new ability, or sharper sampling? On {probe['problems']:,} problems",
        stacked=True,
    )


def _findings(report: Report) -> list[str]:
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


SECTION = SectionSpec(build=build_section, figures={"pass_at_k": pass_at_k_curves})
