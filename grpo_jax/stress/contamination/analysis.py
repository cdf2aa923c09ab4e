"""Measures how often a model completes or answers a truncated test problem, against problems it cannot have seen."""

from dataclasses import dataclass

import numpy as np

from grpo_jax.errors import require
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.stats.arms import ScoredArm, StoredRun, load_set
from grpo_jax.stats.intervals import Estimate, Scores, accuracy, paired
from grpo_jax.stats.strata import Strata
from grpo_jax.stress.contamination.cutting import writes_rest
from grpo_jax.stress.contamination.design import ContaminationDesign


@dataclass(frozen=True, kw_only=True)
class RecallRates:
    """How often a model recalls test problems and unseen ones. `excess` is the first rate less the second."""

    problems: int
    test: Estimate
    unseen: Estimate
    excess: Estimate


@dataclass(frozen=True, kw_only=True)
class RecitedProblem:
    start: str
    rest: str


@dataclass(frozen=True, kw_only=True)
class ArmRecall:
    """What one arm recalls of the problems' text and of their answers.

    `flagged`: an excess is shown above the margin. `examples` are test problems that the first seed finished.
    """

    rest: RecallRates
    answer: RecallRates | None
    flagged: bool
    examples: list[RecitedProblem]


@dataclass(frozen=True, kw_only=True)
class ContaminationResult:
    """The probe's part of report.json. `missing` maps an arm to its seeds that are not yet asked."""

    problems: int
    unseen_problems: int
    file: str | None
    arms: dict[str, ArmRecall]
    missing: dict[str, list[int]]


def analyse_contamination(stored: StoredRun, design: ContaminationDesign, config: ReportConfig) -> ContaminationResult:
    require(
        design.test and design.unseen and (design.file or len(design.test) == len(design.unseen)),
        "designs.json has a contamination probe whose two sets of problems do not fit together.",
    )
    written, missing = load_set(stored, design.starts)
    answered, unanswered = load_set(stored, design.questions) if design.questions.problems else ({}, {})
    arms = {name: _recall(design, arm, answered.get(name), config) for name, arm in written.items()}
    return ContaminationResult(
        problems=len(design.test),
        unseen_problems=len(design.unseen),
        file=design.file,
        arms=arms,
        missing=unanswered | missing,
    )


def rates(scores: Scores, test_count: int, *, twins: bool) -> RecallRates:
    """Compares the first `test_count` columns, the test problems, with the rest: in pairs, if they are `twins`."""
    test, unseen = scores[:, :test_count], scores[:, test_count:]
    apart = Strata(np.split(np.arange(scores.shape[1]), [test_count]))
    excess = paired(test - unseen) if twins else apart.contrast((scores, np.array([1.0, -1.0])))
    return RecallRates(problems=test_count, test=accuracy(test), unseen=accuracy(unseen), excess=excess)


def _recall(
    design: ContaminationDesign, written: ScoredArm, answered: ScoredArm | None, config: ReportConfig
) -> ArmRecall:
    cuts, twins = (*design.test, *design.unseen), design.file is None
    finished = np.array(
        [
            [writes_rest(record.response, cut.rest) for record, cut in zip(records, cuts, strict=True)]
            for records in written.predictions
        ],
        dtype=np.float64,
    )
    rest = rates(finished, len(design.test), twins=twins)
    asked = sum(cut.asked is not None for cut in design.test)
    answer = rates(answered.correct, asked, twins=twins) if answered else None
    examples = [cut for cut, done in zip(design.test, finished[0], strict=False) if done]
    return ArmRecall(
        rest=rest,
        answer=answer,
        # Real numbers are a little easier to guess than their stand-ins, so an excess just above 0 shows nothing.
        flagged=any(each.excess.low > config.margin for each in (rest, answer) if each),
        examples=[RecitedProblem(start=cut.start, rest=cut.rest) for cut in examples[: config.examples]],
    )
