"""Gives one spelling to the many ways to write an answer: LaTeX dress and numbers."""

import re
from fractions import Fraction
from functools import lru_cache

_TEXT_COMMAND = r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|math(?:rm|bf|it|sf)|mbox)\s*"
_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "π": r"\pi ", "∞": r"\infty ", "√": r"\sqrt"}
    | {"≤": r"\le ", "≥": r"\ge ", "±": r"\pm ", "∪": r"\cup ", "²": "^2", "³": "^3", "’": "'", "€": "", "£": ""}
    | {"½": r"\frac12", "¼": r"\frac14", "¾": r"\frac34", "~": " "}
)
_RELATIONS = {"<=": r"\le ", ">=": r"\ge ", " !=": r"\ne ", r"\lt": "<", r"\gt": ">"}
_ARGUMENT = r"(\{[^{}]*\}|\\[a-z]+|\w)"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\s+", " "),
        (r"(?<!\\)\\(\\(?:[dt]?frac|left|right|sqrt|pi|text|infty|times|cdot))", r"\1"),
        (r"(?<!\\)\\[()\[\]]|\\?\$|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])\.?", ""),
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\,)(?=\d{3}(?!\d))", ""),
        (r"\{,\}", ","),
        (r"\\!", ""),
        (r"(\\\\)|\\[,;: ]|\\q?quad", r"\1 "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(le|ge|ne)q(?:slant)?", r"\\\1"),
        (r"<=|>=| !=|\\[lg]t\b", lambda m: _RELATIONS[m[0]]),
        (r"(?<![\\a-zA-Z])(sqrt|pi)(?![a-zA-Z])", r"\\\1"),
        (r"(?<![\\a-zA-Z])(?i:infinity)", r"\\infty"),
        (r"\^ ?(?:\\circ|\{\\circ\})|°|\\degree", ""),
        (rf"{_TEXT_COMMAND}\{{ ?(?:\\?%|percent) ?\}}|\\%|(?<=\d) ?(?:percent|pct)\b", "%"),
        (rf"\\frac ?{_ARGUMENT} ?{_ARGUMENT}", lambda m: f"\\frac{{{m[1].strip('{}')}}}{{{m[2].strip('{}')}}}"),
        (r"(\\sqrt|(?<!\d)_|\^) ?(\d+)", lambda m: m[0] if m[1] == "_" and len(m[2]) > 1 else f"{m[1]}{{{m[2]}}}"),
        (r"(?<=\d)_ ?(\d+)", r"_{\1}"),
        (r" +", " "),
    ]
]
COMMANDS = re.compile(r"\\(?:begin|end|operatorname)\{\w+\}|\\[a-zA-Z]+")
_WRAPPED = re.compile(r"\\(?:boxed|fbox) ?\{(.*)\}|\*\*(.*)\*\*")
_TEXT = re.compile(_TEXT_COMMAND + r"\{([^{}]*)\}")
_DECIMAL = r"(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)(?:\.\d*)?|\.\d+"
_SCIENTIFIC = re.compile(rf"({_DECIMAL})(?:[eE]([-+]?\d{{1,3}})| ?\\(?:times|cdot) ?10\^\{{([-+]?\d{{1,3}})\}})?")
_FRACTION = re.compile(r"(?:(\d+) ?)?\\frac\{ ?(-?\d+) ?\}\{ ?(-?\d+) ?\}|(?:(\d+) )?(\d+) ?/ ?(-?\d+)")


@lru_cache(maxsize=4096)
def tidy(answer: str) -> str:
    text = answer.translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    text = text.strip().removesuffix(".").strip()
    while wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[wrapped.lastindex or 0].strip()
    return text


def unwrap_text(text: str) -> str:
    for _ in range(2):
        text = _TEXT.sub(r"\1", text)
    return " ".join(text.split()).removesuffix(".")


@lru_cache(maxsize=4096)
def spelling(text: str) -> str:
    """Returns the text without the spaces that mean nothing, and words without letter case."""
    text = re.sub(r"(?<!\d) | (?!\d)", "", unwrap_text(text))
    return text.casefold() if re.search(r"[^\W\d]{2}", COMMANDS.sub(" ", text)) and "\\" not in text else text


def plain_number(text: str) -> Fraction | None:
    """Returns the exact value of a tidy integer, decimal, fraction, mixed number or number with an exponent."""
    sign = -1 if text.startswith("-") else 1
    digits = text[1:].lstrip() if text.startswith(("-", "+")) else text
    if found := _SCIENTIFIC.fullmatch(digits):
        return sign * Fraction(re.sub("[, ]", "", found[1])) * Fraction(10) ** int(found[2] or found[3] or 0)
    if found := _FRACTION.fullmatch(digits):
        whole, numerator, denominator = found.groups()[:3] if found[2] else found.groups()[3:]
        if int(denominator):
            return sign * (int(whole or 0) + Fraction(int(numerator), int(denominator)))
    return None
