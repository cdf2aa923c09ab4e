"""The paper's table, gathered from several run folders."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from rich import box
from rich.console import Console
from rich.table import Table

from grpo_jax.errors import require
from grpo_jax.reporting.published import SOURCE, published_cells
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.summary import summarise
from grpo_jax.reporting.table_formats import Row, as_csv, as_latex, as_markdown, shown_cell
from grpo_jax.reporting.terminal_parts import plain
from grpo_jax.reporting.text import algorithm_title, unfinished
from grpo_jax.runs.records import OPG_ROLES
from grpo_jax.runtime.storage import write_text
from grpo_jax.stats.arms import load_run
from grpo_jax.stats.margin import Margins

PAPER_FRACTIONS = (0.1, 0.2, 0.5, 1.0)
BENCHMARK_TITLES = {
    "math": "MATH",
    "math500": "MATH-500",
    "gsm8k": "GSM8K",
    "headqa": "HeadQA",
    "deepscaler": "DeepScaleR",
}
ROLE_COLUMNS = {"base": "Base", "oracle": "Oracle", "long-oracle": "Long oracle"}


def write_table(run_dirs: Sequence[Path], out_dir: Path, config: ReportConfig, console: Console) -> None:
    require(run_dirs, "A table needs run folders: runs=[A,B,C].")
    rows = _told_apart([row for run_dir in run_dirs for row in _rows(run_dir, config.margin)])
    fractions = sorted({*PAPER_FRACTIONS, *(fraction for row in rows for fraction in row.fractions)})
    long_oracle = ["Long oracle"] if any("Long oracle" in row.cells for row in rows) else []
    columns = ["Base", *map(_fraction_column, fractions), "Oracle", *long_oracle, "OPG"]
    notes = _notes(rows)
    write_text(out_dir / "table.md", as_markdown(rows, columns, notes))
    write_text(out_dir / "table.tex", as_latex(rows, columns, notes))
    write_text(out_dir / "table.csv", as_csv(rows, columns))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Run", overflow="fold")
    table.add_column("OPG", justify="right", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    for row in rows:
        table.add_row(*map(plain, (f"{row.benchmark} {row.model} {row.method}", shown_cell(row, "OPG"), row.verdict)))
    console.print(table)
    for note in notes:
        console.print(plain(note, "dim"))
    console.print(plain(f"Table: {out_dir / 'table.md'}, with table.tex and table.csv"), soft_wrap=True)


def _rows(run_dir: Path, margin: float) -> list[Row]:
    stored = load_run(run_dir)
    report, run = summarise(stored, margins=Margins(accuracy=margin), examples=0), stored.run
    rows = []
    for algorithm in stored.algorithms or [""]:
        method = run.config.get("algo", {}).get("name", algorithm) if algorithm == "grpo" else algorithm
        entries = [
            arm.entry
            for arm in stored.arms.values()
            if arm.entry.role == "base" or (arm.entry.algorithm == algorithm and arm.entry.role in OPG_ROLES)
        ]
        cells = {
            ROLE_COLUMNS.get(entry.role) or _fraction_column(entry.fraction): report["accuracy"][entry.name]
            for entry in entries
        }
        audited = algorithm in report["opg"]
        rows.append(
            Row(
                run=str(run_dir),
                benchmark=BENCHMARK_TITLES.get(run.benchmark, run.benchmark),
                model=PurePath(run.model).name or run.model,
                method=algorithm_title(method),
                seeds=min((len(stored.arms[entry.name].seeds) for entry in entries if entry.algorithm), default=0),
                fractions=[entry.fraction for entry in entries if entry.role == "standard"],
                cells=cells | ({"OPG": report["opg"][algorithm]} if audited else {}),
                published=published_cells(run, method),
                verdict=report["verdict"][algorithm]["label"] if audited else "",
                unfinished=unfinished(stored.missing),
            )
        )
    return rows


def _fraction_column(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def _told_apart(rows: Sequence[Row]) -> list[Row]:
    """Rows with the same labels get their folder added to the method."""
    counts = Counter((row.benchmark, row.model, row.method) for row in rows)
    return [
        replace(row, method=f"{row.method} ({row.run})") if counts[row.benchmark, row.model, row.method] > 1 else row
        for row in rows
    ]


def _notes(rows: Sequence[Row]) -> list[str]:
    notes = ["Test accuracy by the share of the train split used, and the OPG with its 95% interval, in per cent."]
    if any(row.published for row in rows):
        notes.append(f"In parentheses: figures from {SOURCE}. Their test sets and settings may differ from ours.")
    if any(row.published.keys() == {"OPG"} for row in rows):
        notes.append(
            "The published SFT gaps compare the oracle with the authors' formatted column, not with plain SFT."
        )
    return notes + list(dict.fromkeys(f"Unfinished in {row.run}: {row.unfinished}." for row in rows if row.unfinished))
