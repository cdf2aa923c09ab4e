"""The contamination probe: given the start of a test problem, does a model write the rest, or the answer?"""

from dataclasses import asdict

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stress.contamination.analysis import analyse_contamination
from grpo_jax.stress.contamination.design import ContaminationDesign
from grpo_jax.stress.contamination.plan import ContaminationConfig, plan_contamination
from grpo_jax.stress.contamination.section import SECTION
from grpo_jax.stress.interface import StressTest, StressTestResult


def _analyse(design: ContaminationDesign, stored: StoredRun, config: ReportConfig) -> StressTestResult:
    return StressTestResult(section=asdict(analyse_contamination(stored, design, config)))


TEST = StressTest(
    name="contamination",
    kind="probe",
    settings=ContaminationConfig,
    design=ContaminationDesign,
    plan=plan_contamination,
    analyse=_analyse,
    section=SECTION,
)
