"""Cuts a problem's text into a start and a rest, and checks whether a model has written the rest."""

import re
from bisect import bisect_right
from typing import NamedTuple

from grpo_jax.stress.variants.numerals import NUMERAL

LONGEST_REST = 160
LEAST_SHOWN = 0.3


class SplitText(NamedTuple):
    start: str
    rest: str


def cut(text: str, shown: float) -> SplitText | None:
    """Cuts a text after the share `shown` of its words."""
    ends = _word_ends(text)
    count = round(shown * len(ends))
    return _parts(text, ends, count) if 0 < count < len(ends) else None


def cut_twins(text: str, twin: str, shown: float) -> tuple[SplitText, SplitText] | None:
    """Cuts a text and its twin after the same word, so that the rest has a number to remember.

    The cut is earlier than `shown` if need be. The number must differ between the two, and must not be there to be
    copied from the start.
    """
    ends, twin_ends = _word_ends(text), _word_ends(twin)
    if len(ends) != len(twin_ends):
        return None
    for count in range(min(round(shown * len(ends)), len(ends) - 1), 0, -1):
        if count < min(shown, LEAST_SHOWN) * len(ends):
            break
        parts = _parts(text, ends, count)
        twin_parts = SplitText(
            twin[: twin_ends[count - 1]], twin[twin_ends[count - 1] : twin_ends[count - 1 + len(parts.rest.split())]]
        )
        pairs = zip(NUMERAL.findall(parts.rest), NUMERAL.findall(twin_parts.rest), strict=False)
        given = set(NUMERAL.findall(parts.start))
        if any(old != new and old not in given for old, new in pairs):
            return parts, twin_parts
    return None


def writes_rest(response: str, rest: str) -> bool:
    """Whether a response begins with `rest`, ignoring white space."""
    written, wanted = "".join(response.split()), "".join(rest.split())
    return written.startswith(wanted)


def _word_ends(text: str) -> list[int]:
    return [word.end() for word in re.finditer(r"\S+", text)]


def _parts(text: str, ends: list[int], count: int) -> SplitText:
    """Splits a text after `count` words. The rest has at least a word, and as many more as fit."""
    start = ends[count - 1]
    last = max(count, bisect_right(ends, start + LONGEST_REST) - 1)
    return SplitText(text[:start], text[start : ends[last]])
