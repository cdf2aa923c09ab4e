"""Reads the cells of an Excel workbook as text."""

import datetime
import re
import warnings
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require, require_extra

MAX_COLUMNS = 1000


def read_sheets(path: Path, *, most_bytes: int, most_rows: int) -> dict[str, list[list[Any]]]:
    """Returns each visible sheet's rows. A date stays a date, for the caller to refuse where it would be read."""
    require_extra("excel", ("openpyxl",), path)
    import openpyxl

    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
        try:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            require(size <= most_bytes, f"{path} unpacks to more than {most_bytes:,} bytes. Use a part of it.")
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs state too small a size, which would drop rows.
                    rows = [list(map(_shown, row[:MAX_COLUMNS])) for row in islice(sheet.iter_rows(), most_rows + 1)]
                    require(len(rows) <= most_rows, f"{path} has more than {most_rows:,} rows. Use a part of it.")
                    sheets[sheet.title] = rows
        except InputError:
            raise
        except Exception as error:  # Those of zip, XML and openpyxl itself share no base class.
            cure = "Save it again, with no password, or as CSV."
            raise InputError(f"{path} is not a whole Excel workbook ({error}). {cure}") from error
    return sheets


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):  # A quoted sign is only printed, and scales nothing.
            return f"{value * 100:.15g}%"
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    return "" if value is None else str(value).strip()
