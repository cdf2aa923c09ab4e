"""Reports with no model: of a run folder, of prediction files, or a table of several runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rich.console import Console

from grpo_jax.errors import require
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.table import write_table
from grpo_jax.runs.imported import import_predictions
from grpo_jax.runs.store import read_run
from grpo_jax.runtime.storage import locate
from grpo_jax.study.report import write_report


@dataclass(frozen=True, kw_only=True)
class PredictionFiles:
    """One file a seed. `metric` and `filter` choose among those that lm-evaluation-harness logged."""

    standard: tuple[str, ...] | str = ()
    oracle: tuple[str, ...] | str = ()
    base: str | None = None
    metric: str | None = None
    filter: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReportChanges:
    """None keeps what the run was reported with."""

    margin: float | None = None
    share_margin: float | None = None
    examples: int | None = None


@dataclass(frozen=True, kw_only=True)
class RebuildConfig:
    run_dir: str = "runs/default"
    runs: tuple[str, ...] = ()
    predictions: PredictionFiles = field(default_factory=PredictionFiles)
    report: ReportChanges = field(default_factory=ReportChanges)


def rebuild(config: RebuildConfig, command: Sequence[str], console: Console) -> None:
    run_dir, files = locate(config.run_dir), config.predictions
    changes = {key: value for key, value in asdict(config.report).items() if value is not None}
    report = ReportConfig(**changes)
    importing = files != PredictionFiles()
    if config.runs:
        require(not importing, "Give either runs=[...] for a table or predictions for an OPG, not both.")
        write_table([locate(run) for run in config.runs], run_dir, report, console)
        return
    if importing:
        import_predictions(
            run_dir,
            standard=_paths(files.standard),
            oracle=_paths(files.oracle),
            base=Path(files.base).expanduser() if files.base else None,
            command=command,
            metric=files.metric,
            filter=files.filter,
        )
    write_report(run_dir, ReportConfig(**read_run(run_dir).config.get("report", {}) | changes), console)


def _paths(names: Sequence[str] | str) -> list[Path]:
    return [Path(name).expanduser() for name in ([names] if isinstance(names, str) else names)]
