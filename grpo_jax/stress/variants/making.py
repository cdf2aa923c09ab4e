"""Makes variants with exact answers, for the test problems whose computation is known."""

import random
import re
from dataclasses import dataclass

from grpo_jax.data.benchmarks import gsm8k_as_written
from grpo_jax.data.calculator import calculate
from grpo_jax.data.problem import Problem
from grpo_jax.stress.planning import PlanInputs
from grpo_jax.stress.variants.numerals import NUMERAL, asked_text, look_alike, renumbered, reworded
from grpo_jax.stress.variants.word_problems import WordProblem

TRIES = 200
_QUESTION = re.compile(r"What is ([-+*/(). 0-9]+)\?")


@dataclass(frozen=True)
class Calculation:
    """A bare calculation, such as "What is 76 + 25?", from which variants can be drawn."""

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
        """Draws a question and its answer, or None where this draw has no answer of the same kind."""
        expression = renumbered(self.expression, lambda numeral: look_alike(numeral, rng))
        value = calculate(expression)
        if value is None or value.denominator != 1 or (value < 0) != (self.answer < 0):
            return None
        return f"What is {expression}?", int(value)


class VariantMaker:
    """Makes variants. None repeats a train or test problem or an earlier variant, even with its numbers swapped."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._seed, data = inputs.data.seed, inputs.data
        self._solutions = gsm8k_as_written("test", data.path) if data.name == "gsm8k" else {}
        self._taken = {_key(asked_text(problem)) for problem in (*inputs.train, *inputs.test)}

    def is_new(self, text: str) -> bool:
        return _key(text) not in self._taken

    def variants(self, problem: Problem, count: int) -> list[Problem]:
        """Makes up to `count` variants of a problem, each with another answer than its own."""
        if problem.choices or (template := self._template(problem)) is None:
            return []
        rng, made = random.Random(f"variants {self._seed} {problem.id}"), list[Problem]()
        gold = calculate(problem.answer.replace(",", ""))
        for text, answer in filter(None, (template.draw(rng) for _ in range(TRIES))):
            if answer != gold and self.is_new(text):
                self._taken.add(_key(text))
                made.append(reworded(problem, text, id=f"{problem.id}/variant{len(made) + 1}", answer=str(answer)))
                if len(made) == count:
                    break
        return made

    def _template(self, problem: Problem) -> Calculation | WordProblem | None:
        # A user's copy of GSM8K keeps its notes in whichever column had the solution.
        texts = (self._solutions.get(problem.question), problem.solution, *problem.columns.values())
        solution = next((text for text in texts if isinstance(text, str) and "<<" in text), "")
        text = asked_text(problem)
        return Calculation.read(text, problem.answer) or WordProblem.read(text, problem.answer, solution)


def _key(text: str) -> tuple[str, ...]:
    return NUMERAL.sub("#", "".join(text.split())), *sorted(NUMERAL.findall(text))
