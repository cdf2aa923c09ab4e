"""Takes the name, the working and the rounding off a value, as in `x = 1/3 \\approx 0.33`."""

import re
from itertools import pairwise

from grpo_jax.data.notation import COMMANDS, plain_number, spelling, unwrap_text
from grpo_jax.grading.kinds.brackets import SEPARATOR, enclosing_brackets
from grpo_jax.grading.kinds.decoration import spaced_text
from grpo_jax.grading.kinds.labels import HEDGE

_LETTER = (
    r"(?:\\(?:bar|hat|vec|tilde|dot|overline|overrightarrow|mathbb|mathcal) ?(?:\{\\?[a-zA-Z]+\}|[a-zA-Z])"
    r"|\\?[a-zA-Z]+)"
)
_SYMBOL = rf"{_LETTER}(?:_(?:\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}|\\?\w+))?(?:'+|\^\{{(?:-1|\*|\\prime|\(\w\))\}}|\^\*)?"
_ARGUMENTS = r"(?:\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\]|\\\{[^{}]*\\\})"
_NAME = re.compile(
    r"(?!\\?(?:(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|sqrt)(?![a-z]))"
    rf"(?:(?:m ?)?\\(?:Delta|angle|triangle|max|min) ?)?{_SYMBOL} ?{_ARGUMENTS}?"
    r"|\\frac\{d[a-zA-Z]\}\{d[a-zA-Z]\}|\|[A-Z]{2}\||[a-zA-Z]{3,}(?: [a-zA-Z]{2,}){1,3}"
    rf"|\([a-z](?:, ?[a-z])+\)|{_SYMBOL}(?: ?: ?{_SYMBOL})+"
)
_APPROXIMATELY = re.compile(r"(?<!\\not)(?<!\\not )\\(?:approx|simeq)(?![a-z])")
_NUMBER_THEN_NAME = re.compile(
    r"-?[\d.]*\d(?:\.? (?:[a-z]{2,} |/ )*| ?\\\\ ?| ?& ?)&?(?:[abcknxyz]|[a-zA-Z]_\{?\w+\}?) ?&?"
)
_EXTREME = re.compile(r"_(?:min|max)$")


def split_rounding(text: str) -> tuple[str, str]:
    """Returns the value, and its last rounding or "". After a name, `\\approx` is an equals sign."""
    sides = [side.strip() for side in _APPROXIMATELY.split(text)]
    # A word or a comma between two signs begins another statement.
    if len(sides) == 1 or any(re.search("[a-zA-Z,;]", COMMANDS.sub("", side)) for side in sides[1:-1]):
        return "=".join(sides).removeprefix("="), ""
    left = unwrap_text(sides[0].rpartition("=")[2])
    if left not in (r"\pi", "e") and (not left or _NAME.fullmatch(left)):
        sides[:2] = ["=".join(sides[:2]).removeprefix("=")]
    return sides[0], sides[-1] if len(sides) > 1 else ""


def without_names(answer: str, gold: str) -> bool | tuple[str, str]:
    """Returns the two values, or the two texts whole where they are equations or lists, or False for two answers."""
    ours, theirs = _sides(answer), _sides(gold)
    if len(theirs) == 1:
        if any(_is_list(side) or re.search("[<>]|!$", side) for side in ours[:-1] if not _name(side)):
            return answer, gold
        return _is_one_statement(ours) and (ours[-1], gold)
    name, own_name = _name(theirs[0]), _name(ours[0])
    if not name or len(theirs) > 2 or len(ours) > 2:
        return answer, gold
    if len(ours) == 1:
        return answer, theirs[1]
    is_same = own_name and (name in (own_name, _EXTREME.sub("", own_name)) or own_name == _EXTREME.sub("", name))
    # With the name on the right as well, it is an equation.
    return (ours[1], theirs[1]) if is_same and name not in COMMANDS.sub("", ours[1] + theirs[1]) else (answer, gold)


def _sides(text: str) -> list[str]:
    """Splits at each equals sign that is outside brackets, unlike that of `P(X=1)`."""
    if "=" not in text:
        return [text]
    if enclosing_brackets(text)[text.rindex("=")]:  # It may be inside a text command.
        text = spaced_text(text)
    signs = [place for place, bracket in enumerate(enclosing_brackets(text)) if text[place] == "=" and not bracket]
    return [text[start + 1 : end].strip() for start, end in pairwise([-1, *signs, len(text)])]


def _name(side: str) -> str:
    return re.sub(r"[\\{}]", "", spelling(side)) if _NAME.fullmatch(unwrap_text(side)) else ""


def _is_list(side: str) -> bool:
    return bool(SEPARATOR.search(re.sub(r"(?<=\d),(?=\d{3}\b)", "", spaced_text(side))))


def _is_one_statement(sides: list[str]) -> bool:
    """Says whether the sides are one chain of equal things, and not `x = 6 then x = 7` or `x = 6 = 7`."""
    if len(sides) == 1:
        return True
    first, *rest = sides = [spaced_text(side) for side in sides]
    again = re.compile(rf"(?<![-+*/^(a-zA-Z])(?<![-+*/^(] )(?<!\\cdot )(?<!\\times ){re.escape(first)} ?&?$")
    decimals = [plain_number(side) if re.fullmatch(r"-?[\d.]+", side) else None for side in sides]
    return not (
        any(map(HEDGE.search, sides[:-1]))
        or any(_NUMBER_THEN_NAME.fullmatch(side) or (_name(first) and again.search(side)) for side in rest[:-1])
        or any(None not in pair and pair[0] != pair[1] for pair in pairwise(decimals))
    )
