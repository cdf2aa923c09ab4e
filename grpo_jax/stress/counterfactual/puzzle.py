"""What a family of counterfactual problems gives to the generator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True, kw_only=True)
class Puzzle:
    """A problem template with its numbers chosen, and its answer under each rule.

    A rule is the text that fills `{rule}` in a wording, so twins can differ in nothing else. An answer is None where
    the rule would leave a doubt, such as a negative step or a digit that the base lacks.
    """

    wordings: Sequence[str]
    answers: Mapping[str, int | None]
    ordinary_rule: str


class PuzzleLevel(NamedTuple):
    """The generator of one family's puzzles at one level.

    `puzzle` takes one value from each of `ranges`, and no two such choices may ask the same question.
    """

    puzzle: Callable[..., Puzzle]
    ranges: tuple[Sequence[Any], ...]
