"""The controls' rewards. Neither can tell a right answer from a wrong one."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from grpo_jax.grading.comparison import is_numeric
from grpo_jax.grading.control_reward import ControlReward, GradedReply


@dataclass(frozen=True, kw_only=True)
class RandomReward(ControlReward):
    """1 with this `chance`, whatever the reply says."""

    chance: float

    stored_name = "RandomReward"

    def __call__(self, group: Sequence[GradedReply], rng_seed: tuple[int, ...]) -> list[float]:
        coin = random.Random(f"random reward {rng_seed}")
        return [float(coin.random() < self.chance) for _ in group]


@dataclass(frozen=True, kw_only=True)
class FormatReward(ControlReward):
    """1 for a reply in which `pattern` is found or, without one, in which the grader finds an answer."""

    pattern: str | None
    bare: bool

    stored_name = "FormatReward"

    def __call__(self, group: Sequence[GradedReply], rng_seed: tuple[int, ...]) -> list[float]:
        return [float(self._is_in_form(reply)) for reply in group]

    def _is_in_form(self, reply: GradedReply) -> bool:
        if self.pattern:
            return bool(re.search(self.pattern, reply.text, re.S))
        answer = (reply.grade.answer or "").strip()
        # Nothing marks a bare answer, so any reply that ends would pass for one.
        return is_numeric(answer) if self.bare and is_numeric(reply.problem.answer) else bool(answer)
