"""Finds the choice of a multiple-choice problem that an answer names."""

import re
from string import ascii_uppercase

from grpo_jax.data.notation import spelling, tidy, unwrap_text

_LABEL = re.compile(
    r"(?i:(?:option|choice|answer):? )?(?:\(([A-Za-z])\)[.:]?|([A-Za-z])(?:$|[.):]| - (?=\w\w)))\s*(.*)"
)
_ANOTHER_LABEL = re.compile(r"(?:^|\bor|\band|[,/]) ?\(?[A-Z](?:\)|\.?$|\. (?![a-z]))|\b[A-Z]\) |^(?:or|and)\b")


def chosen_letter(answer: str, choices: tuple[str, ...]) -> str | None:
    """Returns the letter of the one choice that an answer names by its letter, its text or both."""
    text = unwrap_text(tidy(answer))
    label = _LABEL.fullmatch(text)
    letter, rest = ((label[1] or label[2]).upper(), label[3]) if label else (None, text)
    if label and not rest:
        return letter
    if len(whole := letters_of_choice(text, choices)) == 1:
        return whole[0]
    if named := letters_of_choice(rest, choices):
        return letter if letter in named else None
    return None if _ANOTHER_LABEL.search(rest) else letter


def letters_of_choice(text: str, choices: tuple[str, ...]) -> list[str]:
    wanted = spelling(text).casefold()
    return [ascii_uppercase[i] for i, choice in enumerate(choices) if spelling(tidy(choice)).casefold() == wanted]
