"""A run's report, made from its stored records alone."""

from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.reporting.figures import write_figures
from grpo_jax.reporting.page import render_page
from grpo_jax.reporting.summary import Report, summarise
from grpo_jax.reporting.terminal import print_report
from grpo_jax.reporting.terminal_parts import plain
from grpo_jax.runtime.storage import write_json, write_text
from grpo_jax.stats.arms import load_run


@dataclass(frozen=True, kw_only=True)
class ReportConfig:
    """`margin` is the OPG, and on the scorecard the change in accuracy, that counts as none.

    `examples` is how many disagreements to show for each algorithm, and how many counterfactual pairs.
    """

    margin: float = 0.03
    examples: int = 20

    def __post_init__(self) -> None:
        require(0 < self.margin < 1, f"report.margin is a fraction between 0 and 1, such as 0.03, not {self.margin}.")
        require(self.examples >= 0, f"report.examples must be 0 or more, not {self.examples}.")


def write_report(run_dir: Path, config: ReportConfig, console: Console) -> Report:
    report = summarise(load_run(run_dir), margin=config.margin, examples=config.examples)
    write_json(run_dir / "report.json", report)
    print_report(report, console)
    write_text(run_dir / "report.html", render_page(report, write_figures(report, run_dir / "figures")))
    console.print(plain(f"Report: {run_dir / 'report.html'}"), soft_wrap=True)
    return report
