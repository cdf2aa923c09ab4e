"""The report in a terminal."""

from rich.console import Console
from rich.table import Table

from grpo_jax.reporting.section import Section, Sections, holds
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal_parts import labelled, numbers, plain
from grpo_jax.reporting.text import after, algorithm_title, detectable, percent, share_of_gain, with_bounds, with_seeds

VERDICT_STYLES = {"gap": "bold cyan", "no gap": "bold green", "inconclusive": "bold yellow"}
LABEL_STYLES = {"yes": "bold green", "no": "bold red", "inconclusive": "bold yellow", "not run": "bold"}


def print_report(report: Report, sections: Sections, console: Console) -> None:
    console.print()
    console.print(plain(f"{report['model']} on {report['benchmark']}, {report['problems']:,} test problems", "bold"))
    _print_scorecard(report, console)
    if report["arms"]:
        console.print(_arms_table(report))
        console.print(plain("In per cent, with 95% intervals.", "dim"))
    for algorithm in report["verdict"]:
        console.print()
        (_print_opg if algorithm in report["opg"] else _print_crossfit)(report, algorithm, console)
    for each in report.get("crossfit_differences", ()):
        console.print()
        first, second = algorithm_title(each["first"]), algorithm_title(each["second"])
        console.print(plain(f"{first}'s gap less {second}'s: {with_bounds(each, signed=True, unit='%')}", "bold"))
    for key, section in sections.items():
        if holds(report, key):
            _print_section(report, section, console)
    console.print()
    console.print(labelled(_remarks(report)))


def _print_scorecard(report: Report, console: Console) -> None:
    if "scorecard" not in report:
        return
    console.print()
    for entry in report["scorecard"].values():
        heading = plain(f"{entry['title']}: ", "bold") + plain(entry["label"], LABEL_STYLES[entry["label"]])
        console.print(heading)
        console.print(
            labelled([("Asks", [entry["question"]]), ("Why", [entry["finding"]]), ("Note", entry["caveats"])])
        )
    console.print()


def _print_section(report: Report, section: Section, console: Console) -> None:
    heading, table = section.terminal(report)
    console.print()
    console.print(plain(heading, "bold"))
    if table.rows:
        console.print(table)
    for line in section.findings(report):
        console.print(plain(line))


def _arms_table(report: Report) -> Table:
    table = numbers("Arm", "Seeds", "Accuracy", "Gain over base", "Lenient", "Cut")
    for name, arm in report["arms"].items():
        cells = (
            arm.get("title", name),
            str(len(arm["seeds"])),
            with_bounds(report["accuracy"][name]),
            with_bounds(report["gain"][name], signed=True) if name in report["gain"] else "",
            percent(arm["lenient"] and arm["lenient"]["value"]),
            percent(arm["cut_off"]),
        )
        table.add_row(*map(plain, cells))
    return table


def _print_opg(report: Report, algorithm: str, console: Console) -> None:
    opg, rows = report["opg"][algorithm], []
    if opg["share"]["value"] is not None:
        rows.append(("Share", [share_of_gain(opg["share"], "oracle")]))
    if opg["long_oracle"]:
        rows.append(("Long", [f"OPG {with_bounds(opg['long_oracle'], signed=True, unit='%')} with the long oracle."]))
    if opg["detectable_gap"] is not None:
        rows.append(("Power", [f"This run {detectable(opg['detectable_gap'])}."]))
    _print_verdict(report, algorithm, f"OPG {with_bounds(opg, signed=True, unit='%')}", rows, console)


def _print_crossfit(report: Report, algorithm: str, console: Console) -> None:
    found, rows = report["crossfit"][algorithm], []
    if found["share"]["value"] is not None:
        rows.append(("Share", [share_of_gain(found["share"], "seen half")]))
    rows.append(("Scores", [f"{with_bounds(found['seen'])} seen, and {with_bounds(found['unseen'])} unseen."]))
    if len(found["curve"]) > 1:
        rows.append(
            ("Course", [f"{after(point)}: {with_bounds(point, signed=True, unit='%')}" for point in found["curve"]])
        )
    _print_verdict(report, algorithm, f"cross-fitted gap {with_bounds(found, signed=True, unit='%')}", rows, console)


def _print_verdict(
    report: Report, algorithm: str, figure: str, rows: list[tuple[str, list[str]]], console: Console
) -> None:
    verdict = report["verdict"][algorithm]
    headline = plain(f"{algorithm_title(algorithm)}: {figure}, ", "bold")
    console.print(headline + plain(verdict["label"], VERDICT_STYLES[verdict["label"]]))
    console.print(labelled([*rows, ("Why", verdict["reasons"]), ("Next", verdict["next_steps"])]))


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
        rows.append(("Unfinished", [with_seeds(report["missing"])]))
    if "scorecard" not in report:
        rows.append(("Not run", [f"The {test} test. {reason}" for test, reason in report.get("not_run", {}).items()]))
    return [*rows, ("Note", [*report["caveats"], *report["notes"]])]
