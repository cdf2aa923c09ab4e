"""Keeps sets, pairs and intervals apart, since Math-Verify takes them for one another."""

import re

from grpo_jax.grading.kinds.decoration import spaced_text

_SET_OF_REALS = re.compile(r"[<>]|\\(?:[lgn]e|mathbb|setminus)(?![a-z])")
SEPARATOR = re.compile(r"[,;]|(?<![a-z\\])(?:or|and)(?![a-z])")
_ASKS_FOR_INTERVAL = re.compile(
    r"\b(?:intervals?|inequalit\w+|domain|range|(?:in|de)creasing)\b|[<>≤≥]|\\[lg](?:t|eq?|eqslant)(?![a-z])", re.I
)
_ASKS_FOR_PAIR = re.compile(r"\b(?:ordered|pairs?|coordinates|the (?:point|vertex))\b|\([a-z], ?[a-z]\)", re.I)


def enclosing_brackets(text: str) -> list[str]:
    """Returns the innermost bracket that is open at each character, or "" where none is."""
    opened, brackets = [""], []
    for character in text:
        if character in "([{":
            opened.append(character)
        elif character in ")]}" and opened[-1]:
            opened.pop()
        brackets.append(opened[-1])
    return brackets


def are_different_kinds(answer: str, gold: str, question: str) -> bool:
    """Says whether one lists values where the other is an interval, or has an order that a set lacks."""
    answer, gold = spaced_text(answer), spaced_text(gold)
    return any(
        _is_ordered(other) and not _is_ordered(listed) and not _may_be_a_tuple(listed, other, question)
        for listed, other in ((answer, gold), (gold, answer))
        if SEPARATOR.search(listed) or r"\pm" in listed
    )


def _brackets_of_commas(text: str) -> list[str]:
    return [bracket for character, bracket in zip(text, enclosing_brackets(text), strict=True) if character == ","]


def _is_ordered(text: str) -> bool:
    return bool(_SET_OF_REALS.search(text) or {"(", "["} & set(_brackets_of_commas(text)))


def _may_be_a_tuple(listed: str, other: str, question: str) -> bool:
    if r"\{" in listed or "{" in _brackets_of_commas(listed) or _SET_OF_REALS.search(other) or r"\infty" in other:
        return False
    asks_for_interval = "interval notation" in question.lower() or (
        _ASKS_FOR_INTERVAL.search(question) and not _ASKS_FOR_PAIR.search(question)
    )
    return other.count(",") > 1 or not asks_for_interval
