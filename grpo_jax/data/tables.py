"""CSV, TSV, Excel, JSON, JSONL and parquet files as numbered rows, with every value left as it was typed."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from grpo_jax.data.workbooks import read_sheets
from grpo_jax.errors import InputError, require

MAX_FILE_BYTES = 1_000_000_000
MAX_ROWS = 2_000_000
MAX_CELL_CHARACTERS = 1_000_000
HEADER_SEARCH_LINES = 50

Row = dict[str, Any]
_Numbered = Iterator[tuple[int, "Row | BadRow"]]

_TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt")
_JSON_FILES = (".json", ".jsonl", ".ndjson")
_JSON_CURE = "Look for a missing end, a trailing comma, a comment or a code fence"
_NOT_SPACE = re.compile(r"\S")
_SPANS_LINES = re.compile(r'\A\s*\[|^[ \t]*"', re.M)


class MissingHeader(InputError):
    pass


class BadRow(InputError):
    """Stands in the place of a row that cannot be parsed, where those after it can."""


class NumberText(str):
    """A JSON number, as it was typed."""

    __slots__ = ()


def read_rows(path: Path, is_header: Callable[[list[str]], bool], *, needs: str = "") -> list[tuple[int, Row]]:
    """As `scan_table`, keyed by lower-cased column name. A bad row is refused."""
    rows = []
    for number, row in scan_table(path, is_header, needs=needs):
        if isinstance(row, BadRow):
            raise InputError(f"{path}, row {number}: {row}")
        rows.append((number, {name.lower(): value for name, value in row.items()}))
    return rows


def scan_table(
    path: Path, is_header: Callable[[list[str]], bool], *, needs: str = ""
) -> list[tuple[int, Row | BadRow]]:
    """Each row that is not blank, with a number that no other has.

    The number is a spreadsheet's row for a table, the line for JSONL and the position for JSON and parquet. Numbers
    in JSON stay text. `needs` describes the header to a user whose file has none.
    """
    suffix = path.suffix.lower()
    require(path.is_file(), f"{path} is {'a folder, not a file' if path.is_dir() else 'not there: check the path'}.")
    require(
        suffix in (*_TEXT_TABLES, *_JSON_FILES, ".xlsx", ".parquet"),
        f"{path}: cannot read this kind of file. Save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet.",
    )
    try:
        _require_size(path, path.stat().st_size)
        if suffix == ".parquet":
            rows = _parquet_rows(path)
        elif suffix == ".xlsx":
            rows = _workbook_rows(path, is_header, needs)
        elif suffix in _JSON_FILES:
            rows = _json_rows(path, _read_text(path), is_header)
        else:
            rows = _delimited_rows(path, _read_text(path), is_header, needs)
        numbered = list(itertools.islice(rows, MAX_ROWS + 1))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    require(len(numbered) <= MAX_ROWS, f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")
    return [
        (number, row)
        for number, row in numbered
        if isinstance(row, BadRow) or any(value not in (None, "") for value in row.values())
    ]


def _require_size(path: Path, size: int) -> None:
    require(size <= MAX_FILE_BYTES, f"{path} holds more than {MAX_FILE_BYTES:,} bytes. Use a part of it.")


def _read_text(path: Path) -> str:
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    require(text.strip(), f"{path} is empty.")
    require(
        "\0" not in text and not decoded.contains_replacement_characters,
        f"{path} is not a text file: it holds NUL or undecodable bytes. Save it as UTF-8 text.",
    )
    return text


def _column_names(path: Path, number: int, cells: Iterable[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    seen = set()
    for name in filter(None, _lowered(names)):
        if name in seen:
            raise InputError(f"{path}, row {number}: two columns are named {name!r}. Rename or remove one.")
        seen.add(name)
    return names


def _lowered(cells: Iterable[object]) -> list[str]:
    return [str(cell).lower() for cell in cells]


def _delimited_rows(path: Path, text: str, is_header: Callable[[list[str]], bool], needs: str) -> _Numbered:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = io.StringIO(text, newline=None)
    number, delimiter, header = _find_header(path, lines, is_header, needs)
    names = _column_names(path, number, header)
    while names and not names[-1]:
        names.pop()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            number += 1
            cells = [cell.strip() for cell in cells]
            if any(cells[len(names) :]):
                hint = f"Put double quotes around a value that holds {delimiter!r}."
                yield number, BadRow(f"{len(cells)} cells under {len(names)} column names. {hint}")
            elif any(cells) and _lowered(cells[: len(names)]) != _lowered(names):
                yield number, {name: cell for name, cell in itertools.zip_longest(names, cells, fillvalue="") if name}
    except csv.Error as error:
        if "field limit" in str(error):
            hint = f"a cell is longer than {MAX_CELL_CHARACTERS:,} characters. Shorten it, or close its double quote"
        else:
            hint = 'a double quote is out of place. Quote the whole value, and write a quote inside it as ""'
        raise InputError(f"{path}, row {number + 1}: {hint}.") from error


def _find_header(
    path: Path, lines: Iterator[str], is_header: Callable[[list[str]], bool], needs: str
) -> tuple[int, str, list[str]]:
    """The separator is the one that makes a header of some line, so no statistics of the data can mislead it."""
    first = ""
    for number, line in enumerate(itertools.islice(lines, HEADER_SEARCH_LINES), start=1):
        first = first or line.strip()
        for delimiter in sorted(",\t;|", key=line.count, reverse=True):
            cells = next(csv.reader([line[:MAX_CELL_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])
            if is_header([cell.strip().lower() for cell in cells]):
                return number, delimiter, cells
    raise MissingHeader(
        f"{path}: no header in the first {HEADER_SEARCH_LINES} lines; the file begins {first[:80]!r}. "
        f"Add a line that names {needs or 'the columns'}, separated by commas, tabs, semicolons or bars."
    )


def _workbook_rows(path: Path, is_header: Callable[[list[str]], bool], needs: str) -> _Numbered:
    found = None
    for title, rows in read_sheets(path, MAX_FILE_BYTES):
        numbered = enumerate(rows, start=1)
        heads = ((n, [str(cell) for cell in cells]) for n, cells in itertools.islice(numbered, HEADER_SEARCH_LINES))
        if header := next(((number, cells) for number, cells in heads if is_header(_lowered(cells))), None):
            require(
                not found, f"{path}: the sheets {found!r} and {title!r} both hold a table. Save one as its own file."
            )
            found, names = title, _column_names(path, *header)
            for number, cells in numbered:
                require(number <= MAX_ROWS + HEADER_SEARCH_LINES, f"{path} has more than {MAX_ROWS:,} rows.")
                if any(cells) and _lowered(cells[: len(names)]) != _lowered(names):
                    yield (
                        number,
                        {name: cell for name, cell in itertools.zip_longest(names, cells, fillvalue="") if name},
                    )
    if not found:
        raise MissingHeader(
            f"{path}: no sheet has a header in its first {HEADER_SEARCH_LINES} rows. "
            f"Add one that names {needs or 'the columns'}.",
        )


def _json_rows(path: Path, text: str, is_header: Callable[[list[str]], bool]) -> _Numbered:
    lines = text if "\n" in text else text.replace("\r", "\n")
    values = list(itertools.islice(_json_values(path, lines), MAX_ROWS + 1))
    if len(values) == 1 and (records := _records_within(values[0][1], is_header)) is not None:
        values = list(enumerate(records, start=1))
    elif len(dict(values)) < len(values):  # Rows that share a line go by their positions.
        values = list(enumerate((value for _, value in values), start=1))
    for number, value in values:
        if isinstance(value, dict):
            yield number, dict(zip(_column_names(path, number, value), value.values(), strict=True))
        elif isinstance(value, BadRow):
            yield number, value
        else:
            yield number, BadRow('a row must be an object with named fields, such as {"id": ...}.')


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Every top-level value with its line, which covers JSON and JSONL under either suffix."""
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
    """Each line on its own, so that one fault hides no other."""
    for number, line in enumerate(text.split("\n"), start=first):
        if line.strip():
            try:
                yield number, decoder.decode(line)
            except (ValueError, RecursionError) as error:
                yield number, BadRow(_json_fault(error))


def _json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        hint = "Write each backslash twice" if "escape" in error.msg else _JSON_CURE
        return f"not valid JSON ({error.msg.removesuffix(' at')}). {hint}."
    return "the JSON is nested too deeply. Flatten it." if isinstance(error, RecursionError) else str(error)


def _object(pairs: list[tuple[str, Any]]) -> Row:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise InputError(f"an object has the field {name!r} twice. Remove one.")
    return fields


def _records_within(document: Any, is_header: Callable[[list[str]], bool]) -> list[Any] | None:
    """The rows of a file that is one JSON value: a list, an object around one list, or pandas' object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    # A lone row may hold a list of objects too: the messages of a chat, or its choices.
    if len(tables) == 1 and "role" not in tables[0][0]:
        is_row = is_header(_lowered(document)) and not is_header(_lowered(tables[0][0]))
        if not (is_row and any(isinstance(value, str) for value in values)):
            return tables[0]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(key.isdigit() for key in values[0]):
            return [{name: column[key] for name, column in document.items()} for key in values[0]]
        return [{"id": key, **row} for key, row in document.items()]
    return None


def _parquet_rows(path: Path) -> _Numbered:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _require_size(path, sum(group.total_byte_size for group in groups))
            names = _column_names(path, 1, file.schema_arrow.names)
            numbers, size = itertools.count(1), 0
            for batch in file.iter_batches(batch_size=256):
                size += batch.nbytes
                _require_size(path, size)
                for row in batch.rename_columns(names).to_pylist():
                    yield next(numbers), row
    except (pyarrow.ArrowException, UnicodeDecodeError, OverflowError) as error:
        raise InputError(f"{path} is not a whole parquet file ({error}). Save or download it again.") from error
