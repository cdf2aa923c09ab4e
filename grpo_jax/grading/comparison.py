"""Whether an answer is the gold one, for every case that needs no algebra."""

import re
from fractions import Fraction
from typing import NamedTuple

from grpo_jax.data.choices import chosen_letter
from grpo_jax.data.notation import COMMANDS, plain_number, spelling, split_unit, tidy, unwrap_text
from grpo_jax.data.problem import Problem

MAX_ANSWER_CHARACTERS = 1_000

_NAME = r"\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\([a-z]\))?"
_VARIABLE = re.compile(rf"{_NAME}(?: ?: ?{_NAME})*|\([a-z](?:, ?[a-z])+\)")
_IN_BASE = re.compile(r"(-?[\dA-F.]+)_\{(\w+)\}")
_ARITHMETIC = re.compile(r"[+*,;]|[^{^(]-|\\(?:times|cdot|div|pm)|[\d)}] ?\(|\) ?\d")
# Algebra would misread these: words as products of letters, "1 2" as a sum, a time as a ratio, a base as noise.
_NOT_ALGEBRA = re.compile(r"[a-zA-Z]{4}|[^\x00-\x7f]|\d \d|\d:\d\d|\d_")


class SymbolicCheck(NamedTuple):
    """A comparison that is left to a worker process."""

    answer: str
    gold: str


def compare(answer: str, problem: Problem) -> bool | SymbolicCheck:
    gold = problem.answer
    if max(len(answer), len(gold)) > MAX_ANSWER_CHARACTERS:
        return answer.split() == gold.split() != []
    if answer == gold and gold.isalnum():
        return True
    answer, gold = tidy(answer), tidy(gold)
    if (wanted := gold_letter(gold)) and (letter := chosen_letter(answer, problem.choices)):
        return letter == wanted
    return not problem.choices and compare_tidy(answer, gold, problem.question)


def gold_letter(gold: str) -> str | None:
    found = re.fullmatch(r"\(?([A-Z])\)?", unwrap_text(gold))
    return found[1] if found else None


def compare_tidy(answer: str, gold: str, question: str) -> bool | SymbolicCheck:
    if not spelling(answer) or not spelling(gold):
        return False
    if spelling(answer) == spelling(gold):
        return True
    (answer, answer_units), (gold, gold_units) = split_unit(answer), split_unit(gold)
    if answer_units and gold_units and not (answer_units <= gold_units or gold_units <= answer_units):
        return False
    return _compare_values(*_drop_left_side(answer, gold), question=question)


def is_numeric(gold: str) -> bool:
    return len(gold) <= MAX_ANSWER_CHARACTERS and _number(split_unit(tidy(gold))[0]) is not None


def _drop_left_side(answer: str, gold: str) -> tuple[str, str]:
    """`x = 5` answers 5 and 5 answers `x = 5`; a list such as `x = 1, y = 2` is kept whole."""
    if "=" in answer and "=" not in gold:
        left, _, right = answer.rpartition("=")
        if _VARIABLE.fullmatch(left.strip()) or not re.search(r"[,;<>!]|\b(?:or|and)\b", left):
            return right.strip(), gold
    if "=" in gold and "=" not in answer:
        left, _, right = gold.rpartition("=")
        if _VARIABLE.fullmatch(left.strip()):
            return answer, right.strip()
    return answer, gold


def _compare_values(answer: str, gold: str, *, question: str) -> bool | SymbolicCheck:
    if spelling(answer) == spelling(gold):
        return True
    answer_base, gold_base = _IN_BASE.fullmatch(answer), _IN_BASE.fullmatch(gold)
    if gold_base:
        return answer == gold_base[1]
    if answer_base:
        return answer_base[2] == "10" and answer_base[1] == gold
    answer_number, gold_number = _number(answer), _number(gold)
    if gold_number is not None:
        if answer_number is not None:
            undone_division = gold_number.denominator == 1 and _is_fraction(answer) and not _is_fraction(gold)
            if answer.endswith("%") != gold.endswith("%"):
                as_share = Fraction(1, 100) if answer.endswith("%") else 100
                if answer_number * as_share == gold_number:
                    return True
            return answer_number == gold_number and not undone_division
        has_variable = re.search("[a-df-hj-zA-Z]", COMMANDS.sub("", answer))
        if has_variable or _ARITHMETIC.search(answer) or is_quoted(answer, question):
            return False
    answer, gold = (_for_algebra(text) for text in (answer, gold))
    both_words = all(text.replace(" ", "").isalpha() for text in (answer, gold))
    if both_words or any(not text or _NOT_ALGEBRA.search(COMMANDS.sub("#", text)) for text in (answer, gold)):
        return False
    return SymbolicCheck(answer, gold)


def _number(text: str) -> Fraction | None:
    return plain_number(text.removesuffix("%").strip())


def _is_fraction(text: str) -> bool:
    return "/" in text or "frac" in text


def is_quoted(answer: str, question: str) -> bool:
    return spelling(answer).casefold() in spelling(tidy(question)).casefold()


def _for_algebra(text: str) -> str:
    """Decimals become fractions, since math-verify rounds them; its parser fails on a percent sign."""
    if (number := _number(text)) is not None and max(abs(number.numerator), number.denominator) < 10**100:
        return str(number) if number.denominator == 1 else f"\\frac{{{number.numerator}}}{{{number.denominator}}}"
    text = re.sub(r",? (?:and|or) ", ", ", text.replace("%", ""))
    return re.sub(r"(\d*)\.(\d+)(?!\d|\\overline)", lambda m: f"\\frac{{{m[1]}{m[2]}}}{{1{'0' * len(m[2])}}}", text)
