"""The cells of an Excel workbook, as text."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require, require_extra

MAX_COLUMNS = 1000


class FormulaError(str):
    """Such as #DIV/0!. Like a date, it is refused only where it would be read."""


def read_sheets(path: Path, most_bytes: int) -> Iterator[tuple[str, Iterator[list[Any]]]]:
    """Each visible sheet's name and rows. A date stays a date, for the caller to refuse where it would be read."""
    require_extra("excel", ("openpyxl",), path)
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
        try:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            require(size <= most_bytes, f"{path} unpacks to more than {most_bytes:,} bytes. Use a part of it.")
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        except InputError:
            raise
        except Exception as error:  # Those of zip, XML and openpyxl itself share no base class.
            raise _damaged(path, error) from error
        for sheet in sheets:
            if sheet.sheet_state == "visible":
                yield sheet.title, _rows(path, sheet)


def _rows(path: Path, sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # Some programs state too small a size, which would drop rows in silence.
    try:
        for row in sheet.iter_rows():
            yield [_shown(cell) for cell in row[:MAX_COLUMNS]]
    except Exception as error:
        raise _damaged(path, error) from error


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return value
    if cell.data_type == "e":
        return FormulaError(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):  # A quoted sign is only printed, and scales nothing.
            return f"{value * 100:.15g}%"
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    return "" if value is None else str(value).strip()


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is not a whole Excel workbook ({error}). Save it again, with no password, or as CSV.")
