"""What the brackets round a list make of it. Algebra takes a set, a pair and an open interval for one another."""

import re
from typing import Literal

from grpo_jax.grading.kinds.sets import is_interval
from grpo_jax.grading.kinds.symbols import spaced_text

_Shape = Literal["set", "bracketed", "bare"]

_NAME = re.compile(r"(?:[^=,]+?|\([a-z, ]+\)) ?(?:=|\\in(?![a-z])) ?(?=[(\[{]|\\\{)")
_PIECE = re.compile(r"(?P<open>\\\{|[({\[])|(?P<close>\\\}|[)}\]])|[,;]|(?<![a-z\\])(?:or|and)(?![a-z])")
_CONDITION = re.compile(r"[<>]|\\(?:[lgn]e|mid)(?![a-z])|^[a-zA-Z] ?(?:\\in[^|:]*)?[|:]")
_ASKS_FOR_INTERVAL = re.compile(
    r"\b(?:intervals?|inequalit\w+|domain|range|(?:in|de)creasing)\b|[<>≤≥]|\\[lg](?:t|eq?|eqslant)(?![a-z])", re.I
)
_ASKS_FOR_PAIR = re.compile(r"\b(?:ordered|pairs?|coordinates|the (?:point|vertex))\b|\([a-z], ?[a-z]\)", re.I)


def compare_brackets(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    is_other_kind = _is_other_kind(answer, gold, question) or _is_other_kind(gold, answer, question)
    return not is_other_kind and (answer, gold)


def _is_other_kind(listed: str, other: str, question: str) -> bool:
    """Whether the first text lists values, where the second is an interval or has an order that a set lacks."""
    shape, items = _read(listed)
    if shape not in ("set", "bare"):
        return False
    other_shape, other_items = _read(other)
    inner, other_inner = ({_read(item)[0] for item in group} for group in (items, other_items))
    if inner == {"set"} and other_inner == {"bracketed"}:
        return True
    if other_shape != "bracketed":
        return "bracketed" not in inner and is_interval(other)
    return shape == "set" or r"\infty" in other or (len(other_items) == 2 and _asks_for_interval(question))


def _asks_for_interval(question: str) -> bool:
    if "interval notation" in question.lower():
        return True
    return bool(_ASKS_FOR_INTERVAL.search(question)) and not _ASKS_FOR_PAIR.search(question)


def _read(text: str) -> tuple[_Shape | None, list[str]]:
    """No shape unless the text lists several values."""
    text = spaced_text(text)
    if len(items := _items(text, depth=0)) > 1:
        return (None, []) if _CONDITION.search(text) else ("bare", items)
    if name := _NAME.match(text):
        text = text[name.end() :]
    items = _items(text, depth=1)
    if not items:
        return ("bare", [text]) if r"\pm" in text and "," not in text else (None, [])
    if text[0] in "([":
        return ("bracketed", items) if len(items) > 1 else (None, [])
    is_listed = (len(items) > 1 or (r"\pm" in text and "," not in text)) and not any(map(_CONDITION.search, items))
    return ("set", items) if is_listed else (None, [])


def _items(text: str, *, depth: Literal[0, 1]) -> list[str]:
    """At depth 1 they are those inside one pair of brackets, and there are none unless it encloses the whole text."""
    items: list[str] = []
    level, start = 0, 0
    for piece in _PIECE.finditer(text):
        level += bool(piece["open"])
        if level == depth and (depth or not piece.lastgroup):
            if piece["open"] and piece.start() > 0:
                return []
            if not piece["open"]:
                items.append(text[start : piece.start()].strip())
            start = piece.end()
        level -= bool(piece["close"])
    if depth:
        return items if start == len(text) else []
    return [*items, text[start:].strip()]
