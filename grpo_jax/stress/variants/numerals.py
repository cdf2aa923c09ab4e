"""The numerals in a question, and the question with others in their place."""

import random
import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import chat_text

NUMERAL = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]*\.[0-9]+|[0-9]+")
MOST_DIGITS = 18


def asked_text(problem: Problem) -> str:
    """Returns the question, or a chat's last message: the others are the same for many problems."""
    return problem.messages[-1]["content"] if problem.messages else problem.question


def reworded(problem: Problem, text: str, *, id: str, answer: str) -> Problem:
    """Returns the problem with new text, and without the solution and columns, which were about the old words."""
    chat = problem.messages and (*problem.messages[:-1], {**problem.messages[-1], "content": text})
    question = chat_text(chat) if chat else text
    return replace(problem, id=id, question=question, messages=chat, answer=answer, solution="", columns={})


@lru_cache(maxsize=4096)
def value_of(numeral: str) -> Fraction:
    return Fraction(numeral.replace(",", ""))


def is_whole(numeral: str) -> bool:
    return "." not in numeral and not numeral.startswith("0") and len(numeral) <= MOST_DIGITS


def renumbered(text: str, new_value: Callable[[str], int | None]) -> str:
    """Replaces each numeral in a text with its new value, if it has one."""

    def written(old: re.Match[str]) -> str:
        value = new_value(old[0])
        return old[0] if value is None else f"{value:{',' * (',' in old[0])}d}"

    return NUMERAL.sub(written, text)


def look_alike(numeral: str, rng: random.Random) -> int | None:
    """Draws a whole number with as many digits and trailing zeros. 1 stays, since words agree with it."""
    if not is_whole(numeral) or numeral == "1":
        return None
    digits = numeral.replace(",", "")
    length = len(digits.rstrip("0"))
    head = rng.randrange(10 ** (length - 2), 10 ** (length - 1)) if length > 1 else 0
    return (10 * head + rng.randint(2 if digits == digits[0] else 1, 9)) * 10 ** (len(digits) - length)
