"""A report's settings, and writing it out as JSON, to the terminal and as a page."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.reporting.blocks import SectionSpecs
from grpo_jax.reporting.figures import write_figures
from grpo_jax.reporting.page import render_page
from grpo_jax.reporting.sections import terminal_blocks
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.terminal import plain, print_blocks
from grpo_jax.runtime.storage import write_json, write_text
from grpo_jax.stats.margin import MarginLimits


@dataclass(frozen=True, kw_only=True)
class ReportConfig:
    """The `report` settings.

    `margin` is the OPG, and on the scorecard the change in accuracy, that counts as none. `share_margin` lowers it for
    a verdict to that share of the oracle's gain, or of the standard arm's errors. `examples` is how many disagreements
    to show for each algorithm, and how many examples for a stress test. A comparison of methods says how many seeds it
    takes to detect `difference`.
    """

    margin: float = MarginLimits.accuracy
    share_margin: float = MarginLimits.share
    examples: int = 20
    difference: float = 0.02

    def __post_init__(self) -> None:
        for key in ("margin", "share_margin", "difference"):
            value, usual = getattr(self, key), getattr(ReportConfig, key)
            require(0 < value < 1, f"report.{key} is a fraction between 0 and 1, such as {usual}, not {value}.")
        require(self.examples >= 0, f"report.examples must be 0 or more, not {self.examples}.")

    @property
    def margins(self) -> MarginLimits:
        return MarginLimits(accuracy=self.margin, share=self.share_margin)


def publish(report: Report, specs: SectionSpecs, run_dir: Path, console: Console, said: Collection[str] = ()) -> None:
    """Writes report.json, the figures and report.html, and prints the report without the notes already `said`."""
    write_json(run_dir / "report.json", report)
    unsaid = [note for note in report["notes"] if note not in said]
    print_blocks(terminal_blocks(report | {"notes": unsaid}, specs), console)
    figures = write_figures(report, specs, run_dir / "figures")
    write_text(run_dir / "report.html", render_page(report, specs, figures))
    console.print(plain(f"Report: {run_dir / 'report.html'}"), soft_wrap=True)
