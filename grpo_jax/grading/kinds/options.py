"""Reads the letters of a problem's options, whether they are its choices or are written into its question."""

import re
from functools import lru_cache
from string import ascii_uppercase

from grpo_jax.data.choices import chosen_letter, letters_of_choice
from grpo_jax.data.notation import unwrap_text
from grpo_jax.data.problem import Problem
from grpo_jax.grading.kinds.decoration import spaced_text, undecorated
from grpo_jax.grading.kinds.numbers import compare_numbers

_MARK = re.compile(r"(?<![\w\\(])(?:\(([A-Za-z])\)[.:]?|([A-Z])[.):])")
_LETTERS = re.compile(r"(?:[A-Z]|[ ,;&、()\[\]{}\\'\"]|\band\b)+")
_ONE_LETTER = re.compile(r"(?i:option |choice )?\(?([A-Za-z])\)?")
_LETTER_FIRST = re.compile(r"(?:\((?P<a>[A-E])\)[.:]?|(?P<b>[A-E])[.):] ) ?+(?P<value>(?![+*/^=,]).+)")
_LETTER_LAST = re.compile(r"(?P<value>.*[\d}]) \((?P<a>[A-E])\)")
_LETTER_AS_TEXT = re.compile(r"\\(?:text\w*|mathrm) ?\{ ?(?:\(([A-Ea-e])\)|([A-E])[.):]) ?\}|^\\textbf\{([A-E])\} ")
_ALL_TEXT = re.compile(r"\\text(?:bf)? ?\{([^{}]*)\}")


def read_letters(answer: str, gold: str, problem: Problem) -> bool | tuple[str, str]:
    """Decides by letters where the gold answer is made of them, and otherwise returns the two values to compare."""
    if not problem.choices and not re.search("[A-Z]", answer + gold) and not _ONE_LETTER.fullmatch(unwrap_text(answer)):
        return answer, gold
    options = tuple(map(undecorated, problem.choices)) or _options_in(problem.question)
    wanted = _letters(gold)
    if len(wanted) == 1 and (letter := chosen_letter(answer, options)):
        return [letter] == wanted
    if len(wanted) == 1 and options:
        return [
            letter for letter, text in zip(ascii_uppercase, options, strict=False) if compare_numbers(answer, text)
        ] == wanted
    is_text = not problem.choices and letters_of_choice(gold, options)
    if len(wanted) > 1 and not is_text and set(wanted) <= set(ascii_uppercase[: len(options)]):
        # A gold answer that uses every option puts them in order.
        return _letters(answer) == wanted if len(wanted) == len(options) else sorted(_letters(answer)) == sorted(wanted)
    return not problem.choices and _without_letters(answer, gold, options)


def _without_letters(answer: str, gold: str, options: tuple[str, ...]) -> bool | tuple[str, str]:
    """Reads a letter alone as its option's text, and drops a letter beside a value unless it is another option's."""
    (letter, value), (gold_letter, gold_value) = _split(answer), _split(gold)
    alone = None if letters_of_choice(answer, options) else _ONE_LETTER.fullmatch(unwrap_text(answer))
    if alone and (gold_letter or alone[1].upper() in ascii_uppercase[: len(options)]):
        if right := gold_letter or letters_of_choice(gold, options):
            return alone[1].upper() in right
        return options[ascii_uppercase.index(alone[1].upper())], gold
    holders = gold_letter or letters_of_choice(value, options)
    return False if letter and holders and letter not in holders else (value, gold_value)


@lru_cache(maxsize=1024)
def _options_in(question: str) -> tuple[str, ...]:
    """Returns the texts after the question's last run of marks A, B, … Each ends at the next or with its line."""
    text = "\n".join(unwrap_text(undecorated(line)) for line in question.splitlines())
    runs: list[list[re.Match[str]]] = [[]]
    for mark in _MARK.finditer(text):
        place = ascii_uppercase.index((mark[1] or mark[2]).upper())
        if place == 0:
            runs.append([])
        if place == len(runs[-1]):
            runs[-1].append(mark)
    marks = next((run for run in reversed(runs) if len(run) > 1), [])
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    texts = [text[mark.end() : end].strip().partition("\n")[0] for mark, end in zip(marks, ends, strict=False)]
    return tuple(option.strip(" ,;").removesuffix(".") for option in texts)


def _letters(text: str) -> list[str]:
    """Returns the capitals of a text that holds nothing else, such as `(B)`, `BC` or `B and C`."""
    text = spaced_text(text)
    return re.findall("[A-Z]", text) if _LETTERS.fullmatch(text) else []


def _split(text: str) -> tuple[str | None, str]:
    """Splits `(D) 24` into its letter, if it has exactly one, and its value."""
    inner = whole[1] if (whole := _ALL_TEXT.fullmatch(text)) else text
    inner = " ".join(_LETTER_AS_TEXT.sub(lambda m: f" ({m[m.lastindex or 0].upper()}) ", inner).split())
    found = _LETTER_FIRST.fullmatch(inner) or _LETTER_LAST.fullmatch(inner)
    value = unwrap_text(found["value"]) if found else ""
    if not found or re.search(r"\([A-E]\)", value) or not re.search(r"[\d\\]|[a-z]{3}", value):
        return None, text
    return found["a"] or found["b"], found["value"]
