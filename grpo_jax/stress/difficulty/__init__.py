"""The difficulty test: one specialist is trained on each level of problems, and scored on every level."""

from dataclasses import asdict

from grpo_jax.reporting.published import published_for
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stress.difficulty.analysis import QUESTIONS, analyse_difficulty, answers
from grpo_jax.stress.difficulty.design import DifficultyDesign
from grpo_jax.stress.difficulty.plan import DifficultyConfig, plan_difficulty
from grpo_jax.stress.difficulty.section import SECTION
from grpo_jax.stress.interface import GivenModels, StressTest, StressTestResult

# P_cross by training level.
PUBLISHED = {"7B": (74.00, 76.62, 78.88, 80.00, 84.12)}


def _analyse(design: DifficultyDesign, stored: StoredRun, config: ReportConfig) -> StressTestResult:
    found = analyse_difficulty(stored, design)
    published = published_for(stored.run, PUBLISHED, same_design=design.source == "judge")
    section = asdict(found) | {"published": published if found.levels == [1, 2, 3, 4, 5] else None}
    return StressTestResult(section=section, answers=answers(found, stored, config.margin))


TEST = StressTest(
    name="difficulty",
    settings=DifficultyConfig,
    design=DifficultyDesign,
    plan=plan_difficulty,
    analyse=_analyse,
    section=SECTION,
    questions=QUESTIONS,
    given_models=(GivenModels(key="specialists", role="specialist", by_level=True),),
)
