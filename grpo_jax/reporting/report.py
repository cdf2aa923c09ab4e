"""A report's settings, and its three forms: JSON, the terminal and a page."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.reporting.figures import write_figures
from grpo_jax.reporting.page import render_page
from grpo_jax.reporting.section import Sections
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal import print_report
from grpo_jax.reporting.terminal_parts import plain
from grpo_jax.runtime.storage import write_json, write_text


@dataclass(frozen=True, kw_only=True)
class ReportConfig:
    """`margin` is the OPG, and on the scorecard the change in accuracy, that counts as none.

    `examples` is how many disagreements to show for each algorithm, and how many examples for a stress test.
    """

    margin: float = 0.03
    examples: int = 20

    def __post_init__(self) -> None:
        require(0 < self.margin < 1, f"report.margin is a fraction between 0 and 1, such as 0.03, not {self.margin}.")
        require(self.examples >= 0, f"report.examples must be 0 or more, not {self.examples}.")


def publish(report: Report, sections: Sections, run_dir: Path, console: Console, said: Collection[str] = ()) -> None:
    """`said` are notes that the terminal has shown already."""
    write_json(run_dir / "report.json", report)
    print_report(report | {"notes": [note for note in report["notes"] if note not in said]}, sections, console)
    figures = write_figures(report, sections, run_dir / "figures")
    write_text(run_dir / "report.html", render_page(report, sections, figures))
    console.print(plain(f"Report: {run_dir / 'report.html'}"), soft_wrap=True)
