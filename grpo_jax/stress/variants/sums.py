"""Variants of a bare calculation, such as "What is 76 + 25?"."""

import random
import re
from dataclasses import dataclass

from grpo_jax.data.calculator import calculate
from grpo_jax.stress.variants.numerals import look_alike, renumbered

_QUESTION = re.compile(r"What is ([-+*/(). 0-9]+)\?")


@dataclass(frozen=True)
class Calculation:
    expression: str
    answer: int

    @classmethod
    def read(cls, text: str, answer: str) -> "Calculation | None":
        found = _QUESTION.fullmatch(text.strip())
        value = calculate(found[1]) if found else None
        if not found or value is None or value != calculate(answer) or value.denominator != 1:
            return None
        return cls(found[1], int(value))

    def draw(self, rng: random.Random) -> tuple[str, int] | None:
        """A question and its answer, or None where this draw has none of the same kind."""
        expression = renumbered(self.expression, lambda numeral: look_alike(numeral, rng))
        value = calculate(expression)
        if value is None or value.denominator != 1 or (value < 0) != (self.answer < 0):
            return None
        return f"What is {expression}?", int(value)
