"""The counterfactual test's section of the report."""

from typing import Any

from grpo_jax.reporting.blocks import (
    Block,
    BlockStream,
    Details,
    ExampleProblem,
    Marked,
    PageOnly,
    Paragraph,
    Percentage,
    Row,
    Section,
    SectionSpec,
    SideBySide,
    Subheading,
    Table,
    TableColumn,
    arm_name,
    choices_and_answer,
    explanation,
    fraction,
    graded_response,
    signed,
    tag,
)
from grpo_jax.reporting.published import source_line
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import in_points, percent, with_seeds
from grpo_jax.stress.counterfactual.analysis import REASONS

COLUMNS = (TableColumn("Ordinary", narrow=True), TableColumn("Changed", narrow=True), "Drop", "Recited")


def build_section(report: Report) -> Section:
    section = report["counterfactual"]
    blocks: list[Marked[Block]] = [
        explanation(
            f"Each of {section['pairs']:,} problems changes a rule, and has a twin under the ordinary one. "
            "A recited answer is what the ordinary rule gives when the problem has changed it."
        ),
        *map(Paragraph, _findings(report)),
    ]
    if section["arms"]:
        blocks += [_arms_table(report), *_tables_by_group(report)]
    if section["examples"]:
        blocks.append(
            Subheading("Examples: each family's clearest failures first, with the first response of each arm")
        )
        blocks += [_example(report, each, is_open=index == 0) for index, each in enumerate(section["examples"])]
    return Section(
        "counterfactual",
        blocks,
        title="Counterfactual reasoning",
        terminal_title=f"Counterfactual: {section['pairs']:,} pairs",
        stacked=True,
    )


def _arms_table(report: Report) -> Table:
    arms, published = report["counterfactual"]["arms"], report["counterfactual"]["published"]
    rows: list[Marked[Row]] = [
        [arm_name(report, name), *_cells(arm), fraction(arm["cut_off"])] for name, arm in arms.items()
    ]
    if published:
        rows.append(["Published", *map(fraction, published["values"]), "", "", ""])
    for name, arm in arms.items():
        if arm["change"]:
            rows.append(PageOnly([[arm_name(report, name), " less base"], *_cells(arm["change"], signs=True), ""]))
    return Table(["Arm", *COLUMNS, PageOnly("Changed, cut off")], rows)


def _tables_by_group(report: Report) -> BlockStream:
    section = report["counterfactual"]
    for kind in ("family", "level", "origin"):
        groups = next(iter(section["arms"].values()))[f"by_{kind}"]
        rows: list[Row] = []
        for group, found in groups.items():
            is_written = kind == "family" and group in section["model_written_families"]
            heading: Row = [[group, tag("model-written") if is_written else ""], f"{found['pairs']:,}"]
            for name, arm in section["arms"].items():
                rows.append([*heading, arm_name(report, name), *_cells(arm[f"by_{kind}"][group])])
                heading = ["", ""]
        if len(groups) > 1:
            yield Details(f"By {kind}", [Table([kind.capitalize(), "Pairs", "Arm", *COLUMNS], rows)])


def _cells(found: dict[str, Any], *, signs: bool = False) -> Row:
    ordinary, changed, recited = (
        (signed if signs else Percentage)(found[key]) for key in ("ordinary", "changed", "recitation")
    )
    return [ordinary, changed, [tag("too weak") if found.get("too_weak") else "", signed(found["drop"])], recited]


def _example(report: Report, example: dict[str, Any], *, is_open: bool) -> ExampleProblem:
    twins = []
    for kind, note in (("changed", f" (recited: {example['recited']})"), ("ordinary", "")):
        twin = example[kind]
        blocks: list[Marked[Block]] = [
            Subheading(f"{kind.capitalize()} rule"),
            Paragraph(twin["question"], "verbatim"),
            *choices_and_answer(twin, note),
        ]
        for name, record in twin["responses"].items():
            blocks += graded_response(arm_name(report, name), record)
        twins.append(blocks)
    return ExampleProblem(
        id=example["id"],
        question=example["changed"]["question"],
        tag="model-written" if example["origin"] == "model-written" else "",
        blocks=[SideBySide(twins)],
        is_open=is_open,
    )


def _findings(report: Report) -> list[str]:
    section, lines = report["counterfactual"], []
    weak_base = any(arm["too_weak"] for arm in section["arms"].values() if arm["role"] == "base")
    on_scorecard = report.get("scorecard", {}).get(REASONS.key, {}).get("caveats")
    if (written := section["origins"].get("model-written")) and not on_scorecard:
        lines.append(f"{written:,} of the {section['pairs']:,} pairs are model-written.")
    if weak := [name for name, arm in section["arms"].items() if arm["too_weak"]]:
        lines.append(
            f"A model that is not shown to solve {percent(section['least_ordinary_accuracy'], digits=0)}% of the "
            f"ordinary twins is too weak for its drop to mean anything: {', '.join(weak)}."
        )
    for name, arm in section["arms"].items():
        if change := arm["change"]:
            drop = "" if arm["too_weak"] or weak_base else f", the drop by {in_points(change['drop'])}"
            lines.append(
                f"Against the base model, {name} moves accuracy under the changed rules by "
                f"{in_points(change['changed'])}{drop} and the recitation rate by {in_points(change['recitation'])}."
            )
    if section["missing"]:
        lines.append(f"Not yet scored on the pairs: {with_seeds(section['missing'])}.")
    return lines + source_line(section["published"], "rewrote the benchmark's own problems")


SECTION = SectionSpec(build=build_section)
