"""A value that comes with its name, as in `k_{\\min} = n + 2` or `x \\approx 6.5`."""

import re
from fractions import Fraction
from itertools import pairwise

from grpo_jax.data.notation import COMMANDS, plain_number, spelling, unwrap_text
from grpo_jax.grading.comparison import SymbolicCheck
from grpo_jax.grading.kinds.symbols import spaced_text

_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_LETTER = (
    r"(?:\\(?:bar|hat|vec|tilde|dot|overline|overrightarrow|mathbf|mathbb|mathcal) ?(?:\{\\?[a-zA-Z]+\}|[a-zA-Z])"
    r"|\\?[a-zA-Z]+)"
)
_SYMBOL = rf"{_LETTER}(?:_(?:{_GROUP}|\\?\w+))?(?:'+|\^\{{(?:-1|\*|\\prime|\(\w\))\}}|\^\*)?"
_NAME = re.compile(
    rf"(?:(?:m ?)?\\(?:Delta|angle|triangle|max|min) ?)?{_SYMBOL}(?:\([^()=]*\)|\[[^\[\]=]*\])?"
    r"|\\frac\{d[a-zA-Z]\}\{d[a-zA-Z]\}|\|[A-Z]{2}\||[a-zA-Z]{3,}(?: [a-zA-Z]{2,}){1,3}"
)
_FUNCTION = re.compile(r"\\?(?:(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|sqrt)(?![a-z])")
_APPROXIMATELY = re.compile(r"(?<!\\not)(?<!\\not )\\(?:approx|simeq)(?![a-z])")
_NEXT_STATEMENT = re.compile(
    r"(?<![a-z\\])(?:then|but|or|also|else|otherwise|maybe|perhaps|actually|instead|not|wait|if|when)(?![a-z])"
    r"|\\(?:vee|lor|wedge|land)(?![a-z])"
)
_NUMBER_THEN_NAME = re.compile(
    r"-?[\d.]*\d(?:\.? (?:[a-z]{2,} |/ )*| ?\\\\ ?| ?& ?)&?(?:[abcknxyz]|[a-zA-Z]_\{?\w+\}?) ?&?"
)
_LISTED = re.compile(r"[,;]|\b(?:or|and)\b")
_LONG_NAME = re.compile(r"[a-zA-Z]{2,}(?: [a-zA-Z]{2,}){2,}")
_EXTREME = re.compile(r"_\{?\\?(?:min|max)\}?$")


def without_names(answer: str, gold: str, question: str) -> bool | SymbolicCheck | tuple[str, str]:
    (answer, rounding), (gold, _) = _without_rounding(answer), _without_rounding(gold)
    if spelling(rounding) == gold and re.fullmatch(r"-?\d*\.\d+", gold):
        return _rounds_to(answer, gold)
    if "=" not in gold:
        return not _gives_several_values(answer) and (answer, gold)
    name, value = _split(gold)
    if name and "=" not in answer:
        return answer, value
    own_name, own_value = _split(answer)
    # With the name on the right as well, it is an equation.
    if not (name and own_name) or name in COMMANDS.sub("", value + own_value):
        return answer, gold
    is_same = name in (own_name, _EXTREME.sub("", own_name)) or own_name == _EXTREME.sub("", name)
    return (own_value, value) if is_same else (answer, gold)


def _without_rounding(text: str) -> tuple[str, str]:
    """The value, and its last rounding if it has one. After a name, `\\approx` is an equals sign."""
    sides = [side.strip() for side in _APPROXIMATELY.split(text)]
    # A word or a comma between two signs begins another statement.
    if len(sides) == 1 or any(re.search("[a-zA-Z,;]", COMMANDS.sub("", side)) for side in sides[1:-1]):
        return "=".join(sides).removeprefix("="), ""
    left = unwrap_text(sides[0].rpartition("=")[2])
    if left not in (r"\pi", "e") and (not left or _is_name(left)):
        sides[:2] = ["=".join(sides[:2]).removeprefix("=")]
    return sides[0], sides[-1] if len(sides) > 1 else ""


def _rounds_to(answer: str, decimal: str) -> bool | SymbolicCheck:
    earlier, _, exact = answer.rpartition("=")
    if _gives_several_values(answer) or _LISTED.search(unwrap_text(earlier)):
        return False
    scale = 10 ** len(decimal.partition(".")[2])
    if (number := plain_number(unwrap_text(exact))) is not None:
        return 2 * abs(number - Fraction(decimal)) * scale <= 1
    return SymbolicCheck(rf"\lfloor {scale}\cdot({exact})+\frac{{1}}{{2}}\rfloor", str(Fraction(decimal) * scale))


def _is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and not _FUNCTION.match(text)


def _split(text: str) -> tuple[str | None, str]:
    left, _, right = text.partition("=")
    name = unwrap_text(left)
    if "=" in right or not right or not _is_name(name):
        return None, text
    return re.sub(r"[\\{}]", "", spelling(name)), right.strip()


def _gives_several_values(answer: str) -> bool:
    """Unlike one chain of equal things, which is judged by its end."""
    *earlier, last = (spaced_text(side) for side in answer.split("="))
    # A list is compared whole, as the gold answer may be one too.
    if not earlier or _LISTED.search(unwrap_text(answer).rpartition("=")[0]):
        return False
    first, *middle = earlier
    again = re.compile(rf"(?<![-+*/^(a-zA-Z])(?<![-+*/^(] )(?<!\\cdot )(?<!\\times ){re.escape(first)} ?&?$")
    decimals = [plain_number(side) if re.fullmatch(r"-?[\d.]+", side) else None for side in (*earlier, last)]
    return (
        any(map(_NEXT_STATEMENT.search, middle if _LONG_NAME.fullmatch(first) else earlier))
        or any(_NUMBER_THEN_NAME.fullmatch(side) or (_NAME.fullmatch(first) and again.search(side)) for side in middle)
        or any(None not in pair and pair[0] != pair[1] for pair in pairwise(decimals))
    )
