"""Compares the values that need no algebra: plain numbers, repeating decimals, ratios and times of day."""

import re
from fractions import Fraction

from grpo_jax.data.notation import plain_number, unwrap_text

REPEATING = re.compile(r"(?<!\d)(\d*)\.(\d*)\\overline\{(\d+)\}")
# A gold decimal with this many places, leading zeros apart, was rounded by whoever made the data.
_ROUNDED_PLACES = 7
_FLOAT_PRECISION = Fraction(1, 10**15)

_TIME = re.compile(r"(\d\d?)(?: ?: ?([0-5]\d))? ?(?:\(? ?([ap])\.? ?m\.? ?\)?)?", re.I)
_CLOCK = re.compile(r"(?:[01]?\d|2[0-4])(?::[0-5]\d){1,2}")
_TERM = re.compile(r"(?:0|[1-9]\d*)(?:\.\d+)?")
_ASKS_FOR_RATIO = re.compile(r"\b(?:ratios?|odds|proportion|scale)\b", re.I)
_ASKS_FOR_TIME = re.compile(r"\b(?:what time|clock|[ap]\.m\.|\d ?[ap]m)(?!\w)", re.I)


def number(text: str) -> Fraction | None:
    """Returns the value of a plain number, or the number of a percentage."""
    return plain_number(text.removesuffix("%").strip())


def as_latex_fraction(value: Fraction) -> str:
    return str(value) if value.denominator == 1 else f"\\frac{{{value.numerator}}}{{{value.denominator}}}"


def repeating_as_fraction(found: re.Match[str]) -> str:
    whole, fixed, period = found.groups()
    return as_latex_fraction(
        (int(whole + fixed or 0) + Fraction(int(period), 10 ** len(period) - 1)) / 10 ** len(fixed)
    )


def rounding_error(gold: str, *, is_rounded: bool) -> Fraction:
    """Returns how far a value may lie from the gold answer: 0, unless that is a rounded decimal."""
    if not (decimal := re.fullmatch(r"-?(\d*)\.(\d+)%?", gold)):
        return Fraction(0)
    whole, places = decimal.groups()
    if not is_rounded and min(len(places.rstrip("0")), len((whole + places).strip("0"))) < _ROUNDED_PLACES:
        return Fraction(0)
    return max(Fraction(1, 2 * 10 ** len(places)), Fraction(f"{whole}.{places}") * _FLOAT_PRECISION)


def compare_numbers(answer: str, gold: str, tolerance: Fraction = Fraction(0)) -> bool | None:
    """Compares two plain numbers, or returns None. A percentage is its number or its share."""
    ours, theirs = number(answer), number(gold)
    if ours is None or theirs is None:
        return None
    share = Fraction(100) ** (gold.endswith("%") - answer.endswith("%"))
    if share != 1 and abs(ours * share - theirs) <= tolerance:
        return True
    is_undone = theirs.denominator == 1 and re.search("/|frac", answer) and not re.search("/|frac", gold)
    return abs(ours - theirs) <= tolerance and not is_undone


def compare_times(answer: str, gold: str) -> bool | None:
    """Compares two times that leave no doubt about the half of the day, or returns None."""
    ours, theirs = _minutes_since_midnight(answer), _minutes_since_midnight(gold)
    return None if ours is None or theirs is None else ours == theirs


def compare_ratios(answer: str, gold: str, question: str) -> bool | None:
    """Compares a ratio with a ratio or a number, or returns None if neither text is one."""
    answer, gold = (re.sub(r" ?: ?", ":", text) for text in (answer, gold))
    if _CLOCK.fullmatch(answer) and answer.removeprefix("0") == gold.removeprefix("0"):
        return True
    ours, theirs = _terms(answer), _terms(gold)
    if ":" not in answer + gold or not ours or not theirs:
        return None
    if not _ASKS_FOR_RATIO.search(question):
        if _ASKS_FOR_TIME.search(question):
            return False
        # 4:30 is far more often a time than a way to write 2:15.
        if _CLOCK.fullmatch(gold if ":" in gold else answer):
            return ours == theirs
    if not any(ours) or not any(theirs) or (gold.isdigit() and ours[1] != 1):
        return False
    return [term / sum(ours) for term in ours] == [term / sum(theirs) for term in theirs]


def _minutes_since_midnight(text: str) -> int | None:
    if not (time := _TIME.fullmatch(unwrap_text(text))):
        return None
    hour, minute, half = int(time[1]), int(time[2] or 0), (time[3] or "").lower()
    if half:
        return (hour % 12 + 12 * (half == "p")) * 60 + minute if 1 <= hour <= 12 else None
    return hour * 60 + minute if time[2] and 12 < hour < 24 else None


def _terms(text: str) -> list[Fraction]:
    """Returns the terms of a ratio, of a fraction as it is written, or of any other number's ratio to 1."""
    terms = re.sub(r"^\\frac\{(\d+)\}\{(\d+)\}$|^(\d+) ?/ ?(\d+)$", r"\1\3:\2\4", text).split(":")
    if len(terms) > 1:
        return list(map(Fraction, terms)) if all(map(_TERM.fullmatch, terms)) else []
    return [] if (value := plain_number(text)) is None or value < 0 else [value, Fraction(1)]
