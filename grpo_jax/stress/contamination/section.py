"""The contamination probe's section of the report, and its figure."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.figure import Figure

from grpo_jax.reporting.blocks import (
    Blocks,
    Details,
    PageOnly,
    Paragraph,
    Percentage,
    Row,
    SavedFigure,
    Section,
    SectionSpec,
    StyledText,
    Table,
    TerminalOnly,
    arm_name,
    explanation,
    signed,
)
from grpo_jax.reporting.drawing import estimates_by_row
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import in_points, percent, with_seeds

MEASURES = {"rest": "writes the rest", "answer": "gives the answer"}


def build_section(report: Report) -> Section:
    probe = report["probes"]["contamination"]
    unseen = f"those of {probe['file']}" if probe["file"] else "the same problems with other numbers"
    rows: list[Row] = [
        [
            [arm_name(report, name), PageOnly(f" {MEASURES[measure]}"), TerminalOnly(f": {measure}")],
            f"{rates['problems']:,}",
            Percentage(rates["test"]),
            Percentage(rates["unseen"]),
            signed(rates["excess"]),
        ]
        for name, measure, rates in _measured(report)
    ]
    blocks: Blocks = [
        explanation(
            f"A model is given the start of each of {probe['problems']:,} test problems, and of "
            f"{probe['unseen_problems']:,} that it cannot have seen: {unseen}."
        ),
        *map(Paragraph, _findings(report)),
        Table(["Arm", PageOnly("Problems"), "Test", "Unseen", "Excess"], rows),
        SavedFigure(
            "contamination", "How often a model writes the rest of a problem, or its answer, from the start alone."
        ),
        *(_finished_problems(name, arm["examples"]) for name, arm in probe["arms"].items() if arm["examples"]),
    ]
    return Section(
        "contamination",
        blocks,
        title="Did the model know the test?",
        terminal_title=f"Contamination: the starts of {probe['problems']:,} test problems",
    )


def _finished_problems(name: str, examples: Sequence[dict[str, str]]) -> Details:
    problems = [Paragraph([each["start"], StyledText(each["rest"], "bold")], "verbatim") for each in examples]
    return Details(f"Test problems that {name} finished, with what it wrote in bold", problems)


def _findings(report: Report) -> list[str]:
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


def recall_rates(report: Report) -> Figure | None:
    rows = {f"{name}: {measure}": (rates["test"], rates["unseen"]) for name, measure, rates in _measured(report)}
    return estimates_by_row(rows, ("test problems", "unseen problems"), "Share, given only the start")


def _measured(report: Report) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for name, arm in report["probes"]["contamination"]["arms"].items():
        yield from ((name, measure, arm[measure]) for measure in MEASURES if arm[measure])


SECTION = SectionSpec(build=build_section, figures={"contamination": recall_rates})
