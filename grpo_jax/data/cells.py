"""Finds a cell in a row by its column's name, and reads it as text or as the list or dict that it spells."""

import ast
import datetime
import json
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any

from grpo_jax.data.tables import MAX_CELL_CHARACTERS, NumberText, Row
from grpo_jax.errors import InputError

_EATEN_BACKSLASH = re.compile(r"[\f\b][a-z]+|\t(?:imes|heta|frac|riangle|a[nu]\b|ext[a-z]*(?=\{))|\r(?:ight|ho)|\neq\b")
_ESCAPES = {"\f": "form feed", "\b": "backspace", "\t": "tab", "\r": "carriage return", "\n": "line break"}
_COMMAND = re.compile(
    r"\f(?:rac|box|orall|lat)|[\b](?:ox|eta|egin|inom|ar|ig|mod|f\b|ullet|ot\b|old|ackslash|ecause|lack)|[\t\r\n]"
)
_SPREADSHEET_ERROR = re.compile(r"#(?:(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!|NAME\?|N/A|#{4,})|Err:5\d\d")


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Spells a column's name in lower case, with underscores for spaces and hyphens."""
    return "_".join(name.lower().replace("-", " ").split()).rstrip(":")


def look_up(row: Row, name: str) -> Any:
    """Returns the value of a column, or of a path into one such as `answers.text.0`, or else None."""
    value = _step(row, name)
    if value is None and "." in name:
        value = row
        for step in name.split("."):
            value = _step(value, step)
    return value


def _step(value: Any, step: str) -> Any:
    if isinstance(value, str):
        with suppress(InputError):
            value = structure(value, "cell")
    if isinstance(value, dict):
        if step in value:
            return value[step]
        return next((part for key, part in value.items() if plain_name(str(key)) == plain_name(step)), None)
    if not isinstance(value, list | tuple):
        return None
    if re.fullmatch(r"[0-9]{1,9}", step):
        return value[int(step)] if int(step) < len(value) else None
    parts = [_step(part, step) if isinstance(part, dict) else None for part in value]
    return parts if any(part is not None for part in parts) else None


def cell_text(value: Any, field: str) -> str:
    """Reads a cell as tidy text, and refuses what a spreadsheet or a lost backslash has damaged."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict | bytes):
        raise InputError(f"the {field} is a {type(value).__name__}, not one piece of text.")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise spreadsheet_damage(field, f"stored as the date or time {value}")
    if value is None or value != value:  # NaN is how pandas writes an empty cell.
        return ""
    text = whole_text(str(value).lower() if isinstance(value, bool) else str(value), field)
    if field != "level" and _SPREADSHEET_ERROR.fullmatch(text):
        raise spreadsheet_damage(field, f"the error {text}")
    if eaten := _EATEN_BACKSLASH.search(text):
        raise InputError(_stray_character(eaten[0], field))
    return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").replace("\0", "").strip()


def spreadsheet_damage(field: str, found: str) -> InputError:
    return InputError(
        f"the {field} is {found}, so a spreadsheet has damaged it. Format the column as text, and type it again."
    )


def whole_text(text: str, field: str) -> str:
    """Returns the text unchanged, unless it is too long or is not valid Unicode."""
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(f"the {field} is longer than {MAX_CELL_CHARACTERS:,} characters. Shorten it.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError(f"the {field} holds half of a Unicode surrogate pair. Remove that \\ud... escape.")
    return text


def structure(text: str, field: str) -> Any:
    """Parses a list or a dict that JSON or pandas wrote into a cell."""
    text = text[:MAX_CELL_CHARACTERS]
    quiet = warnings.catch_warnings(action="ignore")  # Python would warn of LaTeX's backslashes.
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), quiet:
        return ast.literal_eval(text)
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=NumberText, parse_float=NumberText)
    raise InputError(f'cannot read the {field} {text[:60]!r}. Write a JSON list, such as ["one", "two"].')


def _stray_character(found: str, field: str) -> str:
    holds = f"the {field} holds a {_ESCAPES[found[0]]}"
    if not _COMMAND.match(found):
        return f"{holds} before {found[1:20]!r}. Remove it, or put in its place the letters that were meant."
    command = json.dumps(found[:20]).strip('"')
    return f"{holds} where {command} was probably meant. In JSON or Python, write the backslash twice: \\{command}."
