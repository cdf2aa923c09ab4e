"""Writes the paper's table as Markdown, LaTeX and CSV, with names escaped so that they stay text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from grpo_jax.reporting.published import SOURCE
from grpo_jax.reporting.text import bounds, percent
from grpo_jax.runtime.terminal import visible

LABELS = ("Benchmark", "Model", "Method")
CROSS_FITTED_GAP = "Cross-fitted gap"
# The columns that are shown with their intervals.
GAPS = ("OPG", CROSS_FITTED_GAP)
LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


@dataclass(frozen=True, kw_only=True)
class PaperTableRow:
    """One row of the paper's table: one method of one run.

    By column, `cells` holds estimates as fractions and `published` figures in per cent. `curves` has the points of each
    arm's learning curve, by the arm's title.
    """

    run: str
    benchmark: str
    model: str
    method: str
    seeds: int
    fractions: list[float]
    cells: dict[str, dict[str, Any]]
    curves: dict[str, list[dict[str, Any]]]
    published: dict[str, float]
    verdict: str
    unfinished: str
    grader: str = ""

    @property
    def title(self) -> str:
        return f"{self.benchmark} {self.model} {self.method}"


def shown_cell(row: PaperTableRow, column: str) -> str:
    """A cell's text: our figure, its interval if it is a gap, and any published figure in parentheses."""
    estimate = row.cells.get(column)
    if estimate is None:
        return "-"
    ours = "undefined" if estimate["value"] is None else percent(estimate["value"], digits=2)
    published = f"({row.published[column]:.2f})" if column in row.published else ""
    return " ".join(filter(None, (ours, bounds(estimate) if column in GAPS else "", published)))


def as_markdown(
    rows: Sequence[PaperTableRow], columns: Sequence[str], titles: Mapping[str, str], notes: Sequence[str]
) -> str:
    lines = [
        [*LABELS, "Seeds", *(_markdown(titles.get(column, column)) for column in columns), "Verdict"],
        [*["---"] * len(LABELS), *["---:"] * (1 + len(columns)), "---"],
        *([*map(_markdown, _labels(row)), *_numbers(row, columns), row.verdict] for row in rows),
    ]
    return _markdown_table(lines) + "".join(f"\n{_markdown(note)}\n" for note in notes)


def settings_as_markdown(runs: Sequence[str], settings: Mapping[str, Sequence[str]]) -> str:
    lines = [
        ["Setting that differs", *map(_markdown, runs)],
        ["---"] * (1 + len(runs)),
        *([*map(_markdown, (key, *values))] for key, values in settings.items()),
    ]
    return f"\n{_markdown_table(lines)}" if settings else ""


def as_latex(
    rows: Sequence[PaperTableRow], columns: Sequence[str], titles: Mapping[str, str], caption: str, *, label: str
) -> str:
    """The table as a booktabs float, without the columns that are empty."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell for cell, kept in zip(cells, filled, strict=True) if kept) + r" \\"

    def with_minus_signs(number: str) -> str:
        return re.sub(r"-(?=\d)", "$-$", number)

    body = [[*map(_latex, _labels(row)), *map(with_minus_signs, _numbers(row, columns)), row.verdict] for row in rows]
    filled = [any(cell not in ("", "-") for cell in column) for column in zip(*body, strict=True)]
    alignment = "".join(compress(f"{'l' * len(LABELS)}{'r' * (1 + len(columns))}l", filled))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex(caption)}}}",
        rf"\label{{tab:{'-'.join(re.findall('[A-Za-z0-9]+', label)) or 'opg'}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line([*LABELS, "Seeds", *(_latex(titles.get(column, column)) for column in columns), "Verdict"]),
        r"\midrule",
        *map(line, body),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(rows: Sequence[PaperTableRow], columns: Sequence[str]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    titles = [f"{column}{part}" for column in columns for part in ("", " low", " high", " published")]
    writer.writerow([*LABELS, "Seeds", *titles, "Verdict", "Run", "Published source"])
    for row in rows:
        numbers = []
        for column in columns:
            ours = (row.cells.get(column, {}).get(key) for key in ("value", "low", "high"))
            numbers += ["" if value is None else percent(value, digits=2) for value in ours]
            numbers.append(f"{row.published[column]:.2f}" if column in row.published else "")
        source = SOURCE if row.published else ""
        writer.writerow(
            [*map(_spreadsheet, _labels(row)), row.seeds or "", *numbers, row.verdict, _spreadsheet(row.run), source]
        )
    return output.getvalue()


def _labels(row: PaperTableRow) -> tuple[str, str, str]:
    return row.benchmark, row.model, row.method


def _numbers(row: PaperTableRow, columns: Sequence[str]) -> list[str]:
    return [str(row.seeds or "-"), *(shown_cell(row, column) for column in columns)]


def _markdown_table(lines: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _one_line(text: str) -> str:
    return " ".join(visible(text).split())


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$&]", r"\\\g<0>", _one_line(text)).replace("<", "&lt;")


def _latex(text: str) -> str:
    return _one_line(text).translate(LATEX)


def _spreadsheet(text: str) -> str:
    """Escapes text that a spreadsheet would run as a formula, also after a semicolon, which some take for a comma."""
    return re.sub(r'(^|;)(?=[ "]*[=+\-@])', r"\1'", _one_line(text))
