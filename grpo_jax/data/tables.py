"""Reads CSV, TSV, Excel, JSON, JSONL and parquet files into numbered rows, with every value left as it was typed."""

import csv
import datetime
import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, zip_longest
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require, require_extra

MAX_FILE_BYTES = 1_000_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 1000
MAX_CELL_CHARACTERS = 1_000_000
HEADER_SEARCH_LINES = 50

Row = dict[str, Any]
# Whether the caller knows a column by this name. That is how a header is told from a title above it.
IsColumnName = Callable[[str], bool]
_Numbered = Iterator[tuple[int, "Row | BadRow"]]

_TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt")
_JSON_FILES = (".json", ".jsonl", ".ndjson")
_JSON_HINT = "Look for a missing end, a trailing comma, a comment or a code fence"
_NOT_SPACE = re.compile(r"\S")
_SPANS_LINES = re.compile(r'\A\s*\[|^[ \t]*"', re.M)


class BadRow(InputError):
    """Stands in the place of a row that cannot be parsed, where those after it can."""


class NumberText(str):
    """A JSON number, as it was typed."""

    __slots__ = ()


@dataclass(frozen=True)
class FileRows:
    """The rows of a file that are not blank, and its separator if it is a text table.

    A row's number is its row in a spreadsheet, its line in JSONL, and its position in JSON and parquet.
    """

    path: Path
    rows: list[tuple[int, Row | BadRow]]
    separator: str = ""

    def all_good(self) -> list[tuple[int, Row]]:
        """Returns the rows, or raises an InputError for the first bad one."""
        for number, row in self.rows:
            if isinstance(row, BadRow):
                raise InputError(f"{self.path}, row {number}: {row}")
        return [(number, row) for number, row in self.rows if isinstance(row, dict)]


def read_table(path: Path, is_name: IsColumnName, *, encoding: str | None = None) -> FileRows:
    """Reads a file of any supported kind. Text is Unicode, unless `encoding` says otherwise."""
    suffix, separator = path.suffix.lower(), ""
    require(path.is_file(), f"{path} is {'a folder, not a file' if path.is_dir() else 'not there: check the path'}.")
    try:
        _require_size(path, path.stat().st_size)
        if suffix == ".parquet":
            rows = _parquet_rows(path)
        elif suffix == ".xlsx":
            rows = _workbook_rows(path, is_name)
        elif suffix in _JSON_FILES:
            rows = _json_rows(path, _read_text(path, encoding), is_name)
        elif suffix in _TEXT_TABLES:
            separator, rows = _delimited_rows(path, _read_text(path, encoding), is_name)
        else:
            raise InputError(f"{path}: cannot read this kind of file. Save it as .csv, .xlsx, .jsonl or .parquet.")
        numbered = list(islice(rows, MAX_ROWS + 1))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    require(len(numbered) <= MAX_ROWS, f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")
    filled = [(n, row) for n, row in numbered if isinstance(row, BadRow) or any(map(is_filled, row.values()))]
    return FileRows(path, filled, separator)


def is_filled(value: Any) -> bool:
    return value is not None and value != ""


def _require_size(path: Path, size: int) -> None:
    require(size <= MAX_FILE_BYTES, f"{path} holds more than {MAX_FILE_BYTES:,} bytes. Use a part of it.")


def _read_text(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    try:
        text = content.decode(encoding or json.detect_encoding(content))
    except LookupError:
        raise InputError(f"data.encoding={encoding} is not an encoding. Give one such as cp1252 or gbk.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path}, line {line}: the text's encoding is not {encoding or 'UTF-8'}. Save the file as UTF-8 (in Excel, "
            "as CSV UTF-8). For a file of problems you can name the encoding instead: data.encoding=NAME."
        ) from None
    require(text.strip(), f"{path} is empty.")
    require("\0" not in text, f"{path} is not a text file: it holds NUL bytes. Save it as UTF-8 text.")
    return text


def _header_rank(cells: Iterable[Any], is_name: IsColumnName) -> tuple[int, bool, bool]:
    """Ranks a line as a header: by its known names, of which two are enough, and then by having several cells."""
    names = {str(cell).strip() for cell in cells} - {""}
    return min(2, sum(map(is_name, names))), len(names) > 1, bool(names)


def _under_header(path: Path, start: int, lines: Iterator[list[Any]], separator: str = "") -> _Numbered:
    """Names the cells of each line after the first, which is the header and has the number `start`."""
    names = [str(cell).strip() for cell in next(lines, [])]
    while names and not names[-1]:
        names.pop()
    for name, times in Counter(filter(None, names)).items():
        require(times == 1, f"{path}, row {start}: two columns are named {name!r}. Rename or remove one.")
    header = [name.lower() for name in names]
    for number, cells in enumerate(lines, start=start + 1):
        if separator and any(cells[len(names) :]):
            hint = f"Put double quotes around a value that holds {separator!r}."
            yield number, BadRow(f"{len(cells)} cells under {len(names)} column names. {hint}")
        elif any(cells) and [str(cell).lower() for cell in cells[: len(names)]] != header:
            yield number, {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}


def _delimited_rows(path: Path, text: str, is_name: IsColumnName) -> tuple[str, _Numbered]:
    """Returns the separator and the rows. The header decides the separator, so the data cannot mislead it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = io.StringIO(text, newline=None)
    ranks = {
        (skipped, separator): _header_rank(next(cells, []), is_name)
        for skipped, line in enumerate(islice(lines, HEADER_SEARCH_LINES))
        for separator in sorted(",\t;|", key=line.count, reverse=True)
        for cells in [csv.reader([line[:MAX_CELL_CHARACTERS]], delimiter=separator, skipinitialspace=True)]
    }
    skipped, separator = max(ranks, key=ranks.__getitem__)
    lines.seek(0)

    def split() -> Iterator[list[str]]:
        number = skipped + 1
        try:
            for cells in csv.reader(
                islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True
            ):
                yield [cell.strip() for cell in cells]
                number += 1
        except csv.Error as error:
            if "field limit" in str(error):
                hint = f"a cell is longer than {MAX_CELL_CHARACTERS:,} characters. Shorten it, or close its quote"
            else:
                hint = 'a double quote is out of place. Quote the whole value, and write a quote inside it as ""'
            raise InputError(f"{path}, row {number}: {hint}.") from error

    return separator, _under_header(path, skipped + 1, split(), separator)


def _workbook_rows(path: Path, is_name: IsColumnName) -> _Numbered:
    sheets = _visible_sheets(path)
    ranks = {
        (title, skipped): _header_rank(cells, is_name)
        for title, lines in sheets.items()
        for skipped, cells in enumerate(lines[:HEADER_SEARCH_LINES])
    }
    require(ranks, f"{path} is empty.")
    title, skipped = best = max(ranks, key=ranks.__getitem__)
    if rival := next((other for (other, _), rank in ranks.items() if other != title and rank == ranks[best]), None):
        raise InputError(f"{path}: the sheets {title!r} and {rival!r} both hold a table. Save one as its own file.")
    return _under_header(path, skipped + 1, iter(sheets[title][skipped:]))


def _visible_sheets(path: Path) -> dict[str, list[list[Any]]]:
    require_extra("excel", ("openpyxl",), path)
    import openpyxl

    sheets, most = {}, MAX_ROWS + HEADER_SEARCH_LINES
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
        try:
            _require_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs state too small a size, which would drop rows.
                    rows = [list(map(_shown, row[:MAX_COLUMNS])) for row in islice(sheet.iter_rows(), most + 1)]
                    require(len(rows) <= most, f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")
                    sheets[sheet.title] = rows
        except InputError:
            raise
        except Exception as error:  # Those of zip, XML and openpyxl itself share no base class.
            hint = "Save it again, with no password, or as CSV."
            raise InputError(f"{path} is not a whole Excel workbook ({error}). {hint}") from error
    return sheets


def _shown(cell: Any) -> Any:
    """Returns a workbook's cell as text. A date stays a date, to be refused only where it would be read."""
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


def _json_rows(path: Path, text: str, is_name: IsColumnName) -> _Numbered:
    lines = text if "\n" in text else text.replace("\r", "\n")
    values = list(islice(_json_values(path, lines), MAX_ROWS + 1))
    if len(values) == 1 and (records := _records_within(values[0][1], is_name)) is not None:
        values = list(enumerate(records, start=1))
    elif len(dict(values)) < len(values):  # Rows that share a line go by their positions.
        values = list(enumerate((value for _, value in values), start=1))
    for number, value in values:
        if isinstance(value, dict | BadRow):
            yield number, value
        else:
            yield number, BadRow('a row must be an object with named fields, such as {"id": ...}.')


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yields every top-level value with its line, which covers JSON and JSONL under either suffix."""
    decoder = json.JSONDecoder(
        parse_int=NumberText,
        parse_float=NumberText,
        parse_constant=lambda _: None,
        object_pairs_hook=_object,
        strict=False,
    )
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if _SPANS_LINES.search(text):
                place = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else f"from line {line}"
                raise InputError(f"{path}, {place}: {_json_fault(error)}") from None
            yield from _json_lines(decoder, text[start:], line)
            return
        yield line, value


def _json_lines(decoder: json.JSONDecoder, text: str, first: int) -> Iterator[tuple[int, Any]]:
    """Decodes each line on its own, so that one fault hides no other."""
    for number, line in enumerate(text.split("\n"), start=first):
        if line.strip():
            try:
                yield number, decoder.decode(line)
            except (ValueError, RecursionError) as error:
                yield number, BadRow(_json_fault(error))


def _json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        hint = "Write each backslash twice" if "escape" in error.msg else _JSON_HINT
        return f"not valid JSON ({error.msg.removesuffix(' at')}). {hint}."
    return "the JSON is nested too deeply. Flatten it." if isinstance(error, RecursionError) else str(error)


def _object(pairs: Sequence[tuple[str, Any]]) -> Row:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise InputError(f"an object has the field {name!r} twice. Remove one.")
    return fields


def _records_within(document: Any, is_name: IsColumnName) -> list[Any] | None:
    """Finds the rows of a file that is one JSON value: a list, an object around one list, or pandas' columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    # A lone row may hold a list of objects too: the messages of a chat, or its choices.
    if len(tables) == 1 and {"role", "from"}.isdisjoint(tables[0][0]):
        own_names = [name for name, value in document.items() if value is not tables[0]]
        if sum(map(is_name, own_names)) < 2:
            return tables[0]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(key.isdigit() for key in values[0]):
            return [{name: column[key] for name, column in document.items()} for key in values[0]]
        if len(values) > 1 or any(map(is_name, values[0])):
            return [{"id": key, **row} for key, row in document.items()]
    return None


def _parquet_rows(path: Path) -> _Numbered:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _require_size(path, sum(group.total_byte_size for group in groups))
            names = file.schema_arrow.names
            require(len(set(names)) == len(names), f"{path}: two columns have the same name. Rename or remove one.")
            numbers, size = count(1), 0
            for batch in file.iter_batches(batch_size=256):
                size += batch.nbytes
                _require_size(path, size)
                for row in batch.to_pylist():
                    yield next(numbers), row
    except (pyarrow.ArrowException, UnicodeDecodeError, OverflowError) as error:
        raise InputError(f"{path} is not a whole parquet file ({error}). Save or download it again.") from error
