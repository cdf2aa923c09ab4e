"""The counterfactual test in words and tables, for the terminal and the page."""

from pathlib import Path

from rich.table import Table

from grpo_jax.reporting.published import source_line
from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import in_points, percent, with_bounds, with_seeds, with_sign
from grpo_jax.stress.counterfactual.analysis import REASONS


def findings(report: Report) -> list[str]:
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


def terminal(report: Report) -> tuple[str, Table]:
    section = report["counterfactual"]
    table = numbers("Arm", "Ordinary", "Changed", "Drop", "Recited")
    for name, arm in section["arms"].items():
        accuracies = (percent(arm[twin]["value"]) for twin in ("ordinary", "changed"))
        add_row(table, name, *accuracies, with_sign(arm["drop"]), with_bounds(arm["recitation"]))
    if published := section["published"]:
        add_row(table, "published", *map(percent, published["values"]), "", "")
    return f"Counterfactual: {section['pairs']:,} pairs", table


SECTION = Section(findings=findings, terminal=terminal, template=Path(__file__).with_name("section.html.jinja"))
