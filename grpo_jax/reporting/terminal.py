"""The report in a terminal. Everything goes through `Text`, so nothing in it is read as markup."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, detectable, percent, unfinished, visible, with_bounds

VERDICT_STYLES = {"gap": "bold cyan", "no gap": "bold green", "inconclusive": "bold yellow"}


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style=style)


def print_report(report: Report, console: Console) -> None:
    console.print()
    console.print(plain(f"{report['model']} on {report['benchmark']}, {report['problems']:,} test problems", "bold"))
    if report["arms"]:
        console.print(_arms_table(report))
        console.print(plain("In per cent, with 95% intervals.", "dim"))
    for algorithm in report["opg"]:
        console.print()
        _print_verdict(report, algorithm, console)
    console.print()
    console.print(_labelled(_remarks(report)))


def _arms_table(report: Report) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1))
    table.add_column("Arm", overflow="fold")
    for title in ("Seeds", "Accuracy", "Gain over base", "Lenient", "Cut"):
        table.add_column(title, justify="right", no_wrap=True)
    for name, arm in report["arms"].items():
        cells = (
            name,
            str(len(arm["seeds"])),
            with_bounds(report["accuracy"][name]),
            with_bounds(report["gain"][name], signed=True) if name in report["gain"] else "",
            percent(arm["lenient"] and arm["lenient"]["value"]),
            percent(arm["cut_off"]),
        )
        table.add_row(*map(plain, cells))
    return table


def _print_verdict(report: Report, algorithm: str, console: Console) -> None:
    opg, verdict = report["opg"][algorithm], report["verdict"][algorithm]
    headline = plain(f"{algorithm_title(algorithm)}: OPG {with_bounds(opg, signed=True, unit='%')}, ", "bold")
    console.print(headline + plain(verdict["label"], VERDICT_STYLES[verdict["label"]]))
    rows = [("Why", verdict["reasons"]), ("Note", verdict["caveats"])]
    if opg["long_oracle"]:
        rows.append(("Long", [f"OPG {with_bounds(opg['long_oracle'], signed=True, unit='%')} with the long oracle."]))
    if opg["detectable_gap"] is not None:
        rows.append(("Power", [f"This run {detectable(opg['detectable_gap'])}."]))
    console.print(_labelled([*rows, ("Next", verdict["next_steps"])]))


def _remarks(report: Report) -> list[tuple[str, list[str]]]:
    rows = []
    if leakage := report["leakage"]:
        counts = (
            f"{leakage['exact']:,} exact and {leakage['near']:,} near repeats of training problems in the test set."
        )
        rows.append(("Leakage", [f"Leaked: {counts}" if leakage["leaked"] else counts]))
    for name, arm in report["arms"].items():
        if arm["samples"] > 1:
            estimate = arm["pass_at_k"][str(arm["samples"])]
            rows.append((f"pass@{arm['samples']}", [f"{name} {with_bounds(estimate)}"]))
    if timed_out := sum(arm["timed_out"] for arm in report["arms"].values()):
        rows.append(("Grading", [f"{timed_out:,} responses timed out and count as wrong."]))
    if report["missing"]:
        rows.append(("Unfinished", [unfinished(report["missing"])]))
    return [*rows, ("Note", report["notes"])]


def _labelled(rows: list[tuple[str, list[str]]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, lines in rows:
        for index, line in enumerate(lines):
            grid.add_row(plain("" if index else label), plain(line))
    return grid
