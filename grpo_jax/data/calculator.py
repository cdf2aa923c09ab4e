"""Reads the calculator notes of GSM8K's solutions, such as <<48/2=24>>, and does exact arithmetic on them."""

import ast
import operator
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from grpo_jax.data.problem import Problem

LONGEST_EXPRESSION = 200
OPERANDS_UNDER = 100

_NOTE = re.compile(r"<<([^<>=]*)=([^<>]*)>>")
_STEP = re.compile(r"(\d+)([-+*/])(\d+)")
_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class CalculatorNote(NamedTuple):
    expression: str
    result: str


def read_notes(solution: str) -> list[CalculatorNote]:
    return [CalculatorNote(*("".join(part.split()) for part in note)) for note in _NOTE.findall(solution)]


@lru_cache(maxsize=4096)
def calculate(expression: str) -> Fraction | None:
    """Evaluates numerals, brackets and the four operations. Anything else, or a division by zero, gives None."""
    expression = expression.strip()

    def value(node: ast.expr) -> Fraction:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.UnaryOp):
            return {ast.UAdd: 1, ast.USub: -1}[type(node.op)] * value(node.operand)
        return Fraction(expression[node.col_offset : node.end_col_offset])

    if len(expression) > LONGEST_EXPRESSION or not re.fullmatch(r"[-+*/(). 0-9]+", expression):
        return None
    try:
        return value(ast.parse(expression, mode="eval").body)
    except (SyntaxError, KeyError, ValueError, ZeroDivisionError):
        return None


def calculator_steps(solutions: Iterable[str]) -> list[Problem]:
    """Returns each distinct step on two whole numbers with a whole result of 0 or more. a + b and b + a are one."""
    steps: dict[tuple[str, ...], Problem] = {}
    for note in (note for solution in solutions for note in read_notes(solution)):
        step, result = _STEP.fullmatch(note.expression), calculate(note.expression)
        if not step or result is None or result != calculate(note.result) or result.denominator != 1 or result < 0:
            continue
        first, sign, second = step.groups()
        if max(int(first), int(second)) < OPERANDS_UNDER:
            key = (sign, *(sorted((first, second)) if sign in "+*" else (first, second)))
            problem = Problem(
                id=f"step-{note.expression}",
                question=f"What is {first} {sign} {second}?",
                answer=str(result),
                solution=f"{first} {sign} {second} = {result}. The answer is \\boxed{{{result}}}.",
            )
            steps.setdefault(key, problem)
    return list(steps.values())
