"""Makes a stored study's report from its records alone: no model is needed, and JAX is not loaded."""

from collections.abc import Collection
from pathlib import Path

from rich.console import Console

from grpo_jax.reporting.blocks import SectionSpecs
from grpo_jax.reporting.report import ReportConfig, publish
from grpo_jax.reporting.summary import Report, named, summarise
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stats.arms import load_run
from grpo_jax.stress.registry import every_test
from grpo_jax.stress.summary import summarise_stress_tests


def make_report(run_dir: Path, config: ReportConfig) -> Report:
    stored = load_run(run_dir)
    return summarise(stored, margins=config.margins, examples=config.examples) | summarise_stress_tests(stored, config)


def report_sections() -> SectionSpecs:
    return {test.key: test.section for test in every_test().values()}


def write_report(run_dir: Path, config: ReportConfig, console: Console, said: Collection[str] = ()) -> Report:
    report = named(make_report(run_dir, config), RunDir(run_dir).read_names())
    publish(report, report_sections(), run_dir, console, said)
    return report
