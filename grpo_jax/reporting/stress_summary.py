"""The stress tests' part of report.json."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import chain, zip_longest
from math import ceil
from typing import Any

from grpo_jax.runs import store
from grpo_jax.runs.designs import DistributionDesign
from grpo_jax.runs.records import Record
from grpo_jax.stats.arms import Arm, StoredRun
from grpo_jax.stress.analysis import TESTS, analyse_stress_tests
from grpo_jax.stress.counterfactual.pair import Pair
from grpo_jax.stress.scorecard import build_scorecard

MOST_POINTS = 1000


def summarise_stress_tests(stored: StoredRun, *, margin: float, examples: int) -> dict[str, Any]:
    designs = store.read_designs(stored.folder)
    tests = analyse_stress_tests(stored, designs)
    summary: dict[str, Any] = {}
    if stored.run.study == "audit" or all(getattr(designs, test) or test in designs.not_run for test in TESTS):
        summary["scorecard"] = {key: asdict(entry) for key, entry in build_scorecard(stored, tests, margin).items()}
    summary |= {test: asdict(result) for test in TESTS if (result := getattr(tests, test))}
    if designs.distribution:
        summary["distribution"]["map"] = _map(designs.distribution)
    if designs.counterfactual:
        summary["counterfactual"]["examples"] = _examples(designs.counterfactual.pairs, tests.twin_arms, examples)
    return summary | ({"not_run": designs.not_run} if designs.not_run else {})


def _map(design: DistributionDesign) -> dict[str, Any]:
    def group(ids: Iterable[str], places: dict[str, tuple[float, float]]) -> dict[str, list[float]]:
        points = [places[id] for id in ids if id in places]
        shown = points[:: ceil(len(points) / MOST_POINTS) or 1]
        return {"x": [round(x, 4) for x, _ in shown], "y": [round(y, 4) for _, y in shown]}

    core = set(design.core)
    return {
        "train": group((id for id in design.train_points if id not in core), design.train_points),
        "core": group(design.core, design.train_points),
        "bins": [group(ids, design.test_points) for ids in design.bins],
    }


def _examples(pairs: Sequence[Pair], arms: dict[str, Arm], count: int) -> list[dict[str, Any]]:
    """The families take turns, each with its clearest recitations first. Responses are a first seed's first sample."""
    if not arms:
        return []

    def responses(column: int) -> list[Record]:
        return [arm.predictions[0][column * arm.scoring.samples] for arm in arms.values()]

    def telling(index: int) -> int:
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
