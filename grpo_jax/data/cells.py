"""One value of a row as text, or as the list or dict that it spells."""

import ast
import datetime
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from grpo_jax.data.tables import MAX_CELL_CHARACTERS, NumberText
from grpo_jax.data.workbooks import FormulaError
from grpo_jax.errors import InputError

_EATEN_BACKSLASH = re.compile(r"[\f\b][a-z]+|\t(?:imes|heta|frac|riangle|a[nu]\b|ext[a-z]*(?=\{))|\r(?:ight|ho)|\neq\b")
_ESCAPES = {"\f": "form feed", "\b": "backspace", "\t": "tab", "\r": "carriage return", "\n": "line break"}
_COMMAND = re.compile(
    r"\f(?:rac|box|orall|lat)|[\b](?:ox|eta|egin|inom|ar|ig|mod|f\b|ullet|ot\b|old|ackslash|ecause|lack)|[\t\r\n]"
)


class WrongColumn(InputError):
    """A fault that another column for `field` may hint. `instead` is what to name, where the row shows it."""

    def __init__(self, message: str, field: str, instead: str | None = None) -> None:
        super().__init__(message)
        self.field, self.instead = field, instead


def cell_text(value: Any, name: str) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict | bytes):
        raise WrongColumn(f"the {name} is a {type(value).__name__}. Write it as one piece of text.", name)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise InputError(
            f"the {name} is stored as the date or time {value}, as Excel does to 1/2 or 3:4. "
            "Format the column as text, and type it again."
        )
    if isinstance(value, FormulaError) and name != "level":
        raise InputError(f"the {name} is Excel's error {value}. Mend the formula, or format the cell as text.")
    if value is None or value != value:  # NaN is how pandas writes an empty cell.
        return ""
    text = whole_text(str(value).lower() if isinstance(value, bool) else str(value), name)
    if eaten := _EATEN_BACKSLASH.search(text):
        raise InputError(_stray_character(eaten[0], name))
    return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").replace("\0", "").strip()


def whole_text(text: str, name: str) -> str:
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(f"the {name} is longer than {MAX_CELL_CHARACTERS:,} characters. Shorten it.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError(f"the {name} holds half of a Unicode surrogate pair. Remove that \\ud... escape.")
    return text


def structure(text: str, name: str) -> Any:
    """A list or a dict in a cell, as JSON or pandas writes it."""
    text = text[:MAX_CELL_CHARACTERS]
    quiet = warnings.catch_warnings(action="ignore")  # Python would warn of LaTeX's backslashes.
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), quiet:
        return ast.literal_eval(text)
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=NumberText, parse_float=NumberText)
    raise InputError(f'cannot read the {name} {text[:60]!r}. Write a JSON list, such as ["one", "two"].')


def _stray_character(found: str, name: str) -> str:
    holds = f"the {name} holds a {_ESCAPES[found[0]]}"
    if not _COMMAND.match(found):
        return f"{holds} before {found[1:20]!r}. Remove it, or put in its place the letters that were meant."
    command = json.dumps(found[:20]).strip('"')
    return f"{holds} where {command} was probably meant. In JSON or Python, write the backslash twice: \\{command}."
