"""The difficulty test in words and tables, for the terminal and the page."""

from pathlib import Path

from rich.table import Table

from grpo_jax.reporting.section import Section
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import add_row, numbers
from grpo_jax.reporting.text import algorithm_title, in_points, percent, with_bounds, with_sign
from grpo_jax.stress.difficulty.figures import difficulty_matrix
from grpo_jax.stress.published import source_line

SOURCES = {"dataset": "the data set", "pass_rate": "the base model's pass rate", "judge": "a judge (model-labelled)"}
BALANCED = {
    "hard": "Harder training helps on the balanced set",
    "easy": "Easier training helps on the balanced set",
    None: "No advantage for harder or easier training is shown on the balanced set",
}
TRANSFER = {
    "hard": "Training transfers better from hard to easy",
    "easy": "Training transfers better from easy to hard",
    None: "Neither direction of transfer is shown to be better",
}


def findings(report: Report) -> list[str]:
    section, lines = report["difficulty"], []
    for algorithm, found in section["algorithms"].items():
        title, transfer = algorithm_title(algorithm), found["transfer"]
        if transfer is None:
            lines.append(f"{title}: The specialists are compared once all of them have finished.")
            continue
        slope, no_finding = in_points(found["balanced_slope"]), found["no_finding"]
        trend = "Accuracy on the balanced set changes by" if no_finding else f"{BALANCED[found['balanced_favours']]}:"
        lines.append(f"{title}: {trend} {slope} for each level up.")
        if transfer["difference"]:
            direction = "" if no_finding else f"{TRANSFER[transfer['favours']]}. "
            lines.append(
                f"{title}: {direction}Hard-to-easy gains {in_points(transfer['hard_to_easy'])} "
                f"and easy-to-hard {in_points(transfer['easy_to_hard'])}. The difference is "
                f"{in_points(transfer['difference'])}, or {in_points(transfer['adjusted_difference'])} measured from "
                "each level's own specialist."
            )
        if no_finding:
            lines.append(f"{title}: {no_finding}")
    return lines + source_line(section["published"], "had an LLM give the levels")


def terminal(report: Report) -> tuple[str, Table]:
    section = report["difficulty"]
    heading = f"Difficulty, with levels from {SOURCES[section['source']]}"
    specialists = [each for found in section["algorithms"].values() for each in found["specialists"]]
    if not specialists:
        table = numbers("Arm", "Easiest level", "Hardest level", "Balanced set")
        for name, arm in section["arms"].items():
            add_row(table, name, *map(with_bounds, (arm["accuracy"][0], arm["accuracy"][-1], arm["balanced"])))
        return heading, table
    published = section["published"]
    table = numbers("Arm", "P_cross", *["Paper's"] * bool(published), "Base's", "Difference", "Balanced set")
    for each in specialists:
        cross, base = (percent(each[key] and each[key]["value"]) for key in ("p_cross", "base_p_cross"))
        balanced = with_bounds(section["arms"][each["arm"]]["balanced"])
        papers = [percent(published["values"][each["level"] - 1])] if published else []
        add_row(table, each["arm"], cross, *papers, base, with_sign(each["p_cross_gain"]), balanced)
    return heading, table


SECTION = Section(
    findings=findings,
    terminal=terminal,
    template=Path(__file__).with_name("section.html.jinja"),
    constants={"sources": SOURCES},
    figures={"difficulty_matrix": difficulty_matrix},
    colours={"specialist": "#009e73"},
)
