"""Further test sets, such as AIME beside MATH-500, on which every arm is scored."""

from dataclasses import asdict, dataclass

from matplotlib.figure import Figure

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import require_graded_form
from grpo_jax.data.splits import load_splits
from grpo_jax.reporting.blocks import (
    Block,
    Paragraph,
    Percentage,
    Row,
    SavedFigure,
    Section,
    SectionSpec,
    Table,
    arm_name,
    signed,
)
from grpo_jax.reporting.drawing import estimates_by_row
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import with_seeds
from grpo_jax.runs.plan import Plan, ProblemSet
from grpo_jax.stats.arms import StoredRun, load_set
from grpo_jax.stats.copies import distinct
from grpo_jax.stats.intervals import accuracy, difference
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.stress.interface import SetScores, StressTest, StressTestResult
from grpo_jax.stress.planning import PlanInputs, require_support

NAME = "test_sets"


@dataclass(frozen=True, kw_only=True)
class FurtherSetsConfig:
    """It has no settings of its own: study.test_sets names the sets."""


@dataclass(frozen=True, kw_only=True)
class FurtherSetsDesign:
    problems: dict[str, tuple[Problem, ...]]

    @property
    def sets(self) -> dict[str, ProblemSet]:
        return {
            name: ProblemSet(name=f"test-{name}", problems=each, roles=None) for name, each in self.problems.items()
        }


def _plan(_: FurtherSetsConfig, inputs: PlanInputs) -> Plan:
    verifier, problems = inputs.verifier, {}
    for name, data in inputs.test_sets.items():
        splits = load_splits(
            data,
            None if verifier.custom else verifier.built_in,
            with_train=False,
            needs_answers=not verifier.custom,
            answer_format=inputs.prompt.answer_format,
            for_environment=verifier.has_environments,
        )
        if verifier.custom:
            verifier.check_columns(splits.test)
        else:
            require_graded_form(splits.test, inputs.prompt)
        # The oracle trains on the test split, so a further set is held out only if it repeats neither.
        repeats = find_repeats([*inputs.train, *inputs.test], splits.test)
        seen = {repeat.test.id for repeat in repeats if repeat.kind != "stem"}
        problems[name] = tuple(problem for problem in distinct(splits.test) if problem.id not in seen)
        require_support(
            len(problems[name]) >= 2, f"The test set {name} needs two problems or more that the study's splits lack."
        )
        inputs.notes.extend(splits.notes)
        if left_out := len(splits.test) - len(problems[name]):
            inputs.notes.append(
                f"{left_out:,} problems of {name} repeat another, there or in a split, and are left out."
            )
    design = FurtherSetsDesign(problems=problems)
    return Plan(designs={NAME: design}, sets=list(design.sets.values()))


def _analyse(design: FurtherSetsDesign, stored: StoredRun, _: ReportConfig) -> StressTestResult:
    section = {}
    for name, problem_set in design.sets.items():
        arms, missing = load_set(stored, problem_set)
        base = arms.get("base")
        section[name] = {
            "problems": len(problem_set.problems),
            "accuracy": {key: asdict(accuracy(arm.correct)) for key, arm in arms.items()},
            "gain": {
                key: asdict(difference(arm.correct, base.correct))
                for key, arm in arms.items()
                if base and arm is not base
            },
            "missing": missing,
        }
    return StressTestResult(section=section)


def _scores(design: FurtherSetsDesign, stored: StoredRun) -> SetScores:
    return {
        name: {key: arm.correct for key, arm in load_set(stored, problem_set)[0].items()}
        for name, problem_set in design.sets.items()
    }


def _section(report: Report) -> Section:
    blocks: list[Block] = []
    for name, found in report[NAME].items():
        rows: list[Row] = [
            [arm_name(report, arm), Percentage(estimate), signed(found["gain"].get(arm))]
            for arm, estimate in found["accuracy"].items()
        ]
        blocks.append(Table([f"{name}, {found['problems']:,} problems", "Accuracy", "Gain over base"], rows))
        if found["missing"]:
            blocks.append(Paragraph(f"Not yet scored on {name}: {with_seeds(found['missing'])}."))
    blocks.append(SavedFigure(NAME, "Each arm's gain over the base model on the further test sets."))
    return Section(NAME, blocks, title="Further test sets", terminal_title="Further test sets")


def _gains(report: Report) -> Figure | None:
    rows = {f"{arm} on {name}": [gain] for name, found in report[NAME].items() for arm, gain in found["gain"].items()}
    return estimates_by_row(rows, ["gain over base"], "Gain over base", points=True)


TEST = StressTest(
    name=NAME,
    kind="test sets",
    settings=FurtherSetsConfig,
    design=FurtherSetsDesign,
    plan=_plan,
    analyse=_analyse,
    set_scores=_scores,
    section=SectionSpec(build=_section, figures={NAME: _gains}),
)
