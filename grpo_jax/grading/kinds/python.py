"""Rewrites Python's and SymPy's notation as LaTeX. It is rewritten as text, and never evaluated."""

import re

from grpo_jax.grading.kinds.decoration import GREEK

_TRIGONOMETRY = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh")
# The LaTeX of a call, by the function's name and number of arguments.
_CALLS = {
    **{(name, 1): f"(\\{name}(#1))" for name in (*_TRIGONOMETRY, "ln", "log")},
    **{(arc + name, 1): f"(\\arc{name}(#1))" for arc in ("a", "arc") for name in _TRIGONOMETRY[:3]},
    **{(name, 1): "|#1|" for name in ("abs", "Abs")},
    **{(name, 1): r"\lceil #1\rceil " for name in ("ceil", "ceiling")},
    **{(name, 2): r"\frac{#1}{#2}" for name in ("Rational", "Fraction")},
    **{(name, 2): r"\binom{#1}{#2}" for name in ("binomial", "comb")},
    ("cbrt", 1): r"\sqrt[3]{#1}",
    ("exp", 1): "(e^{#1})",
    ("factorial", 1): "(#1)!",
    ("floor", 1): r"\lfloor #1\rfloor ",
    ("log2", 1): r"(\log_{2}(#1))",
    ("log10", 1): r"(\log_{10}(#1))",
    ("log", 2): r"(\log_{#2}(#1))",
    ("pow", 2): "((#1)^{#2})",
    ("Eq", 2): "#1=#2",
}
_NAMES = {name: f"\\{name} " for name in GREEK.values()} | {"oo": r"\infty ", "inf": r"\infty ", "E": "e", "I": "i"}
_CALLED = "|".join(dict.fromkeys(name for name, _ in _CALLS))
_SIGN_OF_PYTHON = re.compile(rf"\*|\b(?:math|np|numpy|sp|sympy)\.|(?<![\\a-zA-Z])(?:(?:{_CALLED})\(|(?:oo|inf)\b)")
_MODULE = re.compile(r"\b(?:math|np|numpy|sp|sympy)\.(?=[a-zA-Z\\])")
_NAME = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]+\b")
_CALL = re.compile(rf"(?<![\\a-zA-Z])({_CALLED})(?=\()")
_EXPONENT = re.compile(r" ?[-+]?(?:\d*\.?\d+|\\?[a-zA-Z]+(?:_?\d+)?|(?=\())")


def as_latex(text: str, *, other: str) -> str:
    """Returns the text as LaTeX. The text that it is compared with settles what `log`, `E` and `I` mean."""
    if not _SIGN_OF_PYTHON.search(text):
        return text
    text = _MODULE.sub("", text)
    while "**" in text:
        base, _, rest = text.rpartition("**")
        if not (exponent := _EXPONENT.match(rest)):
            return text
        end = _after_brackets(rest, exponent.end())
        end = _after_brackets(rest, end + 1) if rest.startswith("^{", end) else end
        text = f"{base.rstrip()}^{{{rest[:end].strip()}}}{rest[end:]}"
    for call in reversed(list(_CALL.finditer(text))):
        end = _after_brackets(text, call.end())
        arguments = text[call.end() + 1 : end - 1].split(",")
        name = "ln" if (call[1], len(arguments)) == ("log", 1) and not re.search(r"\\log(?!_)", other) else call[1]
        if latex := _CALLS.get((name, len(arguments))):
            latex = latex.replace("#1", arguments[0].strip()).replace("#2", arguments[-1].strip())
            text = text[: call.start()] + latex + text[end:]
    text = re.sub(r"(?<=\d) ?\* ?(?=I\b)", "", text)  # To Math-Verify, the i of 2i is not a lone i.
    text = _NAME.sub(
        lambda name: name[0] if name[0] in "EI" and name[0] in other else _NAMES.get(name[0], name[0]), text
    )
    text = re.sub(r"\b([a-zA-Z])(\d+)\b", r"\1_{\2}", text)
    text = re.sub(r"(?<![\w.])([\d.]+)e\+?(-?\d+)\b", r"(\1*10^{\2})", text)
    return re.sub(r"(?<![\^{]) ?\* ?", r"\\cdot ", text)


def _after_brackets(text: str, start: int) -> int:
    """Returns where the bracket that opens at `start` has closed, or `start` if none opens there."""
    depth = 0
    for place in range(start, len(text)):
        depth += (text[place] in "({") - (text[place] in ")}")
        if depth <= 0:
            return place + (place > start)
    return len(text)
