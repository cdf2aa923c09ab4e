"""Letters after a number that are variables, though they spell a unit, as in `4 s` for a square of side s."""

import re

from grpo_jax.data.notation import plain_number

_FORMULA = re.compile(r"\$\$.+?\$\$|\$[^$]+\$(?!\d)|\\\(.+?\\\)|\\\[.+?\\\]")
_UPRIGHT_OR_RATE = re.compile(r"\\(?:text|mathrm|mbox) ?\{[^{}]*\}|(?<![a-zA-Z])[a-zA-Z]+/[sh]\b")
_NO_VARIABLE = re.compile(
    r"(?:\d|\b[iI]n) [a-zA-Z]+(?!\.\w)(?:/[a-zA-Z]+)*|° ?[CF]|\w['’]\w|\b(?:[a-zA-Z]\.){2,}"
    r"|(?:^|(?<=[.!?:)] ))A(?= (?!(?:is|and|be|has|denotes|equals)\b)\w)",
    re.M,
)
_LONE_LETTER = re.compile(r"(?<![a-zA-Z\\])[a-zA-Z](?![a-zA-Z])")
_NUMBER_THEN_LETTERS = re.compile(r"(.*?[\d}]) ((?:[a-zA-Z]{1,3}(?:\^\{-?\d\})?(?:[ /]+|$))++)")
_ALWAYS_A_UNIT = re.compile(r"\b(?:kg|[cmk]m|m[lL]|ft|in|lbs?|min|sec|mol|hrs?|mph|day|[ap]m)\b")


def letters_of(text: str) -> set[str]:
    return set(re.findall(r"\\[a-zA-Z]+|[a-zA-Z]", text))


def variables_of(question: str) -> set[str]:
    """The letters of its formulas, and those that stand alone and are neither a unit nor the article."""
    text = _UPRIGHT_OR_RATE.sub(" ", question)
    prose = _NO_VARIABLE.sub(" ", _FORMULA.sub("$", text))
    return letters_of(" ".join(_FORMULA.findall(text))) | set(_LONE_LETTER.findall(prose))


def as_product(text: str, question: str, *, is_gold: bool) -> str:
    """Without the space after the number, which is what lets variables be dropped as a unit."""
    found = _NUMBER_THEN_LETTERS.fullmatch(text)
    if not found or plain_number(found[1].rpartition("=")[2].strip()) is None or _ALWAYS_A_UNIT.search(found[2]):
        return text
    letters, variables = letters_of(found[2]), variables_of(question)
    if re.search(r"[a-zA-Z]{2}|[-/]", found[2]):
        is_product = letters <= variables
    else:
        # One is enough, since a question need not name the g of `3 m g`. With no question, nothing rules one out.
        is_product = bool(letters & variables) or (is_gold and not question)
    return found[1] + found[2] if is_product else text
