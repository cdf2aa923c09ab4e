"""The pair of problems that the counterfactual test scores."""

from dataclasses import dataclass
from typing import Literal

from grpo_jax.data.problem import Problem


@dataclass(frozen=True, kw_only=True)
class CounterfactualPair:
    """A problem under a changed rule, and its twin under the ordinary one.

    `recited` is what the changed problem gives if the ordinary rule is applied to it all the same.
    """

    id: str
    family: str
    changed: Problem
    ordinary: Problem
    recited: str
    level: int | None = None
    origin: Literal["generated", "user", "model-written"] = "generated"
