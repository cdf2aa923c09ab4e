"""What is written with a colon: times of day, and ratios."""

import math
import re
from fractions import Fraction

from grpo_jax.data.notation import plain_number, unwrap_text
from grpo_jax.grading.comparison import is_quoted

_TIME = re.compile(r"(\d\d?)(?: ?: ?([0-5]\d))? ?(?:\(? ?([ap])\.? ?m\.? ?\)?)?", re.I)
_COLON = re.compile(r" ?(?::|\{:\}|\\colon) ?")
_TERM = re.compile(r"(?:0|[1-9]\d*)(?:\.\d+)?")
_CLOCK = re.compile(r"(?:1?\d|2[0-4])(?::[0-5]\d){1,2}")
_LEADING_ZERO = re.compile(r"^0(?=\d:[0-5]\d$)")
_FRACTION = re.compile(r"\\frac\{(\d+)\}\{(\d+)\}|(\d+) ?/ ?(\d+)")
_ASKS_FOR_RATIO = re.compile(r"\b(?:ratios?|odds|proportion|scale)\b", re.I)
_ASKS_FOR_TIME = re.compile(r"\b(?:what time|clock|[ap]\.m\.|\d ?[ap]m)(?!\w)", re.I)


def compare_times(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    if not re.search(r"(?i)[ap]\.? ?m", answer + gold):
        return _LEADING_ZERO.sub("", answer) == _LEADING_ZERO.sub("", gold) != "" or (answer, gold)
    ours, theirs = _minutes(answer), _minutes(gold)
    return (answer, gold) if ours is None or theirs is None else ours == theirs


def compare_ratios(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    ours, theirs = _terms(answer), _terms(gold)
    if not (ours or theirs):
        return answer, gold
    is_ratio = _ASKS_FOR_RATIO.search(question)
    if _ASKS_FOR_TIME.search(question) and not is_ratio:
        return answer, gold
    if ours and theirs:
        may_be_times = not is_ratio and _is_clock(theirs)
        return ours == theirs if may_be_times or is_quoted(answer, question) else _shares(ours) == _shares(theirs)
    terms, other = (ours, gold) if ours else (theirs, answer)
    number = plain_number(other)
    if len(terms) > 2:
        return False
    if number is None or not terms[1] or (ours and is_quoted(answer, question)):
        return answer, gold
    if _is_clock(terms) and not is_ratio:
        # 4:30 is far more often a time than a way to write 2/15.
        fraction = _FRACTION.fullmatch(other)
        is_lowest = math.gcd(*map(int, terms)) == 1
        if not fraction or not (is_lowest or terms == [int(part) for part in fraction.groups() if part]):
            return False
    undone_division = ours and number.denominator == 1 and terms[1] != 1
    return terms[0] / terms[1] == number and not undone_division


def _minutes(text: str) -> int | None:
    """Since midnight, where the text leaves no doubt about the half of the day."""
    if not (time := _TIME.fullmatch(_COLON.sub(":", unwrap_text(text)))):
        return None
    hour, minute, half = int(time[1]), int(time[2] or 0), (time[3] or "").lower()
    if half:
        return (hour % 12 + 12 * (half == "p")) * 60 + minute if 1 <= hour <= 12 else None
    return hour * 60 + minute if time[2] and 12 < hour < 24 else None


def _terms(text: str) -> list[Fraction]:
    terms = _COLON.split(unwrap_text(text))
    return list(map(Fraction, terms)) if len(terms) > 1 and all(map(_TERM.fullmatch, terms)) else []


def _is_clock(terms: list[Fraction]) -> bool:
    return bool(_CLOCK.fullmatch(":".join(map(str, terms))))


def _shares(terms: list[Fraction]) -> list[Fraction]:
    return [term / (sum(terms) or 1) for term in terms]
