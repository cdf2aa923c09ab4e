"""What the difficulty test was planned with, as designs.json holds it."""

from dataclasses import dataclass
from typing import Literal

LevelSource = Literal["dataset", "pass_rate", "judge"]


@dataclass(frozen=True, kw_only=True)
class DifficultyDesign:
    """The level of each test problem.

    `labels` holds each source's level by test id; those of `source` are the ones used. `balanced` lists test ids.
    """

    source: LevelSource
    levels: tuple[int, ...]
    labels: dict[LevelSource, dict[str, int]]
    balanced: tuple[str, ...]
    problems_a_specialist: int
    judge_model: str | None = None
