"""Makes a stored study's report from its records alone: no model is needed, and JAX is not loaded."""

from collections.abc import Collection, Sequence
from pathlib import Path

import matplotlib
from rich.console import Console

from grpo_jax.reporting.blocks import SectionSpecs
from grpo_jax.reporting.drawing import STYLE, save_figure
from grpo_jax.reporting.method_comparison import comparison_section, draw_comparison
from grpo_jax.reporting.report import ReportConfig, publish
from grpo_jax.reporting.summary import Report, named, summarise
from grpo_jax.reporting.terminal import plain, print_blocks
from grpo_jax.runs.records import FORMAT_VERSION, DisplayNames
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import write_json
from grpo_jax.stats.arms import load_run
from grpo_jax.stress.registry import every_test
from grpo_jax.stress.summary import summarise_stress_tests
from grpo_jax.study.comparison import compare_runs, scored_methods, summarise_comparison


def make_report(run_dir: Path, config: ReportConfig) -> Report:
    stored = load_run(run_dir)
    report = summarise(stored, margins=config.margins, examples=config.examples) | summarise_stress_tests(
        stored, config
    )
    if len(stored.run.method_names) > 1 and (found := summarise_comparison(scored_methods(stored), config.difference)):
        report["comparison"] = found
    return report


def report_sections() -> SectionSpecs:
    return {test.key: test.section for test in every_test().values()}


def write_report(run_dir: Path, config: ReportConfig, console: Console, said: Collection[str] = ()) -> Report:
    report = named(make_report(run_dir, config), RunDir(run_dir).read_names())
    publish(report, report_sections(), run_dir, console, said)
    return report


def write_comparisons(
    run_dirs: Sequence[Path], out_dir: Path, config: ReportConfig, console: Console, names: Sequence[DisplayNames]
) -> None:
    """Compares the methods of several runs, wherever they were scored alike."""
    names = [RunDir(run).read_names().changed(given) for run, given in zip(run_dirs, names, strict=True)]
    comparisons = compare_runs(list(map(load_run, run_dirs)), names, config.difference)
    write_json(out_dir / "comparison.json", {"format_version": FORMAT_VERSION, "comparisons": comparisons})
    print_blocks(list(map(comparison_section, comparisons)), console)
    with matplotlib.rc_context(STYLE):
        for index, found in enumerate([*comparisons, None]):
            save_figure(draw_comparison(found), out_dir / ("comparison" + f"-{index + 1}" * bool(index)))
    if comparisons:
        console.print(plain(f"Comparison: {out_dir / 'comparison.json'}, with comparison.pdf"), soft_wrap=True)
    elif len(run_dirs) > 1:
        console.print("No two of these runs have the same test problems and grader, so no methods are compared.")
