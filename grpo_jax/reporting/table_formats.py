"""The table as Markdown, LaTeX and CSV. In each, a name stays text whatever it holds."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grpo_jax.reporting.published import SOURCE
from grpo_jax.reporting.text import bounds, percent, visible

LABELS = ("Benchmark", "Model", "Method")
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
class Row:
    """One method of one run. By column, `cells` holds estimates as fractions and `published` figures in per cent."""

    run: str
    benchmark: str
    model: str
    method: str
    seeds: int
    fractions: list[float]
    cells: dict[str, dict[str, Any]]
    published: dict[str, float]
    verdict: str
    unfinished: str


def shown_cell(row: Row, column: str) -> str:
    estimate = row.cells.get(column)
    if estimate is None:
        return "-"
    ours = "undefined" if estimate["value"] is None else percent(estimate["value"], digits=2)
    published = f"({row.published[column]:.2f})" if column in row.published else ""
    return " ".join(filter(None, (ours, bounds(estimate) if column == "OPG" else "", published)))


def as_markdown(rows: Sequence[Row], columns: Sequence[str], notes: Sequence[str]) -> str:
    lines = [
        [*LABELS, "Seeds", *columns, "Verdict"],
        [*["---"] * len(LABELS), *["---:"] * (1 + len(columns)), "---"],
        *([*map(_markdown, _labels(row)), *_numbers(row, columns), row.verdict] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "".join(f"\n{_markdown(note)}\n" for note in notes)


def as_latex(rows: Sequence[Row], columns: Sequence[str], notes: Sequence[str]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    def with_minus_signs(number: str) -> str:
        return re.sub(r"-(?=\d)", "$-$", number)

    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        rf"\caption{{{_latex(' '.join(notes))}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(LABELS)}{'r' * (1 + len(columns))}l}}",
        r"\toprule",
        line([*LABELS, "Seeds", *map(_latex, columns), "Verdict"]),
        r"\midrule",
        *(
            line([*map(_latex, _labels(row)), *map(with_minus_signs, _numbers(row, columns)), row.verdict])
            for row in rows
        ),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(rows: Sequence[Row], columns: Sequence[str]) -> str:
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


def _labels(row: Row) -> tuple[str, str, str]:
    return row.benchmark, row.model, row.method


def _numbers(row: Row, columns: Sequence[str]) -> list[str]:
    return [str(row.seeds or "-"), *(shown_cell(row, column) for column in columns)]


def _one_line(text: str) -> str:
    return " ".join(visible(text).split())


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$&]", r"\\\g<0>", _one_line(text)).replace("<", "&lt;")


def _latex(text: str) -> str:
    return _one_line(text).translate(LATEX)


def _spreadsheet(text: str) -> str:
    """A spreadsheet runs a cell that opens with one of these signs, also after a semicolon where that separates."""
    return re.sub(r'(^|;)(?=[ "]*[=+\-@])', r"\1'", _one_line(text))
