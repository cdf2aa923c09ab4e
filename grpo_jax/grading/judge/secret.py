"""Keeping the API key out of everything that is stored or printed."""

import os
import re

HIDDEN = "[key]"
# A shorter key, such as EMPTY or x, is a placeholder that honest text may hold too.
SHORTEST_SECRET = 8


def read_key(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def holds_key(text: str, key: str) -> bool:
    """Any long enough piece counts, since a server may echo the key escaped or cut short."""
    return any(key[start : start + SHORTEST_SECRET] in text for start in range(len(key) - SHORTEST_SECRET + 1))


def hide_key(text: str, key: str) -> str:
    if not holds_key(text, key):
        return text
    return re.sub(r"\S+", lambda word: HIDDEN if holds_key(word[0], key) else word[0], text)
