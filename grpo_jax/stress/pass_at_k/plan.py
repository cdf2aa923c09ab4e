"""The pass@k probe's settings, and its problems. docs/controls_and_probes.md explains both."""

import math
from dataclasses import dataclass

from grpo_jax.errors import require
from grpo_jax.runs.plan import Plan
from grpo_jax.stress.pass_at_k.design import NAME, PassAtKDesign
from grpo_jax.stress.planning import PlanInputs, require_support


@dataclass(frozen=True, kw_only=True)
class PassAtKConfig:
    """The `pass_at_k.*` settings. `samples` is the largest k. `problems` is the most test problems to sample."""

    samples: int = 64
    problems: int = 500
    temperature: float = 1.0
    top_p: float = 1.0

    def __post_init__(self) -> None:
        require(min(self.samples, self.problems) >= 2, "pass_at_k.samples and pass_at_k.problems must be at least 2.")
        require(0 < self.temperature < math.inf, "Samples must differ: set pass_at_k.temperature above 0.")
        require(0 < self.top_p <= 1, "pass_at_k.top_p must be above 0 and at most 1.")


def plan_pass_at_k(config: PassAtKConfig, inputs: PlanInputs) -> Plan:
    require_support(len(inputs.test) >= 2, "pass_at_k needs two test problems or more.")
    design = PassAtKDesign(
        problems=tuple(inputs.draw(inputs.test, config.problems, "pass at k")),
        samples=config.samples,
        temperature=config.temperature,
        top_p=config.top_p,
    )
    return Plan(designs={NAME: design}, sets=[design.sampled])
