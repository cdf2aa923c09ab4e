"""The controls' settings, arms and rewards. Neither reward can tell a right answer from a wrong one."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from grpo_jax.errors import InputError, require
from grpo_jax.grading.comparison import is_numeric
from grpo_jax.grading.control_reward import ControlReward, GradedReply
from grpo_jax.runs.plan import Arm, Plan
from grpo_jax.stress.controls.design import FORMAT, RANDOM, ControlsDesign
from grpo_jax.stress.planning import PlanInputs


@dataclass(frozen=True, kw_only=True)
class ControlsConfig:
    """The `controls.*` settings. `chance` is that of a random reward of 1; `pattern` is a regex for a valid reply.

    `kl_coef` takes the place of algo.kl_coef in the controls, to hold back one that would drift.
    """

    chance: float = 0.5
    pattern: str | None = None
    kl_coef: float | None = None

    def __post_init__(self) -> None:
        require(0 < self.chance < 1, f"controls.chance must lie between 0 and 1, and not be {self.chance}.")
        require((self.kl_coef or 0) >= 0, f"controls.kl_coef must be 0 or more, not {self.kl_coef}.")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise InputError(f"controls.pattern is not a regular expression: {error}.") from None


def plan_controls(config: ControlsConfig, inputs: PlanInputs) -> Plan:
    require(
        FORMAT not in inputs.controls or config.pattern or not (inputs.verifier.custom and inputs.trains),
        "Your grader does not say what form a reply should have. For the format reward, give a regular expression "
        "for it, such as \"controls.pattern='<answer>.+</answer>'\".",
    )
    rewards = {
        RANDOM: RandomReward(chance=config.chance),
        FORMAT: FormatReward(pattern=config.pattern, bare=inputs.prompt.answer_format == "bare"),
    }
    overrides = {} if config.kl_coef is None else {"algo.kl_coef": config.kl_coef}
    return Plan(
        designs={"controls": ControlsDesign(roles=tuple(inputs.controls))},
        arms=[
            Arm(role=role, name=role, algorithm="grpo", reward=rewards[role], overrides=overrides)
            for role in inputs.controls
        ],
    )


@dataclass(frozen=True, kw_only=True)
class RandomReward(ControlReward):
    """Rewards a reply with 1 with this `chance`, whatever it says."""

    chance: float

    stored_name = "RandomReward"

    def __call__(self, group: Sequence[GradedReply], rng_seed: tuple[int, ...]) -> list[float]:
        coin = random.Random(f"random reward {rng_seed}")
        return [float(coin.random() < self.chance) for _ in group]


@dataclass(frozen=True, kw_only=True)
class FormatReward(ControlReward):
    """Rewards a reply with 1 if `pattern` is found in it or, without one, if the grader finds an answer."""

    pattern: str | None
    bare: bool

    stored_name = "FormatReward"

    def __call__(self, group: Sequence[GradedReply], rng_seed: tuple[int, ...]) -> list[float]:
        return [float(self._has_format(reply)) for reply in group]

    def _has_format(self, reply: GradedReply) -> bool:
        if self.pattern:
            return bool(re.search(self.pattern, reply.text, re.S))
        answer = (reply.grade.answer or "").strip()
        # Nothing marks a bare answer, so any reply that ends would pass for one.
        return is_numeric(answer) if self.bare and is_numeric(reply.problem.answer) else bool(answer)
