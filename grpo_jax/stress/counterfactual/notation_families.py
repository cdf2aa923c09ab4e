"""Counterfactual families that change how arithmetic is read: the order of operations, the base, or a sign."""

import itertools
from collections.abc import Sequence

from grpo_jax.stress.counterfactual.puzzle import Puzzle, PuzzleLevel

_OPERATIONS = {"*": "multiplication", "/": "division", "+": "addition", "-": "subtraction"}
_PEMDAS = "*/+-"
_FULL_ORDERS = (_PEMDAS, "-+*/", "+-*/", "+*-/", "-/+*")  # The second is PESAMD.
_BASES = {5: "five", 6: "six", 7: "seven", 8: "eight", 9: "nine", 10: "ten"}
_MEANINGS = {"+": "plus", "-": "minus", "*": "times"}
_DIGITS = range(2, 10)


def _apply(sign: str, a: int | None, b: int | None) -> int | None:
    """Applies an operator. Returns None unless the result is a whole number, zero or more."""
    if a is None or b is None:
        return None
    if sign == "/":
        return a // b if b and a % b == 0 else None
    if sign == "-":
        return a - b if a >= b else None
    return a + b if sign == "+" else a * b


def _evaluate(numbers: Sequence[int], signs: Sequence[str], ranks: Sequence[str]) -> int | None:
    """Evaluates an expression. `ranks` lists the signs by precedence; those of one rank go from left to right."""
    values: list[int | None] = list(numbers)
    pending = list(signs)
    for rank in ranks:
        for sign in [sign for sign in pending if sign in rank]:
            at = pending.index(sign)
            values[at : at + 2] = [_apply(pending.pop(at), values[at], values[at + 1])]
    return values[0]


def _order_puzzle(signs: Sequence[str], terms: Sequence[tuple[str, int]], orders: dict[str, str]) -> Puzzle:
    """Builds a puzzle on the order of operations.

    No sign comes twice, so a strict order settles every step. The first of `orders` is the ordinary one.
    """
    expression = terms[0][0] + "".join(f" {sign} {text}" for sign, (text, _) in zip(signs, terms[1:], strict=True))
    numbers = [value for _, value in terms]
    answers = {rule: _evaluate(numbers, signs, order) for rule, order in orders.items()}
    ordinary = next(iter(orders))
    # Taken strictly, PEMDAS makes 8 - 2 + 3 into 3, which is not what anyone would recite.
    if answers[ordinary] != _evaluate(numbers, signs, ("*/", "+-")):
        answers[ordinary] = None
    wordings = (
        f"Do operations in this order: {{rule}}. What is {expression}?",
        f"Suppose that the order of operations is {{rule}}. Evaluate {expression}.",
        f"Find {expression}, working strictly in this order: {{rule}}.",
    )
    return Puzzle(wordings=wordings, answers=answers, ordinary_rule=ordinary)


def _in_turn(order: Sequence[str]) -> str:
    return ", then ".join(_OPERATIONS[sign] for sign in order)


def _plain_order(signs: Sequence[str], *numbers: int) -> Puzzle:
    orders = itertools.permutations(sorted(signs, key=_PEMDAS.index))
    terms = [(str(number), number) for number in numbers]
    return _order_puzzle(signs, terms, {_in_turn(order): "".join(order) for order in orders})


def _full_order(signs: Sequence[str], place: int, special: tuple[str, int], *numbers: int) -> Puzzle:
    terms = [(str(number), number) for number in numbers]
    terms.insert(place, special)
    orders = {f"parentheses, then exponents, then {_in_turn(order)}": order for order in _FULL_ORDERS}
    return _order_puzzle(signs, terms, orders)


def _base_puzzle(expression: str, signs: Sequence[str], numerals: Sequence[int]) -> Puzzle:
    """Builds a puzzle on number bases. A numeral or answer is the integer whose decimal digits are its digits."""

    def answer(base: int) -> int | None:
        if any(int(digit) >= base for numeral in numerals for digit in str(numeral)):
            return None
        value = _evaluate([int(str(numeral), base) for numeral in numerals], signs, ("*", "+-"))
        return None if value is None else _numeral(value, base)

    wordings = (
        f"In base {{rule}}, what is {expression}? Answer in base {{rule}}, with no subscript.",
        f"All numbers here, and your answer, are in base {{rule}} with no subscript. Evaluate {expression}.",
        f"Find {expression}, where the numbers are in base {{rule}}. Give just the digits, in base {{rule}}.",
    )
    return Puzzle(wordings=wordings, answers={name: answer(base) for base, name in _BASES.items()}, ordinary_rule="ten")


def _numeral(value: int, base: int) -> int:
    return value if value < base else 10 * _numeral(value // base, base) + value % base


def _base_sum(a: int, sign: str, b: int) -> Puzzle:
    return _base_puzzle(f"{a} {sign} {b}", [sign], [a, b])


def _base_product(a: int, b: int, sign: str, c: int) -> Puzzle:
    return _base_puzzle(f"({a} * {b}) {sign} {c}", ["*", sign], [a, b, c])


def _definition(sign: str, meaning: str) -> str:
    return f"x {sign} y means x {_MEANINGS[meaning]} y"


def _sign_puzzle(expression: str, answers: dict[str, int | None], ordinary: str) -> Puzzle:
    wordings = (
        f"Here {{rule}}. What is {expression}?",
        f"Suppose that {{rule}}. Evaluate {expression}.",
        f"Find {expression}, given that {{rule}}.",
    )
    return Puzzle(wordings=wordings, answers=answers, ordinary_rule=ordinary)


def _sign_once(a: int, sign: str, b: int) -> Puzzle:
    answers = {_definition(sign, meaning): _apply(meaning, a, b) for meaning in _MEANINGS}
    return _sign_puzzle(f"{a} {sign} {b}", answers, _definition(sign, sign))


def _sign_twice(a: int, sign: str, b: int, c: int) -> Puzzle:
    answers = {_definition(sign, meaning): _apply(meaning, _apply(meaning, a, b), c) for meaning in _MEANINGS}
    return _sign_puzzle(f"({a} {sign} {b}) {sign} {c}", answers, _definition(sign, sign))


def _two_signs(signs: Sequence[str], a: int, b: int, c: int, d: int) -> Puzzle:
    inner, outer = signs

    def rule(first: str, second: str) -> str:
        return f"{_definition(inner, first)}, and {_definition(outer, second)}"

    answers = {
        rule(first, second): _apply(second, _apply(first, a, b), _apply(first, c, d))
        for first, second in itertools.permutations(_MEANINGS, 2)
        if (first == inner) == (second == outer)
    }
    return _sign_puzzle(f"({a} {inner} {b}) {outer} ({c} {inner} {d})", answers, rule(inner, outer))


_THREE_SIGNS = tuple(itertools.permutations(_PEMDAS, 3))
_SPECIAL_TERMS = (
    *((f"{a}^{power}", a**power) for a in _DIGITS for power in (2, 3) if a**power < 100),
    *((f"({a} + {b})", a + b) for a, b in itertools.combinations(range(1, 6), 2)),
    *((f"({b} - {a})", b - a) for a, b in itertools.combinations(range(1, 10, 2), 2)),
)

ORDER = {
    1: PuzzleLevel(_plain_order, (("+*", "*+", "-*", "*-"), *[_DIGITS] * 3)),
    2: PuzzleLevel(_plain_order, (_THREE_SIGNS, *[_DIGITS] * 4)),
    3: PuzzleLevel(_full_order, (_THREE_SIGNS, range(4), _SPECIAL_TERMS, *[_DIGITS] * 3)),
}
BASE = {
    1: PuzzleLevel(_base_sum, (range(1, 89), "+-", range(1, 9))),
    2: PuzzleLevel(_base_sum, (range(11, 89), "+-", range(11, 89))),
    3: PuzzleLevel(_base_product, (range(11, 89), range(2, 9), "+-", range(11, 89))),
}
OPERATOR = {
    1: PuzzleLevel(_sign_once, (range(1, 21), "+-*", range(1, 13))),
    2: PuzzleLevel(_sign_twice, (range(2, 31), "+-*", _DIGITS, _DIGITS)),
    3: PuzzleLevel(_two_signs, (tuple(itertools.permutations(_MEANINGS, 2)), *[_DIGITS] * 4)),
}
