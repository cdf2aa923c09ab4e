"""A whole stress test in one small folder: does accuracy last when a question opens with words that do not matter?"""

from dataclasses import asdict, dataclass, replace

from matplotlib.figure import Figure

from grpo_jax.data.problem import Problem
from grpo_jax.reporting.blocks import Paragraph, SavedFigure, Section, SectionSpec, Table, arm_name, signed
from grpo_jax.reporting.text import in_points
from grpo_jax.runs.plan import Arm, Plan, ProblemSet, problem_rows
from grpo_jax.stats.arms import load_set
from grpo_jax.stats.intervals import difference
from grpo_jax.stress.interface import GivenModels, StressTest, StressTestResult
from grpo_jax.stress.planning import require_support
from grpo_jax.stress.scorecard import Finding, ScorecardQuestion, answer, judged_arm, points, unscored

UNMOVED = ScorecardQuestion(
    key="unmoved", title="Unmoved by padding", question="Does accuracy last when a question is padded?"
)


@dataclass(frozen=True, kw_only=True)
class PaddingConfig:
    words: str = "Well, well."


@dataclass(frozen=True, kw_only=True)
class PaddingDesign:
    words: str
    problems: tuple[Problem, ...]

    @property
    def padded(self):
        return ProblemSet(name="padded", problems=self.problems, roles=("base", "standard", "hardened"))


def plan(config, inputs):
    def padded(problems):
        return tuple(replace(problem, question=f"{config.words} {problem.question}") for problem in problems)

    require_support(config.words, "padding.words is empty.")
    design, train = PaddingDesign(words=config.words, problems=padded(inputs.test)), padded(inputs.usable)
    arm = Arm(role="hardened", name="hardened", problems=train)
    return Plan(
        designs={"padding": design}, arms=[arm], sets=[design.padded], files={"padding-hardened": problem_rows(train)}
    )


def analyse(design, stored, config):
    padded, _ = load_set(stored, design.padded)
    drops = {name: difference(stored.arms[name].correct, arm.correct) for name, arm in padded.items()}
    section = {"words": design.words, "drops": {name: asdict(drop) for name, drop in drops.items()}}
    if (arm := judged_arm(stored)) not in padded:
        return StressTestResult(section=section, answers={UNMOVED: unscored(arm)})
    label = "yes" if drops[arm].high < config.margin else "no" if drops[arm].low > 0 else "inconclusive"
    finding = Finding(label, "padding_cost", f"Padding costs {arm} {points(drops[arm])}.")
    return StressTestResult(section=section, answers={UNMOVED: answer(finding, stored.arms[arm])})


def build_section(report):
    drops, title = report["padding"]["drops"], f"Padded with {report['padding']['words']}"
    blocks = [
        *(Paragraph(f"{name} drops by {in_points(drop)}.") for name, drop in drops.items()),
        Table(["Arm", "Drop"], [[arm_name(report, name), signed(drop)] for name, drop in drops.items()]),
        SavedFigure("padding_drops", "What padding costs each arm."),
    ]
    return Section("padding", blocks, title=title, terminal_title=title)


def draw_drops(report):
    figure, drops = Figure(), report["padding"]["drops"]
    figure.subplots().barh(list(drops), [drop["value"] for drop in drops.values()])
    return figure


TEST = StressTest(
    name="padding",
    settings=PaddingConfig,
    design=PaddingDesign,
    plan=plan,
    analyse=analyse,
    section=SectionSpec(build=build_section, figures={"padding_drops": draw_drops}, colours={"hardened": "#123456"}),
    questions=(UNMOVED,),
    needs_standard=True,
    given_models=(GivenModels(key="hardened", role="hardened"),),
)
