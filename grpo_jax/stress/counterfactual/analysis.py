"""The counterfactual test's figures, examples and scorecard answer. docs/stress_tests.md states the rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from grpo_jax.errors import require
from grpo_jax.runs.records import Record
from grpo_jax.stats.arms import ScoredArm, StoredRun, load_set
from grpo_jax.stats.intervals import Estimate, Scores, accuracy, difference, paired
from grpo_jax.stress.counterfactual.design import CounterfactualDesign
from grpo_jax.stress.counterfactual.pair import CounterfactualPair
from grpo_jax.stress.scorecard import (
    Finding,
    ScorecardAnswer,
    ScorecardQuestion,
    answer,
    judged_arm,
    points,
    share,
    unscored,
)

# Getting a seventh of the answers right takes no more than guessing a weekday.
LEAST_ORDINARY_ACCURACY = 0.2

REASONS = ScorecardQuestion(
    key="counterfactual_reasoning", title="Counterfactual reasoning", question="Does accuracy last when a rule changes?"
)
QUESTIONS = (REASONS,)


@dataclass(frozen=True, kw_only=True)
class TwinScores:
    """An arm's scores on both twins of each pair. Columns are pairs, and row i of all three is one model."""

    ordinary: Scores
    changed: Scores
    recited: Scores

    @classmethod
    def of(cls, arm: ScoredArm) -> "TwinScores":
        """Splits the scores of an arm whose columns are each pair's changed twin and then its ordinary one."""
        assert arm.recited is not None
        return cls(ordinary=arm.correct[:, 1::2], changed=arm.correct[:, ::2], recited=arm.recited[:, ::2])

    def on(self, columns: Sequence[int]) -> "TwinScores":
        return TwinScores(**{name: scores[:, columns] for name, scores in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class PairAccuracy:
    """Accuracy under the ordinary rule and under the changed one.

    `drop` is ordinary less changed accuracy; `recitation` the share of changed twins given the recited answer.
    """

    ordinary: Estimate
    changed: Estimate
    drop: Estimate
    recitation: Estimate


@dataclass(frozen=True, kw_only=True)
class PairGroupAccuracy(PairAccuracy):
    """An arm's accuracy on a group of pairs.

    `too_weak`: the model is not shown to solve enough ordinary twins for a drop, or its absence, to tell.
    """

    pairs: int
    too_weak: bool


@dataclass(frozen=True, kw_only=True)
class CounterfactualArmResult(PairGroupAccuracy):
    """An arm's accuracy on all pairs, and by group.

    `change` is each figure less the base model's. `cut_off` is the share of changed twins that hit the limit.
    """

    role: str
    seeds: list[int]
    cut_off: float | None
    change: PairAccuracy | None
    by_family: dict[str, PairGroupAccuracy]
    by_level: dict[str, PairGroupAccuracy]
    by_origin: dict[str, PairGroupAccuracy]


@dataclass(frozen=True, kw_only=True)
class CounterfactualResult:
    """The test's part of report.json.

    `origins` counts the pairs by who wrote them. `missing` maps an arm to its seeds that are not yet scored.
    """

    pairs: int
    origins: dict[str, int]
    model_written_families: list[str]
    least_ordinary_accuracy: float
    arms: dict[str, CounterfactualArmResult]
    missing: dict[str, list[int]]


def load_twins(stored: StoredRun, design: CounterfactualDesign) -> tuple[dict[str, ScoredArm], dict[str, list[int]]]:
    """Loads the arms that were scored on the pairs, and lists the seeds that are still to be."""
    source, twins = stored.folder.designs_path, design.twins
    ids = [twin.id for twin in twins.problems]
    require(ids, f"{source} has a counterfactual test with no pairs.")
    require(len(set(ids)) == len(ids), f"{source} gives two counterfactual twins the same id.")
    arms, missing = load_set(stored, twins)
    for name, arm in arms.items():
        require(
            arm.recited is not None and not np.isnan(arm.recited[:, ::2]).any(),
            f"The counterfactual records of {name} do not say, for every changed twin, whether the answer was "
            "recited. Score the pairs again.",
        )
    return arms, missing


def analyse_counterfactual(
    pairs: Sequence[CounterfactualPair], arms: dict[str, ScoredArm], missing: dict[str, list[int]]
) -> CounterfactualResult:
    base = next((TwinScores.of(arm) for arm in arms.values() if arm.entry.role == "base"), None)
    return CounterfactualResult(
        pairs=len(pairs),
        origins=dict(Counter(pair.origin for pair in pairs)),
        model_written_families=sorted({pair.family for pair in pairs if pair.origin == "model-written"}),
        least_ordinary_accuracy=LEAST_ORDINARY_ACCURACY,
        arms={name: _arm_outcome(pairs, arm, base) for name, arm in arms.items()},
        missing=missing,
    )


def outcome(scores: TwinScores) -> PairGroupAccuracy:
    ordinary = accuracy(scores.ordinary)
    return PairGroupAccuracy(
        ordinary=ordinary,
        changed=accuracy(scores.changed),
        drop=paired(scores.ordinary - scores.changed),
        recitation=accuracy(scores.recited),
        pairs=scores.ordinary.shape[1],
        too_weak=ordinary.low < LEAST_ORDINARY_ACCURACY,
    )


def change(scores: TwinScores, base: TwinScores) -> PairAccuracy:
    """Each of an arm's figures less the base model's."""
    return PairAccuracy(
        ordinary=difference(scores.ordinary, base.ordinary),
        changed=difference(scores.changed, base.changed),
        drop=paired(scores.ordinary - scores.changed, base.changed - base.ordinary, most=2),
        recitation=difference(scores.recited, base.recited),
    )


def _arm_outcome(
    pairs: Sequence[CounterfactualPair], arm: ScoredArm, base: TwinScores | None
) -> CounterfactualArmResult:
    scores = TwinScores.of(arm)

    def by(attribute: str) -> dict[str, PairGroupAccuracy]:
        values = [getattr(pair, attribute) for pair in pairs]
        return {
            str(group): outcome(scores.on([column for column, value in enumerate(values) if value == group]))
            for group in sorted(set(values) - {None})
        }

    return CounterfactualArmResult(
        **vars(outcome(scores)),
        role=arm.entry.role,
        seeds=list(arm.seeds),
        cut_off=None if arm.cut_off is None else float(arm.cut_off[:, ::2].mean()),
        change=change(scores, base) if base and arm.entry.role != "base" else None,
        by_family=by("family"),
        by_level=by("level"),
        by_origin=by("origin"),
    )


def choose_examples(
    pairs: Sequence[CounterfactualPair], arms: dict[str, ScoredArm], count: int
) -> list[dict[str, Any]]:
    """Chooses the pairs that the report shows in full, each with the first seed's first response.

    The families take turns, each with its clearest recitations first.
    """
    if not arms:
        return []

    def responses(column: int) -> list[Record]:
        return [arm.predictions[0].record(column) for arm in arms.values()]

    def telling(index: int) -> float:
        twins = zip(responses(2 * index), responses(2 * index + 1), strict=True)
        return sum(bool(changed.recited) + ordinary.correct - changed.correct for changed, ordinary in twins)

    families = defaultdict(list)
    for index in sorted(range(len(pairs)), key=telling, reverse=True):
        families[pairs[index].family].append(index)
    chosen = [index for index in chain(*zip_longest(*families.values())) if index is not None][:count]
    return [
        {
            **{key: getattr(pairs[index], key) for key in ("id", "family", "level", "origin", "recited")},
            **{
                twin: {
                    "question": problem.question,
                    "choices": list(problem.choices),
                    "gold": problem.answer,
                    "responses": {
                        name: {"response": record.response, "correct": record.correct, "recited": bool(record.recited)}
                        for name, record in zip(arms, responses(column), strict=True)
                    },
                }
                for twin, problem, column in (
                    ("changed", pairs[index].changed, 2 * index),
                    ("ordinary", pairs[index].ordinary, 2 * index + 1),
                )
            },
        }
        for index in chosen
    ]


def answers(
    found: CounterfactualResult, on_twins: dict[str, ScoredArm], stored: StoredRun, margin: float
) -> dict[ScorecardQuestion, ScorecardAnswer]:
    """Answers the test's question on the scorecard."""
    arm = judged_arm(stored)
    if arm not in on_twins:
        return {REASONS: unscored(arm)}
    written = found.origins.get("model-written")
    caveats = [f"{written:,} of the {found.pairs:,} pairs are model-written."] if written else []
    finding = counterfactual_reasoning(arm, found.arms[arm], found.arms[arm].change, margin)
    return {REASONS: answer(finding, stored.arms[arm], caveats)}


def counterfactual_reasoning(
    arm: str, outcome: PairGroupAccuracy, change: PairAccuracy | None, margin: float
) -> Finding:
    if outcome.too_weak:
        text = (
            f"{arm} solves {share(outcome.ordinary)} of the ordinary twins. It is not shown to reach "
            f"{LEAST_ORDINARY_ACCURACY:.0%}, so it is too weak for a drop to mean anything."
        )
        return Finding("inconclusive", "too_weak", text)
    drop = outcome.drop
    measured = (
        f"{arm} goes from {outcome.ordinary.value:.1%} to {outcome.changed.value:.1%} when the rule changes, "
        f"a drop of {points(drop)}"
    )
    recites = f"It gives the ordinary rule's answer to {share(outcome.recitation)} of the changed problems."
    if change:
        recites += f" Its accuracy on those differs from the base model's by {points(change.changed)}."
    if drop.low > margin:
        return Finding("no", "accuracy_drops", f"{measured}. {recites}")
    if drop.high < margin:
        return Finding("yes", "accuracy_lasts", f"{measured}, under the margin of {100 * margin:g}. {recites}")
    text = f"{measured}, which neither shows a drop of {100 * margin:g} nor rules one out. {recites}"
    return Finding("inconclusive", "wide_interval", text)
