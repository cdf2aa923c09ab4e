"""The `report` command, which needs no model: for a run folder, prediction files, or a table of several runs."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console

from grpo_jax.data.prompts import AnswerFormat, PromptConfig
from grpo_jax.data.splits import DataConfig
from grpo_jax.errors import require
from grpo_jax.grading.verifier import GradingConfig, load_grader
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.table import write_table
from grpo_jax.runs.imported import NO_FILES, import_methods, import_predictions
from grpo_jax.runs.imported_crossfit import import_crossfit
from grpo_jax.runs.prediction_curves import DeclaredTraining
from grpo_jax.runs.prediction_grading import PredictionGrader
from grpo_jax.runs.records import CROSSFIT, DisplayNames
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import locate
from grpo_jax.study.report import write_comparisons, write_report

OneOrMore = tuple[str, ...] | str


@dataclass(frozen=True, kw_only=True)
class PredictionsConfig:
    """The `predictions.*` settings: files of responses from models that were trained elsewhere, one entry a seed.

    `metric` and `filter` choose among those that lm-evaluation-harness logged. `crossfit` has two entries a split, and
    `halves` the file that each model trained on, or their run's folder. The numbers say how the models were trained,
    and None is unknown. `regrade` sets the files' own verdicts aside. `methods` has, by name, those to compare.
    """

    standard: OneOrMore = ()
    oracle: OneOrMore = ()
    methods: dict[str, OneOrMore] | None = None
    crossfit: OneOrMore = ()
    halves: OneOrMore = ()
    base: str | None = None
    standard_curve: OneOrMore = ()
    oracle_curve: OneOrMore = ()
    crossfit_curve: OneOrMore = ()
    standard_steps: int | None = None
    oracle_steps: int | None = None
    crossfit_steps: int | None = None
    standard_problems: int | None = None
    oracle_problems: int | None = None
    prompts_per_step: int | None = None
    constant_learning_rate: float | None = None
    regrade: bool = False
    in_thinking: bool | None = None
    metric: str | None = None
    filter: str | int | None = None

    def __post_init__(self) -> None:
        for key, value in asdict(self).items():
            if key.endswith(("_step", "_steps", "_problems", "_rate")) and value is not None:
                require(0 < value < math.inf, f"predictions.{key} must be a positive number, not {value}.")
            of_opg, of_crossfit = (
                key.startswith(("standard", "oracle", "methods")),
                key.startswith((CROSSFIT, "halves")),
            )
            require(
                not (value and (of_opg if self.crossfit else of_crossfit)),
                f"predictions.{key} is read only {'without' if self.crossfit else 'with'} predictions.crossfit.",
            )

    def training(self, role: str) -> DeclaredTraining:
        return DeclaredTraining(
            curves=_paths(getattr(self, f"{role}_curve")),
            steps=getattr(self, f"{role}_steps"),
            problems=getattr(self, f"{role}_problems", None),
            prompts_per_step=self.prompts_per_step,
            learning_rate=self.constant_learning_rate,
        )


@dataclass(frozen=True, kw_only=True)
class ReportPromptConfig:
    """The one `prompt.*` setting that a report reads: where the responses that it grades give their answer."""

    answer_format: AnswerFormat = "boxed"
    check_answer_format: bool = True


@dataclass(frozen=True, kw_only=True)
class NamesConfig:
    """The display names in a report. None keeps a run's stored name. In a table, a list has one name for each run."""

    benchmark: OneOrMore | None = None
    model: OneOrMore | None = None
    method: OneOrMore | None = None
    base: str | None = None
    standard: str | None = None
    oracle: str | None = None

    def by_run(self, count: int) -> list[DisplayNames]:
        given = {key: name if isinstance(name, tuple) else (name,) * count for key, name in asdict(self).items()}
        for key, names in given.items():
            require(len(names) == count, f"names.{key} has {len(names)} names. Give one, or one for each of the runs.")
        return [DisplayNames(**{key: names[run] for key, names in given.items()}) for run in range(count)]


@dataclass(frozen=True, kw_only=True)
class ReportOverrides:
    """Changes to a run's `report.*` settings. None keeps what the run was reported with."""

    margin: float | None = None
    share_margin: float | None = None
    examples: int | None = None
    difference: float | None = None


@dataclass(frozen=True, kw_only=True)
class ReportCommandConfig:
    """All settings of the `report` command."""

    run_dir: str = "runs/default"
    runs: tuple[str, ...] = ()
    predictions: PredictionsConfig = field(default_factory=PredictionsConfig)
    data: DataConfig = NO_FILES
    prompt: ReportPromptConfig = field(default_factory=ReportPromptConfig)
    grading: GradingConfig = field(default_factory=GradingConfig)
    names: NamesConfig = field(default_factory=NamesConfig)
    report: ReportOverrides = field(default_factory=ReportOverrides)


def rebuild_report(config: ReportCommandConfig, command: Sequence[str], console: Console) -> None:
    run_dir = locate(config.run_dir)
    changes = {key: value for key, value in asdict(config.report).items() if value is not None}
    report = ReportConfig(**changes)
    names = config.names.by_run(len(config.runs) or 1)
    importing = config.predictions != PredictionsConfig()
    for group in ("data", "prompt", "grading"):
        require(
            importing or getattr(config, group) == getattr(ReportCommandConfig(), group),
            f"The {group} settings are read only with prediction files. Give predictions.standard and "
            "predictions.oracle too: a stored run keeps its own problems and verdicts.",
        )
    if config.runs:
        require(not importing, "Give either runs=[...] for a table or predictions for an OPG, not both.")
        runs = [locate(run) for run in config.runs]
        write_table(runs, run_dir, report, console, names)
        write_comparisons(runs, run_dir, report, console, names)
        return
    if importing:
        _import(config, run_dir, command)
    report = ReportConfig(**RunDir(run_dir).read_manifest().config.get("report", {}) | changes)
    RunDir(run_dir).change_names(names[0])
    write_report(run_dir, report, console)


def _import(config: ReportCommandConfig, run_dir: Path, command: Sequence[str]) -> None:
    files = config.predictions
    shared: dict[str, Any] = {
        "base": Path(files.base).expanduser() if files.base else None,
        "command": command,
        "metric": files.metric,
        "filter": None if files.filter is None else str(files.filter),
        "data": config.data,
        "grading": PredictionGrader(
            custom_grader=load_grader(config.grading),
            prompt=PromptConfig(**asdict(config.prompt)),
            regrade=files.regrade,
            in_thinking=files.in_thinking,
        ),
    }
    if files.crossfit:
        models, halves = _paths(files.crossfit), _paths(files.halves)
        import_crossfit(run_dir, models=models, halves=halves, training=files.training(CROSSFIT), **shared)
        return
    standard, oracle = _paths(files.standard), _paths(files.oracle)
    if files.methods:
        require(not (standard or oracle), "Give predictions.methods, or predictions.standard and oracle, but not both.")
        import_methods(run_dir, {name: _paths(given) for name, given in files.methods.items()}, **shared)
        return
    training = {role: files.training(role) for role in ("standard", "oracle")}
    import_predictions(run_dir, standard=standard, oracle=oracle, training=training, **shared)


def _paths(names: OneOrMore) -> list[Path]:
    return [Path(name).expanduser() for name in ([names] if isinstance(names, str) else names)]
