"""The distribution test: an arm is trained on a tight core of problems, and scored ever farther from it."""

from dataclasses import asdict

from grpo_jax.reporting.published import published_for
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stress.distribution.analysis import QUESTIONS, analyse_distribution, answers, flat_map
from grpo_jax.stress.distribution.design import DistributionDesign
from grpo_jax.stress.distribution.plan import DistributionConfig, plan_distribution
from grpo_jax.stress.distribution.section import SECTION
from grpo_jax.stress.interface import GivenModels, StressTest, StressTestResult

# The core arm's gain by bin.
PUBLISHED = {"3B": (2.25, 1.25, 0, -1.00, -3.75), "7B": (7.25, 6.50, 5.00, 1.25, -2.50)}


def _analyse(design: DistributionDesign, stored: StoredRun, _: ReportConfig) -> StressTestResult:
    found = analyse_distribution(stored, design)
    published = published_for(stored.run, PUBLISHED, same_design=design.space == "tsne")
    section = asdict(found) | {"map": flat_map(design), "published": published if len(design.bins) == 5 else None}
    return StressTestResult(section=section, answers=answers(found, stored))


TEST = StressTest(
    name="distribution",
    settings=DistributionConfig,
    design=DistributionDesign,
    plan=plan_distribution,
    analyse=_analyse,
    section=SECTION,
    questions=QUESTIONS,
    given_models=(GivenModels(key="core", role="core"), GivenModels(key="random", role="random")),
)
