"""The pass@k probe: does training solve new problems, or only make the base model's right answers likelier?"""

from dataclasses import asdict

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stress.interface import StressTest, StressTestResult
from grpo_jax.stress.pass_at_k.analysis import analyse_pass_at_k
from grpo_jax.stress.pass_at_k.design import NAME, PassAtKDesign
from grpo_jax.stress.pass_at_k.plan import PassAtKConfig, plan_pass_at_k
from grpo_jax.stress.pass_at_k.section import SECTION


def _analyse(design: PassAtKDesign, stored: StoredRun, _: ReportConfig) -> StressTestResult:
    return StressTestResult(section=asdict(analyse_pass_at_k(stored, design)))


TEST = StressTest(
    name=NAME,
    kind="probe",
    settings=PassAtKConfig,
    design=PassAtKDesign,
    plan=plan_pass_at_k,
    analyse=_analyse,
    section=SECTION,
)
