"""Which of a run's methods is better, or of several runs' methods, and whether that holds on other problems."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from grpo_jax.reporting.run_differences import differing_settings
from grpo_jax.reporting.text import method_title
from grpo_jax.runs.records import DisplayNames
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.intervals import Scores
from grpo_jax.stats.methods import ALPHA, MethodComparison, compare_methods, replication
from grpo_jax.stress.registry import every_test, read_designs
from grpo_jax.stress.roles import roles_of


@dataclass(frozen=True, kw_only=True)
class ScoredMethod:
    """A method's scores on problems that it did not train on.

    `elsewhere` has those on other sets, by the set's title and a hash of its design.
    """

    title: str
    settings: Mapping[str, Any]
    scores: Scores
    elsewhere: Mapping[tuple[str, str], Scores]


def scored_methods(stored: StoredRun) -> dict[str, ScoredMethod]:
    """Returns the run's methods that have a finished seed, by name."""
    designs, on_sets, methods = read_designs(stored.folder).by_test, dict[tuple[str, str], Mapping[str, Scores]](), {}
    for name, test in every_test().items():
        if designs[name] and test.set_scores:
            by_title = test.set_scores(designs[name], stored)
            on_sets |= {(title, fingerprint(repr(designs[name]))): by_arm for title, by_arm in by_title.items()}
    ids = [problem.id for problem in stored.test]
    for name in stored.run.method_names:
        if standard := roles_of(stored, name, stored.arms, ids).standard:
            methods[name] = ScoredMethod(
                title=method_title(stored.run, name),
                settings=stored.run.methods.get(name, {}),
                scores=standard.scores[:, np.argsort(ids)],  # Another run may list the problems in another order.
                elsewhere={key: by_arm[standard.name] for key, by_arm in on_sets.items() if standard.name in by_arm},
            )
    return methods


def summarise_comparison(methods: Mapping[str, ScoredMethod], wanted: float) -> dict[str, Any] | None:
    """Returns report.json's `comparison`, or None without two methods. `wanted` is the difference to plan seeds for."""
    if len(methods) < 2 or next(iter(methods.values())).scores.shape[1] < 2:
        return None
    found = compare_methods({name: one.scores for name, one in methods.items()})
    shared = [
        key
        for key, scores in next(iter(methods.values())).elsewhere.items()
        if scores.shape[1] >= 2 and all(key in one.elsewhere for one in methods.values())
    ]
    elsewhere = {
        key[0]: compare_methods({name: one.elsewhere[key] for name, one in methods.items()}, alpha=ALPHA / len(shared))
        for key in shared
    }
    return {
        "methods": {
            name: {
                "title": methods[name].title,
                "settings": dict(methods[name].settings),
                "seeds": len(methods[name].scores),
                "accuracy": asdict(estimate),
            }
            for name, estimate in found.accuracy.items()
        },
        "pairs": [
            {"first": a, "second": b, **asdict(found.pairs[a, b])}
            | {
                "elsewhere": {
                    title: asdict(other.pairs[a, b]) | {"status": replication(found.pairs[a, b], other.pairs[a, b])}
                    for title, other in elsewhere.items()
                }
            }
            for a, b in combinations(found.accuracy, 2)
        ],
        "resolution": _resolution(found),
        "wanted_difference": wanted,
        "seeds_needed": found.seeds_needed(wanted),
        "sets": {
            title: {
                "accuracy": {name: asdict(estimate) for name, estimate in other.accuracy.items()},
                "resolution": _resolution(other),
            }
            for title, other in elsewhere.items()
        },
    }


def compare_runs(runs: Sequence[StoredRun], names: Sequence[DisplayNames], wanted: float) -> list[dict[str, Any]]:
    """Returns a comparison for each group of runs that were scored on the same problems by the same grader."""
    groups = defaultdict[tuple[str, str], list[tuple[str, ScoredMethod]]](list)
    scorings = {}
    for stored, given in zip(runs, names, strict=True):
        methods = scored_methods(stored).values()
        for method in methods:
            scoring = scorings[str(stored.folder)] = next(iter(stored.arms.values())).scoring
            title = given.method if given.method and len(methods) == 1 else method.title
            groups[scoring.problems, scoring.grader].append((str(stored.folder), replace(method, title=title)))
    comparisons = []
    for members in groups.values():
        counts = Counter(method.title for _, method in members)
        titled = {one.title + f" ({folder})" * (counts[one.title] > 1): one for folder, one in members}
        if found := summarise_comparison({title: replace(one, title=title) for title, one in titled.items()}, wanted):
            folders = list(dict.fromkeys(folder for folder, _ in members))
            unlike = differing_settings([asdict(scorings[folder]) for folder in folders])
            comparisons.append(found | {"runs": folders, "scored_differently": list(unlike)})
    return comparisons


def _resolution(found: MethodComparison) -> float | None:
    return None if math.isinf(found.resolution) else found.resolution
