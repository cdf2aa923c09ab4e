"""Symbols that tidying does not know or would lose, most of them Unicode, as the LaTeX that it does."""

import re
import unicodedata

from grpo_jax.data.notation import unwrap_text

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon theta lambda mu nu rho sigma tau phi psi omega Gamma Delta Theta Sigma Phi Omega"
)
GREEK = dict(zip("αβγδεθλμνρστφψωΓΔΘΣΦΩ", _GREEK_NAMES.split(), strict=True))
_SIGNS = str.maketrans(
    {"≈": r"\approx ", "≠": r"\ne ", "∈": r"\in ", "∣": "|", "ℝ": r"\mathbb{R}", "∠": r"\angle ", "∶": ":"}
    | {"⋅": r"\cdot ", "…": "...", "℃": "°C", "℉": "°F", "\N{MICRO SIGN}": "μ", "\N{OHM SIGN}": "Ω"}
)
_ROOTS = {"√": r"\sqrt", "∛": r"\sqrt[3]", "∜": r"\sqrt[4]"}
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"([√∛∜]) ?(\d+(?:\.\d+)?|[a-zA-Zπ])?", lambda m: _ROOTS[m[1]] + (f"{{{m[2]}}}" if m[2] else "")),
        (r"[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+", lambda m: f"^{{{unicodedata.normalize('NFKC', m[0])}}}"),
        (r"[₀-₉]+", lambda m: f"_{{{unicodedata.normalize('NFKC', m[0])}}}"),
        (r"[⅐-⅞]", lambda m: "\\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", m[0]).split("⁄"))),
        # A letter beside another is part of a Greek word.
        (rf"(?<![Ά-ώ])[{''.join(GREEK)}](?![Ά-ώ])|(?<=[μ])Ω|μ(?=Ω)", lambda m: f"\\{GREEK[m[0]]} "),
    ]
]
# Tidying drops the degree sign, which is all that tells 40°C from a product.
_TEMPERATURE = re.compile(r"(?:\{ ?\})?(?:°|\^ ?\\circ|\^ ?\{\\circ\}|\\degree)(?=(?:\s|\\[,;! ]|\\\w+\{)*[CF]\b)")
# It drops the currency too, which is all that tells $5K from five kelvins.
_MULTIPLES = {"K": "thousand", "M": "million", "T": "trillion"}
_MONEY = re.compile(r"((?:\\\$|[€£]) ?\d[\d.,]*)(?:\s|\\[,; ])*(?:\\\w+\{ ?([KMT])\}|([KMT])\b)")
_ROOT_OF_BRACKET = re.compile(r"(\\sqrt(?:\[\d\])?) ?\(((?:[^()]|\([^()]*\))*)\)")


def as_latex(text: str) -> str:
    if not text.isascii():
        text = text.translate(_SIGNS)
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
    text = text.replace(r"\lbrace", r"\{").replace(r"\rbrace", r"\}")
    text = _MONEY.sub(lambda found: f"{found[1]} {_MULTIPLES[found[2] or found[3]]}", text)
    return _TEMPERATURE.sub(" ", text)


def spaced_text(text: str) -> str:
    """Without its text commands, whose words stay apart from the letters beside them."""
    return unwrap_text(re.sub(r"\\(?:text|mbox) ?\{[^{}]*\}", r" \g<0> ", text))


def braced_roots(text: str) -> str:
    while (braced := _ROOT_OF_BRACKET.sub(r"\1{\2}", text)) != text:
        text = braced
    return text
