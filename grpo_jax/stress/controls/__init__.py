"""Control arms: the standard arm's training, with a reward that knows nothing of the right answer."""

from dataclasses import asdict

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stress.controls.analysis import analyse_controls
from grpo_jax.stress.controls.design import ROLES, ControlsDesign
from grpo_jax.stress.controls.plan import ControlsConfig, plan_controls
from grpo_jax.stress.controls.section import SECTION
from grpo_jax.stress.interface import GivenModels, StressTest, StressTestResult


def _analyse(design: ControlsDesign, stored: StoredRun, config: ReportConfig) -> StressTestResult:
    leads = analyse_controls(stored, design, config.margin)
    return StressTestResult(section={role: asdict(lead) for role, lead in leads.items()})


TEST = StressTest(
    name="controls",
    kind="control",
    settings=ControlsConfig,
    design=ControlsDesign,
    plan=plan_controls,
    analyse=_analyse,
    section=SECTION,
    given_models=tuple(GivenModels(key=role, role=role) for role in ROLES),
)
