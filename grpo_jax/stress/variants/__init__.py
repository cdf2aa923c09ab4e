"""The variants probe: the same problems with other numbers show how much of an oracle's lead is memory."""

from dataclasses import asdict

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun, load_set
from grpo_jax.stress.interface import SetScores, StressTest, StressTestResult
from grpo_jax.stress.variants.analysis import VariantScores, analyse_variants
from grpo_jax.stress.variants.design import NAME, VariantsDesign
from grpo_jax.stress.variants.plan import VariantsConfig, plan_variants
from grpo_jax.stress.variants.section import SECTION


def _analyse(design: VariantsDesign, stored: StoredRun, _: ReportConfig) -> StressTestResult:
    return StressTestResult(section=asdict(analyse_variants(stored, design)))


def _scores(design: VariantsDesign, stored: StoredRun) -> SetScores:
    arms = load_set(stored, design.scored)[0]
    return {NAME: {name: VariantScores.of(arm.correct, design).variant for name, arm in arms.items()}}


TEST = StressTest(
    name=NAME,
    kind="probe",
    settings=VariantsConfig,
    design=VariantsDesign,
    plan=plan_variants,
    analyse=_analyse,
    set_scores=_scores,
    section=SECTION,
)
