"""The stress tests' part of report.json: the scorecard, and a section for each test that the run has a design for."""

from dataclasses import asdict, replace
from typing import Any

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stress.registry import every_test, read_designs, stress_tests
from grpo_jax.stress.scorecard import not_run


def summarise_stress_tests(stored: StoredRun, config: ReportConfig) -> dict[str, Any]:
    """Analyses each stress test that the run has, and gathers their answers into the scorecard."""
    designs = read_designs(stored.folder)
    summary: dict[str, Any] = {}
    scorecard, said = {}, set[str]()
    for name, test in every_test().items():
        if design := designs.by_test[name]:
            analysis = test.analyse(design, stored, config)
            group = test.key.rpartition(".")[0]
            (summary.setdefault(group, {}) if group else summary)[name] = analysis.section
            answers = analysis.answers
        else:
            reason = designs.not_run.get(name, f"This run has no {name} test.")
            answers = dict.fromkeys(test.questions, not_run("no_test", reason))
        for asked in test.questions:
            found = replace(answers[asked], caveats=[line for line in answers[asked].caveats if line not in said])
            scorecard[asked.key] = {"title": asked.title, "question": asked.question, **asdict(found)}
            said.update(found.caveats)
    if stored.run.study == "audit" or all(name in summary or name in designs.not_run for name in stress_tests()):
        summary = {"scorecard": scorecard, **summary}
    return summary | ({"not_run": designs.not_run} if designs.not_run else {})
