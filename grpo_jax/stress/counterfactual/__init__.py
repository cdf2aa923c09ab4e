"""The counterfactual test: arms are scored on problems that change a rule, and on their ordinary twins."""

from dataclasses import asdict

from grpo_jax.reporting.published import published_for
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stress.counterfactual.analysis import (
    QUESTIONS,
    TwinScores,
    analyse_counterfactual,
    answers,
    choose_examples,
    load_twins,
)
from grpo_jax.stress.counterfactual.design import NAME, CounterfactualDesign
from grpo_jax.stress.counterfactual.plan import CounterfactualConfig, plan_counterfactual
from grpo_jax.stress.counterfactual.section import SECTION
from grpo_jax.stress.interface import SetScores, StressTest, StressTestResult

# Ordinary and counterfactual accuracy.
PUBLISHED = {"3B": (64.2, 36.0), "7B": (74.8, 41.2)}


def _analyse(design: CounterfactualDesign, stored: StoredRun, config: ReportConfig) -> StressTestResult:
    on_twins, missing = load_twins(stored, design)
    found = analyse_counterfactual(design.pairs, on_twins, missing)
    section = asdict(found) | {"examples": choose_examples(design.pairs, on_twins, config.examples)}
    section["published"] = published_for(stored.run, PUBLISHED, same_design="generated" not in found.origins)
    return StressTestResult(section=section, answers=answers(found, on_twins, stored, config.margin))


def _scores(design: CounterfactualDesign, stored: StoredRun) -> SetScores:
    return {NAME: {name: TwinScores.of(arm).changed for name, arm in load_twins(stored, design)[0].items()}}


TEST = StressTest(
    name=NAME,
    settings=CounterfactualConfig,
    design=CounterfactualDesign,
    plan=plan_counterfactual,
    analyse=_analyse,
    set_scores=_scores,
    section=SECTION,
    questions=QUESTIONS,
    needs_standard=True,
)
