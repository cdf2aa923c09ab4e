"""Repeating decimals, as fractions."""

import re
from fractions import Fraction

from grpo_jax.data.notation import tidy
from grpo_jax.grading.comparison import is_quoted

_DOTTED = r"\\dot ?(?:\{\d\}|\d)"
_MARKED = re.compile(
    rf"(\.\d*) ?(\\(?:overline|bar) ?(?:\{{ ?\d+ ?\}}|\d)|{_DOTTED}(?:(?:\d|{_DOTTED})*{_DOTTED})?|\(\d+\)"
    r"|(?:\d[\u0304\u0305\u0307])+)(?!\d)"
)
_TRAILING_OFF = re.compile(r"\.(\d{3,60}) ?(?:\.\.\.|\\[lc]?dots)")
_OVERLINED = re.compile(r"(?<!\d)(\d*)\.(\d*)\\overline\{(\d+)\}")


def overlined(text: str) -> str:
    """Every way to mark the digits that repeat, as one."""
    if "." not in text:
        return text
    text = _MARKED.sub(lambda found: f"{found[1]}\\overline{{{re.sub('[^0-9]', '', found[2])}}}", text)
    return _TRAILING_OFF.sub(_with_period, text)


def as_fractions(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    ours, theirs = _fractions(answer), _fractions(gold)
    # A question that asks for one form of a number gives the other.
    if (ours == answer) != (theirs == gold) and "frac" in ours + theirs:
        asked = overlined(question)
        if is_quoted(answer, asked) or (ours != answer and ours in map(_fraction, _OVERLINED.finditer(tidy(asked)))):
            return False
    return ours, theirs


def _with_period(found: re.Match[str]) -> str:
    """A digit must be seen three times, and a longer period twice."""
    period = re.fullmatch(r"(\d*?)(?:(\d)\2{2,}|(?!(\d)\3+$)(\d{2,}?)\4+)", found[1])
    return f".{period[1]}\\overline{{{period[2] or period[4]}}}" if period else found[0]


def _fractions(text: str) -> str:
    return _OVERLINED.sub(_fraction, text)


def _fraction(found: re.Match[str]) -> str:
    whole, fixed, period = found.groups()
    value = (int(whole + fixed or 0) + Fraction(int(period), 10 ** len(period) - 1)) / 10 ** len(fixed)
    return str(value) if value.denominator == 1 else f"\\frac{{{value.numerator}}}{{{value.denominator}}}"
