"""Compares an answer with the gold one: takes off all that is not its value, then decides or asks Math-Verify."""

import re
from fractions import Fraction
from typing import NamedTuple

from grpo_jax.data.notation import COMMANDS, spelling, unwrap_text
from grpo_jax.data.problem import Problem
from grpo_jax.grading.kinds import brackets, labels, names, numbers, options, python
from grpo_jax.grading.kinds.decoration import is_copied, spaced_text, undecorated

MAX_ANSWER_CHARACTERS = 1_000

_IN_BASE = re.compile(r"(-?[\dA-F.]+)_\{(\w+)\}")
_ARITHMETIC = re.compile(r"[+*,;]|[^{^(]-|\\(?:times|cdot|div|pm)|[\d)}] ?\(|\) ?\d|\} ?\\frac")
_RATIO_OR_SET_BUILDER = re.compile(r"\d ?: ?\d|^\\\{.*\|")
# Math-Verify would misread these: words as products of letters, "1 2" as a sum, a time as a ratio, a base as noise.
_NOT_ALGEBRA = re.compile(r"[a-zA-Z]{4}|[^\x00-\x7f]|\d \d|\d:\d\d|\d_")


class SymbolicCheck(NamedTuple):
    """A comparison that is left to a worker process. `tolerance` is a fraction, as text."""

    answer: str
    gold: str
    tolerance: str = "0"


def compare(answer: str, problem: Problem) -> bool | SymbolicCheck:
    """Returns the verdict on an answer, or the algebra that gives it."""
    gold, question = problem.answer, problem.question
    if max(len(answer), len(gold)) > MAX_ANSWER_CHARACTERS:
        return answer.split() == gold.split() != []
    if answer.isdecimal() and gold.isdecimal():
        return int(answer) == int(gold)
    answer, gold = undecorated(answer), undecorated(gold)
    if not spelling(answer) or not spelling(gold):
        return False
    if spelling(answer) == spelling(gold):
        # Letter case alone tells mW from MW.
        return unwrap_text(answer) == unwrap_text(gold) or bool(labels.without_labels(answer, gold, question))

    if isinstance(pair := options.read_letters(answer, gold, problem), bool):
        return pair
    answer, gold = python.as_latex(pair[0], other=pair[1]), python.as_latex(pair[1], other=pair[0])
    if answer != pair[0] and gold.lstrip("-").isdigit() and is_copied(pair[0], question):
        return False
    (answer, rounding), (gold, _) = names.split_rounding(answer), names.split_rounding(gold)
    is_rounded = spelling(rounding) == gold
    if isinstance(pair := names.without_names(answer, gold), bool):
        return pair
    if (verdict := numbers.compare_times(*pair)) is not None:
        return verdict
    if isinstance(pair := labels.without_labels(*pair, question), bool):
        return pair
    return _compare_values(spaced_text(pair[0]), spaced_text(pair[1]), question, is_rounded=is_rounded)


def is_numeric(gold: str) -> bool:
    """Says whether a text is a plain number, with or without a label."""
    if len(gold) > MAX_ANSWER_CHARACTERS:
        return False
    labelled = labels.split_label(text := undecorated(gold), "", is_gold=True)
    return numbers.number(labelled.value if labelled and not labelled.is_doubtful else unwrap_text(text)) is not None


def _compare_values(answer: str, gold: str, question: str, *, is_rounded: bool) -> bool | SymbolicCheck:
    if spelling(answer) == spelling(gold):
        return True
    tolerance = numbers.rounding_error(gold, is_rounded=is_rounded)
    if not is_rounded and _only_restates(answer, gold, question, is_inexact=bool(tolerance)):
        return False
    if gold_base := _IN_BASE.fullmatch(gold):
        return answer == gold_base[1]
    if answer_base := _IN_BASE.fullmatch(answer):
        return answer_base[2] == "10" and answer_base[1] == gold
    if (verdict := numbers.compare_ratios(answer, gold, question)) is not None:
        return verdict
    answer, gold = (numbers.REPEATING.sub(numbers.repeating_as_fraction, text) for text in (answer, gold))
    if (verdict := numbers.compare_numbers(answer, gold, tolerance)) is not None:
        return verdict
    if numbers.number(gold) is not None:
        has_variable = re.search("[a-df-hj-zA-Z]", COMMANDS.sub("", answer))
        is_undone = _ARITHMETIC.search(answer) and not tolerance
        if has_variable or is_undone or (is_copied(answer, question) and not is_rounded):
            return False
    return not brackets.are_different_kinds(answer, gold, question) and _algebra(answer, gold, tolerance)


def _only_restates(answer: str, gold: str, question: str, *, is_inexact: bool) -> bool:
    """Says whether the answer is the fraction, repeating decimal, ratio or set that the question gave to rewrite."""
    ours, theirs = numbers.REPEATING.search(answer), numbers.REPEATING.search(gold)
    if ours and not theirs:
        given = map(numbers.repeating_as_fraction, numbers.REPEATING.finditer(undecorated(question)))
        return "frac" in (fraction := numbers.repeating_as_fraction(ours)) and fraction in given
    wants_decimal = (is_inexact or theirs) and not ours and not answer.isdigit()
    return bool(wants_decimal or _RATIO_OR_SET_BUILDER.search(answer)) and is_copied(answer, question)


def _algebra(answer: str, gold: str, tolerance: Fraction) -> bool | SymbolicCheck:
    answer, gold = _exact(answer), _exact(gold)
    are_words = all(text.replace(" ", "").isalpha() for text in (answer, gold))
    if are_words or any(not text or _NOT_ALGEBRA.search(COMMANDS.sub("#", text)) for text in (answer, gold)):
        return False
    return SymbolicCheck(answer, gold, str(tolerance))


def _exact(text: str) -> str:
    """Writes decimals as fractions, since Math-Verify rounds them. Its parser fails on a percent sign."""
    if (number := numbers.number(text)) is not None and max(abs(number.numerator), number.denominator) < 10**100:
        return numbers.as_latex_fraction(number)
    return re.sub(r"(\d*)\.(\d+)", lambda m: f"\\frac{{{m[1]}{m[2]}}}{{1{'0' * len(m[2])}}}", text.replace("%", ""))
