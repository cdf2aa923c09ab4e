"""Takes off what only dresses an answer, and writes Unicode and repeating decimals in one way."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from grpo_jax.data.notation import spelling, tidy, unwrap_text

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon theta lambda mu nu rho sigma tau phi psi omega Gamma Delta Theta Sigma Phi Omega"
)
GREEK = dict(zip("αβγδεθλμνρστφψωΓΔΘΣΦΩ", _GREEK_NAMES.split(), strict=True))
_SIGNS = str.maketrans(
    {"≈": r"\approx ", "≠": r"\ne ", "∈": r"\in ", "∣": "|", "ℝ": r"\mathbb{R}", "∠": r"\angle ", "∶": ":"}
    | {"⋅": r"\cdot ", "…": "...", "℃": "°C", "℉": "°F", "\N{MICRO SIGN}": "μ", "\N{OHM SIGN}": "Ω"}
)
_ROOTS = {"√": r"\sqrt", "∛": r"\sqrt[3]", "∜": r"\sqrt[4]"}
_MULTIPLES = {"K": "thousand", "M": "million", "T": "trillion"}
_CONTENT = r"((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)"
_STYLE = r"\\(?:bm|boldsymbol|pmb|math(?:bf|it|sf|tt)|underline|emph|(?:textcolor|colorbox) ?\{\w+\}) ?"
_SWITCH = r"\\(?:color ?\{\w+\}|(?:bf|it|[lL]arge|LARGE|[hH]uge|small|textstyle)\b) ?"
_DEGREE = r"(?:\{ ?\})?(?:°|\^ ?\\circ|\^ ?\{\\circ\}|\\degree)(?:\s|\\[,;! ]){0,9}"
_DOTTED = r"\\dot ?(?:\{\d\}|\d)"
_PERIOD = (
    rf"\\(?:overline|bar) ?(?:\{{ ?\d+ ?\}}|\d)|{_DOTTED}(?:(?:\d|{_DOTTED})*{_DOTTED})?|\(\d+\)"
    r"|(?:\d[\u0304\u0305\u0307])+"
)


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _with_period(found: re.Match[str]) -> str:
    """Overlines the digits that repeat before "...". One must be seen three times, and a longer period twice."""
    period = re.fullmatch(r"(\d*?)(?:(\d)\2{2,}|(?!(\d)\3+$)(\d{2,}?)\4+)", found[1])
    return f".{period[1]}\\overline{{{period[2] or period[4]}}}" if period else found[0]


_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"([√∛∜]) ?(\d+(?:\.\d+)?|[a-zA-Zπ])?", lambda m: _ROOTS[m[1]] + (f"{{{m[2]}}}" if m[2] else "")),
    (r"[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+", lambda m: f"^{{{_normal(m[0])}}}"),
    (r"[₀-₉]+", lambda m: f"_{{{_normal(m[0])}}}"),
    (r"[⅐-⅞]", lambda m: "\\frac{{{}}}{{{}}}".format(*_normal(m[0]).split("⁄"))),
    # A letter beside another is part of a Greek word.
    (rf"(?<![Ά-ώ])[{''.join(GREEK)}](?![Ά-ώ])|(?<=[μ])Ω|μ(?=Ω)", lambda m: f"\\{GREEK[m[0]]} "),
    (r"\\([lr])brace", lambda m: r"\{" if m[1] == "l" else r"\}"),
    (_SWITCH, ""),
    (rf"([a-zA-Z]?){_STYLE}\{{{_CONTENT}\}}", lambda m: f"{m[1]} {m[2]}" if m[1] else m[2]),
    (r"(?<![\d.])(\d+) ?\^(?:\{(?:\\\w+ ?\{)? ?|\\\w+ ?\{)(st|nd|rd|th)\}+", r"\1\2"),
    # `tidy` drops the currency and the degree sign, which are all that tell $5K from kelvins and 40°C from a product.
    (
        r"((?:\\\$|[€£]) ?\d[\d.,]*)(?:\s|\\[,; ])*(?:\\\w+\{ ?([KMT])\}|([KMT])\b)",
        lambda m: f"{m[1]} {_MULTIPLES[m[2] or m[3]]}",
    ),
    (rf"{_DEGREE}(?:([CF])\b|(?=\\\w+\{{[CF]\b))", lambda m: f"\\text{{ {m[1]}}}" if m[1] else " "),
    (rf"(\.\d*) ?({_PERIOD})(?!\d)", lambda m: f"{m[1]}\\overline{{{re.sub('[^0-9]', '', m[2])}}}"),
    (r"\.(\d{3,60}) ?(?:\.\.\.|\\[lc]?dots)", _with_period),
]
_TIDY_REWRITES = [
    (rf"^\{{(?!.*(?:[,|:]|\\pm|\\mid)){_CONTENT}\}}$", r"\1"),
    (r"^(\d*1(?=st)|\d*2(?=nd)|\d*3(?=rd)|\d+(?=th))(?:st|nd|rd|th)\b", r"\1"),
    (r"(?<=\d) ?\((?:%|percent)\)$", "%"),
    (r"(?<=\d) \(\)$", ""),  # This is what `tidy` leaves of ($) and (°).
    (r"\\\{ ?\\\}|\\varnothing|∅", r"\\emptyset"),
    (r"\{:\}|\\colon", ":"),
    (r"\\mathbb R|^R(?= ?\\setminus)", r"\\mathbb{R}"),
    (r"(?<=\\mathbb\{R\}) ?(?:-|\\backslash) ?(?=\\\{)", r"\\setminus"),
    (r"(\\\{ ?\\?[a-zA-Z]+ ?(?:\\in[^|:,]{1,20}?)?)(?:\\middle ?)?(?:[|:]|\\mid\b|\\vert\b)", r"\1|"),
]
_ROOT_OF_BRACKET = re.compile(r"(\\sqrt(?:\[\d\])?) ?\(((?:[^()]|\([^()]*\))*)\)")


@lru_cache(maxsize=4096)
def undecorated(text: str) -> str:
    """Returns the text in the one spelling that the other rules read. Text commands stay, as they mark labels."""
    text = text.translate(_SIGNS)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = tidy(text)
    for pattern, replacement in _TIDY_REWRITES:
        text = re.sub(pattern, replacement, text)
    while (braced := _ROOT_OF_BRACKET.sub(r"\1{\2}", text)) != text:
        text = braced
    return text.strip()


def spaced_text(text: str) -> str:
    """Removes text commands, and keeps their words apart from the letters beside them."""
    return unwrap_text(re.sub(r"\\(?:text|mbox) ?\{[^{}]*\}", r" \g<0> ", text)).replace(" _", "_")


def is_copied(answer: str, question: str) -> bool:
    """Says whether the question holds the answer, letter for letter."""
    return spelling(answer).casefold() in spelling(undecorated(question)).casefold()
