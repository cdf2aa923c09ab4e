"""The paper's table, gathered from several run folders, with the settings and the curves that set them apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.reporting.blocks import BlockStream, Paragraph, Table, TableColumn
from grpo_jax.reporting.published import SOURCE, published_cells
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.run_differences import differing_settings, write_curves
from grpo_jax.reporting.summary import summarise
from grpo_jax.reporting.table_formats import (
    CROSS_FITTED_GAP,
    GAPS,
    PaperTableRow,
    as_csv,
    as_latex,
    as_markdown,
    settings_as_markdown,
    shown_cell,
)
from grpo_jax.reporting.terminal import plain, print_blocks
from grpo_jax.reporting.text import method_title, with_seeds
from grpo_jax.runs.records import HALVES, OPG_ROLES, DisplayNames, half_name
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import write_text
from grpo_jax.stats.arms import load_run
from grpo_jax.stats.margin import MarginLimits

PAPER_FRACTIONS = (0.1, 0.2, 0.5, 1.0)
BENCHMARK_TITLES = {
    "math": "MATH",
    "math500": "MATH-500",
    "gsm8k": "GSM8K",
    "headqa": "HeadQA",
    "deepscaler": "DeepScaleR",
}
ROLE_COLUMNS = {"base": "Base", "oracle": "Oracle", "long-oracle": "Long oracle"}
WHOLE_SPLIT = "100%"
CROSSFIT_COLUMNS = ("Unseen", "Seen", CROSS_FITTED_GAP)


def write_table(
    run_dirs: Sequence[Path], out_dir: Path, config: ReportConfig, console: Console, names: Sequence[DisplayNames] = ()
) -> None:
    """Writes the table of these runs as Markdown, LaTeX and CSV, and prints its gaps and verdicts.

    `names` has, for each run, those that take the place of its stored ones in this table.
    """
    require(run_dirs, "A table needs run folders: runs=[A,B,C].")
    names = [
        RunDir(run_dir).read_names().changed(given)
        for run_dir, given in zip(run_dirs, names or [DisplayNames()] * len(run_dirs), strict=True)
    ]
    titles = _column_titles(names)
    rows = _told_apart(
        [row for run, own in zip(run_dirs, names, strict=True) for row in _rows(run, own, titles, config.margins)]
    )
    settings = differing_settings([RunDir(run_dir).read_manifest().config for run_dir in run_dirs])
    fractions = sorted({*PAPER_FRACTIONS, *(fraction for row in rows for fraction in row.fractions)})
    known = ["Base", *map(_fraction_column, fractions), "Oracle", "Long oracle", "OPG", *CROSSFIT_COLUMNS]
    filled = [column for column in known if any(column in row.cells for row in rows)]
    columns = [column for column in known if column in filled or column not in ("Long oracle", *CROSSFIT_COLUMNS)]
    by_share = any(fraction < 1 for row in rows for fraction in row.fractions)
    for_paper = titles if by_share else {WHOLE_SPLIT: "Standard"} | titles
    notes, folders = _notes(rows), list(map(str, run_dirs))

    markdown = as_markdown(rows, columns, titles, [_caption(columns, by_share=True), *notes])
    write_text(out_dir / "table.md", markdown + settings_as_markdown(folders, settings))
    caption = " ".join([_caption(filled, by_share=by_share), *notes])
    write_text(out_dir / "table.tex", as_latex(rows, filled, for_paper, caption, label=out_dir.name))
    write_text(out_dir / "table.csv", as_csv(rows, columns))
    has_curves = write_curves(rows, out_dir / "curves")

    print_blocks(list(_overview(rows, notes, folders, settings)), console)
    others = "table.tex, table.csv and curves.pdf" if has_curves else "table.tex and table.csv"
    console.print(plain(f"Table: {out_dir / 'table.md'}, with {others}"), soft_wrap=True)


def _overview(
    rows: Sequence[PaperTableRow], notes: Sequence[str], folders: Sequence[str], settings: Mapping[str, Sequence[str]]
) -> BlockStream:
    """What the terminal shows of the table: each row's gap and verdict, and the settings that differ."""
    gaps = [gap for gap in GAPS if any(gap in row.cells for row in rows)]
    cells = [[row.title, *(shown_cell(row, gap) for gap in gaps), row.verdict] for row in rows]
    yield Table(["Run", *gaps, "Verdict"], cells)
    for note in ("In per cent, with 95% intervals.", *notes):
        yield Paragraph(note, "muted")
    if any(row.benchmark == "files" for row in rows):
        yield Paragraph("For a paper, name the runs: names.benchmark=NAME names.model=[A,B,...].", "muted")
    if settings:
        columns = [TableColumn(title, is_text=True) for title in ("Setting that differs", *folders)]
        yield Paragraph("")
        yield Table(columns, [[key, *values] for key, values in settings.items()])
        yield Paragraph("")


def _rows(run_dir: Path, names: DisplayNames, titles: Mapping[str, str], margins: MarginLimits) -> list[PaperTableRow]:
    stored = load_run(run_dir)
    report, run = summarise(stored, margins=margins, examples=0), stored.run
    panels = ROLE_COLUMNS | {"standard": titles.get(WHOLE_SPLIT, "Standard"), "oracle": titles.get("Oracle", "Oracle")}
    rows = []
    for algorithm in stored.algorithms or [""]:
        own_title = title = method_title(run, algorithm)
        if names.method:
            title = f"{names.method} ({title})" if len(stored.algorithms) > 1 else names.method
        entries = [
            arm.entry
            for arm in stored.arms.values()
            if arm.entry.role == "base" or (arm.entry.algorithm == algorithm and arm.entry.role in OPG_ROLES)
        ]
        cells = {
            ROLE_COLUMNS.get(entry.role) or _fraction_column(entry.fraction): report["accuracy"][entry.name]
            for entry in entries
        }
        curves = {panels[entry.role]: report["arms"][entry.name]["curve"] for entry in entries if entry.fraction == 1}
        seeds = min((len(stored.arms[entry.name].seeds) for entry in entries if entry.algorithm), default=0)
        if algorithm in report["opg"]:
            cells["OPG"] = report["opg"][algorithm]
        if fit := report.get("crossfit", {}).get(algorithm):
            cells |= dict(zip(CROSSFIT_COLUMNS, (fit["unseen"], fit["seen"], fit), strict=True))
            curves |= {f"Half {half}": report["arms"][half_name(algorithm, half)]["curve"] for half in HALVES}
            seeds = fit["splits"]
        rows.append(
            PaperTableRow(
                run=str(run_dir),
                benchmark=names.benchmark or BENCHMARK_TITLES.get(run.benchmark, run.benchmark),
                model=names.model or PurePath(run.model).name or run.model,
                method=title,
                seeds=seeds,
                fractions=[entry.fraction for entry in entries if entry.role == "standard"],
                cells=cells,
                curves={arm: curve for arm, curve in curves.items() if len(curve) > 1},
                published={} if "crossfit" in report else published_cells(run, own_title.lower()),
                verdict=report["verdict"].get(algorithm, {}).get("label", ""),
                unfinished=with_seeds(stored.missing),
                grader=next((arm.scoring.grader for arm in stored.arms.values()), ""),
            )
        )
    return rows


def _fraction_column(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def _column_titles(names: Sequence[DisplayNames]) -> dict[str, str]:
    """The user's titles for the arms' columns. All rows share a column, so the runs must agree."""
    titles: dict[str, str] = {}
    for role, column in (("base", "Base"), ("standard", WHOLE_SPLIT), ("oracle", "Oracle")):
        given = sorted({getattr(one, role) for one in names} - {None, ""})
        require(len(given) < 2, f"The runs name their {role} arms {given}. Choose one with names.{role}=NAME.")
        titles |= {column: given[0]} if given else {}
    return titles


def _told_apart(rows: Sequence[PaperTableRow]) -> list[PaperTableRow]:
    """Adds the run's folder to the method of rows that would otherwise have the same labels."""
    counts = Counter(row.title for row in rows)
    return [replace(row, method=f"{row.method} ({row.run})") if counts[row.title] > 1 else row for row in rows]


def _caption(columns: Sequence[str], *, by_share: bool) -> str:
    share = " by the share of the train split used" if by_share else ""
    gap = ", and the OPG with its 95% interval" if "OPG" in columns else ""
    return f"Test accuracy{share}{gap}, in per cent."


def _notes(rows: Sequence[PaperTableRow]) -> list[str]:
    notes = []
    if any(CROSS_FITTED_GAP in row.cells for row in rows):
        notes.append(
            "A cross-fitted model trains on half of the problems, and each seed is one split into halves. Its gap, "
            "with a 95% interval, is that between the problems it has seen and the others."
        )
    if any(row.published for row in rows):
        notes.append(f"In parentheses: figures from {SOURCE}. Their test sets and settings may differ from ours.")
    if any(row.published.keys() == {"OPG"} for row in rows):
        notes.append(
            "The published SFT gaps compare the oracle with the authors' formatted column, not with plain SFT."
        )
    if len({row.grader for row in rows if row.grader.isdecimal()}) > 1:
        versions = dict.fromkeys(f"{row.run} by version {row.grader}" for row in rows if row.grader.isdecimal())
        notes.append(f"Scores from different versions of the grader cannot be compared: {', '.join(versions)}.")
    return notes + list(dict.fromkeys(f"Unfinished in {row.run}: {row.unfinished}." for row in rows if row.unfinished))
