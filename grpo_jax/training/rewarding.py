"""A rollout's rewards, from the user's functions or else the grader, and what is logged of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from grpo_jax.grading.control_reward import ControlReward
from grpo_jax.grading.functions import RewardInputs, TrainerState
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.grading.verifier import CustomGrader
from grpo_jax.runtime import hosts
from grpo_jax.sampling.rollouts import RngSeed, Rollout
from grpo_jax.training.advantages import Rewards


@dataclass(frozen=True, kw_only=True)
class RewardedGroup:
    """One prompt's rollouts and their rewards. A reward that does not apply is NaN.

    `parts` are the rewards before their weights, and `logged` and `extras` what the functions asked to have logged.
    `timeouts` counts the rollouts on which a reward ran out of time.
    """

    rollouts: list[Rollout]
    total: Float[np.ndarray, " samples"]
    parts: dict[str, Float[np.ndarray, " samples"]] = field(default_factory=dict)
    logged: dict[str, list[float]] = field(default_factory=dict)
    extras: dict[str, list[str]] = field(default_factory=dict)
    timeouts: int = 0


def reward_groups(
    groups: list[list[Rollout]],
    step: int,
    rng_seeds: Sequence[RngSeed],
    *,
    rewards: WeightedRewards | ControlReward | None,
    reply_start: str,
    steps: int,
    grader: CustomGrader | None = None,
) -> list[RewardedGroup]:
    """Rewards the rollouts of step `step` of `steps`. With no `rewards`, the grade is the reward.

    A `grader` is one of the rewards, and the rollouts get their grades from its one call.
    """
    if isinstance(rewards, ControlReward):
        seeded = zip(groups, rng_seeds, strict=True)
        return [RewardedGroup(rollouts=group, total=np.array(rewards(group, seed))) for group, seed in seeded]
    if rewards is None:
        return [RewardedGroup(rollouts=g, total=np.array([one.grade.correct for one in g], float)) for g in groups]
    size = len(groups[0])

    def reward(share: range) -> list[dict[str, Any]]:
        if not share:
            return []
        rollouts = [rollout for index in share for rollout in groups[index]]
        replies = RewardInputs(
            texts=[one.text for one in rollouts],
            problems=[one.problem for one in rollouts],
            token_ids=[one.completion_ids for one in rollouts],
            conversations=[one.conversation for one in rollouts if one.conversation],
            reply_start=reply_start,
            state=TrainerState(global_step=step - 1, max_steps=steps),
        )
        by_reward, grades = rewards(replies), [one.grade for one in rollouts]
        if grader:
            scores = by_reward[:, [one.is_same_as(grader.function) for one in rewards.functions.values()].index(True)]
            grades = grader.grades(grader.scores(scores.tolist(), replies), replies)
        return [
            {
                "grades": grades[place * size :][:size],
                "timeouts": 0 if grader else sum(row // size == place for row in replies.timed_out),
                "total": rewards.total(values),
                "parts": dict(zip(rewards.functions, values.T, strict=True)),
                "logged": {} if place else dict(replies.logged),
                "extras": {name: column[place * size :][:size] for name, column in replies.extras.items()},
            }
            for place, values in enumerate(by_reward.reshape(len(share), size, -1))
        ]

    found = hosts.map_across_hosts(len(groups), reward)
    graded = [
        [replace(one, grade=grade) for one, grade in zip(group, fields.pop("grades"), strict=True)]
        for group, fields in zip(groups, found, strict=True)
    ]
    return [RewardedGroup(rollouts=group, **fields) for group, fields in zip(graded, found, strict=True)]


def with_overlong_penalty(groups: list[RewardedGroup], limit: int, buffer: int) -> list[RewardedGroup]:
    """Adds DAPO's soft length penalty, which goes from 0 to −1 over the last `buffer` tokens before the limit."""
    penalties = (-np.clip([(one.tokens - limit) / buffer + 1 for one in g.rollouts], 0, 1) for g in groups)
    return [
        replace(group, total=group.total + penalty, parts=group.parts | {"overlong": penalty})
        for group, penalty in zip(groups, penalties, strict=True)
    ]


def totals(groups: Sequence[RewardedGroup]) -> Rewards:
    return np.array([group.total for group in groups])


def reward_metrics(groups: Sequence[RewardedGroup]) -> dict[str, float | None]:
    """Returns the means of the rewards that apply, before their weights. `reward_std` is over all groups."""
    total = _applying(totals(groups))
    logged = defaultdict[str, list[float]](list)
    for group in groups:
        for name, values in group.logged.items():
            logged[name] += values
    return {
        "reward": _mean(total),
        "reward_std": float(total.std(ddof=1)) if len(total) > 1 else None,
        **{f"reward/{name}": _mean([group.parts[name] for group in groups]) for name in groups[0].parts},
        **{f"logged/{name}": _mean(values) for name, values in logged.items()},
    }


def sample_rows(group: RewardedGroup) -> list[dict[str, Any]]:
    problem = group.rollouts[0].problem
    return [
        {"id": problem.id, "question": problem.question, "gold": problem.answer, "response": response.text}
        | ({"messages": response.conversation.messages} if response.conversation else {})
        | {"reward": _mean(group.total[index])}
        | {f"reward/{name}": _mean(values[index]) for name, values in group.parts.items()}
        | {f"logged/{name}": values[index] for name, values in group.extras.items() if index < len(values)}
        for index, response in enumerate(group.rollouts)
    ]


def _applying(values: Any) -> Float[np.ndarray, " values"]:
    flat = np.ravel(values)
    return flat[np.isfinite(flat)]


def _mean(values: Any) -> float | None:
    return float(applying.mean()) if len(applying := _applying(values)) else None
