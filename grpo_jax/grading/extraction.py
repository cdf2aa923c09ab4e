"""Finds the answer that a response commits to, in time linear in its length."""

import re

from grpo_jax.data.answer_forms import FORMS, MarkedFormat
from grpo_jax.data.boxes import last_box

_BOX_OPENING = re.compile(r"\\(?:boxed|fbox)\s*\{")
_STATEMENT = re.compile(r"\b(?:answer|option|choice)(?:\s+is\b|[ *]{0,3}:)[\s:*]*|^(?:####|A:)\s*", re.I | re.M)
_SENTENCE_END = re.compile(r"\n|(?<!\b[A-Z])\.\s|,? (?:because|since|which)\b")
_INLINE_MATH = re.compile(r"\$\$?([^$]+)\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.S)
_NUMBER = re.compile(
    r"(?:(?<![\w)])[-−])?(?:\\?\$)?(?:\\[dt]?frac\{\d+\}\{\d+\}|\d+(?:,\d{3}(?!\d))*(?:[./]\d+)?|\.\d+)"
)

UNBOXED_SEARCH_CHARACTERS = 2_000


def outside_thinking(response: str) -> str:
    """Returns what follows the last thought that ended, up to any that never does."""
    # The opening tag is not needed, since many chat templates write it for the model.
    return response.rpartition("</think>")[2].partition("<think>")[0]


def marked_answer(response: str, answer_format: MarkedFormat, *, finished: bool) -> str | None:
    """Returns the last answer in the given form. A box that never closes withdraws the boxes before it."""
    if answer_format == "boxed":
        openings = [opening.start() for opening in _BOX_OPENING.finditer(response)]
        if openings and last_box(response[openings[-1] :]) is None:
            return None
    return FORMS[answer_format].find(response, finished)


def unboxed_answer(response: str, *, numeric: bool) -> str:
    """Guesses the answer of a response that marks none. It makes one guess, and never a list of candidates to try."""
    ending = response[-UNBOXED_SEARCH_CHARACTERS:].strip()
    statements = list(_STATEMENT.finditer(ending))
    if statements:
        stated = _SENTENCE_END.split(ending[statements[-1].end() :], maxsplit=1)[0].strip("* ")
        if formula := _INLINE_MATH.match(stated):
            return formula[formula.lastindex or 0]
        if not numeric:
            return stated
        if number := _NUMBER.search(stated.rpartition("=")[2]):
            return number[0]
    if numeric:
        return next(reversed(_NUMBER.findall(ending)), "")
    formulas = [formula[formula.lastindex or 0] for formula in _INLINE_MATH.finditer(ending)]
    return formulas[-1] if formulas else ending.rpartition("\n")[2].strip("* ")
