"""All that the rest of the program knows of a stress test. docs/architecture.md says how to add one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from grpo_jax.reporting.blocks import SectionSpec
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.runs.plan import Plan
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Scores
from grpo_jax.stress.planning import Design, PlanInputs
from grpo_jax.stress.scorecard import ScorecardAnswer, ScorecardQuestion

Config = TypeVar("Config")
# By the title of a set of problems, and then by arm.
SetScores = Mapping[str, Mapping[str, Scores]]


@dataclass(frozen=True, kw_only=True)
class StressTestResult:
    """The analysis of a stress test.

    `section` goes into report.json under the test's name. `answers` has one for each of the test's questions.
    """

    section: dict[str, Any]
    answers: Mapping[ScorecardQuestion, ScorecardAnswer] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GivenModels:
    """Declares `models.<key>`, for models trained elsewhere in this role: one a seed, or such a list a level."""

    key: str
    role: str
    by_level: bool = False


@dataclass(frozen=True, kw_only=True)
class StressTest(Generic[Config, Design]):
    """A stress test, control or probe: how to plan it, analyse it and show it.

    `name` is its study, its group of settings, and its key in designs.json and report.json. A test of another `kind`
    joins any study, when study.controls or study.probes lists it: a probe by its name, and a control by the role of one
    of its `given_models`.

    `settings` and `design` are frozen dataclasses. `needs_standard` asks for the standard arm even where the test is
    run alone. With no training, the test needs the first of `given_models`, and may use the others.
    `set_scores` gives the arms' scores on its own problems, on which a comparison of methods is then repeated.
    """

    name: str
    settings: type[Config]
    design: type[Design]
    plan: Callable[[Config, PlanInputs[Design]], Plan]
    analyse: Callable[[Design, StoredRun, ReportConfig], StressTestResult]
    section: SectionSpec
    questions: tuple[ScorecardQuestion, ...] = ()
    needs_standard: bool = False
    given_models: tuple[GivenModels, ...] = ()
    set_scores: Callable[[Design, StoredRun], SetScores] | None = None
    kind: Literal["study", "control", "probe", "test sets"] = "study"

    @property
    def key(self) -> str:
        """Its place in report.json."""
        return f"probes.{self.name}" if self.kind == "probe" else self.name
