"""Reads a row's choices, and finds the one that its answer key names."""

import random
import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from grpo_jax.data.cells import cell_text, structure
from grpo_jax.data.choices import chosen_letter, letters_of_choice
from grpo_jax.errors import InputError, require

FirstIndex = Literal[0, 1, "text"] | None

# How many keys that can only be a choice's text outweigh one that can only be its place, and is then a slip.
TEXTS_TO_A_SLIP = 10

_WHOLE_NUMBER = re.compile(r"([0-9]{1,6})(?:\.0+)?")
_FIRST_MARK = re.compile(r"(\(?)([Aa])( ?[.):])")


class AnswerChoices(NamedTuple):
    """The texts of a row's choices, and the `labels` that the row itself gives them, if any."""

    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()


def read_choices(value: Any) -> AnswerChoices:
    """Reads choices from "A) x B) y", a list of texts or of {label, text}, a dict of those two lists, or by label."""
    if isinstance(value, str) and (mark := _FIRST_MARK.match(value := value.strip())):
        return AnswerChoices(_split_at_marks(value, *mark.groups()))
    if isinstance(value, str):
        require(not re.search(r"'\s+'", value), "the choices have no commas between them. Write a JSON list.")
        value = structure(value, "choices")
    labels: Any = []
    if isinstance(value, dict) and "text" in value:
        value, labels = value["text"], value.get("label")
    elif isinstance(value, dict):
        labels = sorted(value, key=lambda label: str(label).lower().zfill(2))
        value = [value[label] for label in labels]
    require(isinstance(value, list | tuple), 'the choices are not a list. Write them as ["one", "two"].')
    if any(isinstance(choice, dict) for choice in value):
        require(
            all(isinstance(choice, dict) and "text" in choice for choice in value),
            "the choices are objects with no field named text.",
        )
        value, labels = [choice["text"] for choice in value], [choice.get("label") for choice in value]
    texts = [cell_text(choice, "choice") for choice in value]
    while texts and not texts[-1]:
        texts.pop()
    require(all(texts), "a choice before the last is empty. Fill it in, or move the later ones up.")
    _require_count(texts)
    labels = labels[: len(texts)] if isinstance(labels, list | tuple) else []
    return AnswerChoices(_unlettered(texts), tuple(str(label).strip().casefold() for label in labels))


def listed_choices(cells: Sequence[Any]) -> list[str]:
    """Returns the texts in some cells. [0, 1] may be an interval, so only a list of quoted texts is taken apart."""
    texts = []
    for cell in cells:
        value = structure(cell, "choices") if isinstance(cell, str) and re.match(r"""\[\s*["']""", cell) else cell
        texts += [cell_text(part, "choice") for part in (value if isinstance(value, list) else [value])]
    return list(filter(None, texts))


def mixed_choices(question: str, right: str, wrong: Sequence[str]) -> tuple[AnswerChoices, str]:
    """Shuffles the right choice among the wrong ones, by a seed from the row's own words, and returns its letter."""
    texts = [right, *sorted(text for text in wrong if text != right)]
    _require_count(texts)
    random.Random("\n".join((question, *texts))).shuffle(texts)
    return AnswerChoices(tuple(texts)), ascii_uppercase[texts.index(right)]


def keys_are_texts(keys: Sequence[tuple[str, AnswerChoices]]) -> bool:
    """Says whether a file's keys, taken together, show that they spell out the right choice."""
    readings = [(_is_text(key, options), _is_place(key, options)) for key, options in keys]
    return readings.count((True, False)) > TEXTS_TO_A_SLIP * readings.count((False, True))


def possible_index(key: str, options: AnswerChoices) -> int | None:
    """Returns the key's number, if it could count the choices and is not one of their labels."""
    number = _whole_number(key)
    return number if number is not None and number <= len(options.texts) and _label(key, options) is None else None


def right_letter(key: str, options: AnswerChoices, first_index: FirstIndex) -> str:
    """Returns the letter of the choice that a key names by its label, its letter, its text or its place."""
    letters, number, label = ascii_uppercase[: len(options.texts)], _whole_number(key), _label(key, options)
    if first_index == "text" and (place := _place_of_text(key, options)) is not None:
        return letters[place]
    if label is not None and (first_index != "text" or number is None):
        return letters[label]
    if number is not None and isinstance(first_index, int):
        require(
            first_index <= number < first_index + len(letters),
            f"the answer {number} is not one of {len(letters)} choices that count from data.first_index={first_index}.",
        )
        return letters[number - first_index]
    letter = chosen_letter(key, options.texts)
    if letter is None or letter not in letters:
        counts = first_index is None and possible_index(key, options) is not None
        cause = "could count the choices from 0 or from 1" if counts else "is not one of the choices"
        raise InputError(
            f"the answer {key[:60]!r} {cause}. Write the right choice's letter, A to {letters[-1]}, or its text."
        )
    return letter


def _split_at_marks(text: str, before: str, first: str, after: str) -> tuple[str, ...]:
    """Splits a text at marks that are all written as its first is. They must run A, B, C with none out of turn."""
    letter = "[A-Z]" if first == "A" else "[a-z]"
    mark = rf"{re.escape(before)}({letter}){re.escape(after)}"
    at_line_starts = re.split(rf"(?:^|\n)\s*{mark}", text)
    _, *parts = at_line_starts if len(at_line_starts) > 3 else re.split(rf"(?<![^\s,;|]){mark}", text)
    texts = tuple(cell_text(part.strip().rstrip(",;|"), "choice") for part in parts[1::2])
    require(
        ascii_uppercase.startswith("".join(parts[::2]).upper()) and all(texts),
        f"cannot tell where the choices of {text[:60]!r} begin. Write a JSON list.",
    )
    _require_count(texts)
    return texts


def _require_count(texts: Sequence[str]) -> None:
    require(len(texts) != 1 and len(texts) <= 26, f"a question needs 2 to 26 choices; this has {len(texts)}.")


def _unlettered(texts: Sequence[str]) -> tuple[str, ...]:
    """Takes marks such as A) off the choices, if all have them."""
    after = r" ?[.):]\s*(?=\S)"
    found = [re.match(rf"\(?{letter}{after}", text, re.I) for letter, text in zip(ascii_uppercase, texts, strict=False)]
    return tuple(one.string[one.end() :] for one in found if one) if all(found) else tuple(texts)


def _whole_number(key: str) -> int | None:
    found = _WHOLE_NUMBER.fullmatch(key)
    return int(found[1]) if found else None


def _label(key: str, options: AnswerChoices) -> int | None:
    number = _whole_number(key)
    label = key.strip("().").casefold() if number is None else str(number)
    return options.labels.index(label) if label in options.labels else None


def _is_letter(key: str, options: AnswerChoices) -> bool:
    return len(letter := key.strip("().").upper()) == 1 and letter in ascii_uppercase[: len(options.texts)]


def _place_of_text(key: str, options: AnswerChoices) -> int | None:
    """Finds the choice whose text is the key. pandas saves 2 as 2.0 in a column with a gap."""
    number = _whole_number(key)
    spellings = (key,) if number is None else (key, str(number))
    return next((options.texts.index(text) for text in spellings if text in options.texts), None)


def _is_text(key: str, options: AnswerChoices) -> bool:
    if _place_of_text(key, options) is not None:
        return True
    return not _is_letter(key, options) and bool(letters_of_choice(key, options.texts))


def _is_place(key: str, options: AnswerChoices) -> bool:
    return _is_letter(key, options) or _label(key, options) is not None or possible_index(key, options) is not None
