"""The pairs that a report shows in full."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

from grpo_jax.runs.records import Record
from grpo_jax.stats.arms import ScoredArm
from grpo_jax.stress.counterfactual.pair import CounterfactualPair


def choose_examples(
    pairs: Sequence[CounterfactualPair], arms: dict[str, ScoredArm], count: int
) -> list[dict[str, Any]]:
    """The families take turns, each with its clearest recitations first. Responses are a first seed's first sample."""
    if not arms:
        return []

    def responses(column: int) -> list[Record]:
        return [arm.predictions[0].record(column) for arm in arms.values()]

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
