"""Reads and writes CSV in the dialects that spreadsheet programs use."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from hepmodels.errors import ModelError
from hepmodels.formats.file_io import parse_number
from hepmodels.model.channels import find_duplicate

_DELIMITERS = ",;\t"
_MAX_TITLE_ROWS = 100
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,eE+-]*")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


class Row(NamedTuple):
    """The non-empty cells of a row, by column name."""

    line_number: int
    cells: dict[str, str]


class CsvTable(NamedTuple):
    """A parsed table. Column names are in lower case, with underscores between words."""

    columns: list[str]
    rows: list[Row]
    delimiter: str
    numeric_columns: Collection[str]

    def parse_numbers(self, count_columns: Collection[str] = ()) -> list[dict[str, float]]:
        """Parse the non-empty cells of the numeric columns, for each row.

        In `count_columns`, 1.250 is ambiguous even if other cells establish the decimal mark.
        """
        texts = [
            {key: text for key, text in row.cells.items() if key in self.numeric_columns}
            for row in self.rows
        ]
        mark = self._detect_decimal_mark(text for row in texts for text in row.values())
        return [
            {
                key: _parse_numeric_cell(
                    text, mark, f"line {row.line_number}: {key!r}", is_count=key in count_columns
                )
                for key, text in cells.items()
            }
            for row, cells in zip(self.rows, texts, strict=True)
        ]

    def _detect_decimal_mark(self, texts: Iterable[str]) -> str | None:
        """Infer the mark from numbers that cannot have a thousands separator, such as 0.125.

        Without such a number, return "." for a comma-separated file, and otherwise None (unknown).
        """
        decimals = "".join(text for text in texts if not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text))
        marks = ",." if self.delimiter == ";" else ".,"
        default = "." if self.delimiter == "," else None
        return next((mark for mark in marks if mark in decimals), default)


def _parse_numeric_cell(text: str, mark: str | None, location: str, *, is_count: bool) -> float:
    if (is_count or mark is None) and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
        raise ModelError(
            f"{location}: {text!r} is ambiguous; write {text[:-4]}{text[-3:]} if {text[-4]!r} is a "
            f"thousands separator, or {text}0 if it is the decimal mark"
        )
    if mark and ("." if mark == "," else ",") in text:
        raise ModelError(
            f"{location}: {text!r:.40} is ambiguous; write numbers with {mark!r} "
            "as the decimal mark and no thousands separator"
        )
    return parse_number(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"), location)


def parse_csv_table(
    text: str,
    is_header: Callable[[list[str]], bool],
    header_hint: str,
    get_numeric_columns: Callable[[list[str]], Collection[str]],
) -> CsvTable:
    """Parse the table whose header is the first row that satisfies `is_header`.

    `header_hint` describes that row in the error message. `get_numeric_columns` selects the numeric
    columns from the non-empty column names.
    """
    syntax_errors = []
    for delimiter in _DELIMITERS:
        records = _read_records(text, delimiter)
        try:
            header = _find_header(records, is_header)
        except ModelError as error:  # The text may be valid with another delimiter.
            syntax_errors.append(error)
            continue
        if header:
            columns = [normalize_column_name(cell) for cell in header.cells]
            numeric_columns = get_numeric_columns([name for name in columns if name])
            indices = [index for index, name in enumerate(columns) if name in numeric_columns]
            _check_merged_rows(header, indices, delimiter)
            rows = []
            for record in records:
                _check_merged_rows(record, indices, delimiter)
                rows.append(_build_row(record.line_number, columns, record.cells))
            return _build_table(columns, rows, delimiter, numeric_columns)
    if syntax_errors:
        raise syntax_errors[0]
    raise ModelError(
        f"has no header row with {header_hint}, separated by commas, semicolons or tabs"
    )


class _Record(NamedTuple):
    """The unprocessed cells of a CSV record, its lines, and the number of the first line."""

    line_number: int
    cells: list[str]
    lines: list[str]


def _create_reader(lines: list[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")


def _read_records(text: str, delimiter: str) -> Iterator[_Record]:
    # `strict=True` would also reject a space after a closing quote. An appended empty line detects
    # an unclosed quote instead: it is an empty record unless it is inside a quoted cell.
    lines = [*io.StringIO(text, newline=""), "\n"]
    reader = _create_reader(lines, delimiter)
    line_number = 1
    try:
        for cells in reader:
            if cells and reader.line_num == len(lines):
                raise ModelError(f"line {line_number} has an unclosed quote")
            yield _Record(line_number, cells, lines[line_number - 1 : reader.line_num])
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ModelError(f"line {line_number}: {error}; check for an unclosed quote") from None


def _find_header(
    records: Iterator[_Record], is_header: Callable[[list[str]], bool]
) -> _Record | None:
    for record in islice(records, _MAX_TITLE_ROWS):
        if is_header([normalize_column_name(cell) for cell in record.cells]):
            return record
    return None


def _check_merged_rows(record: _Record, numeric_indices: list[int], delimiter: str) -> None:
    """Reject a multi-line record whose lines, parsed separately, give more data rows than it does.

    It is valid CSV, but results from an unclosed quote that a quote in a later row terminates.
    """
    if len(record.lines) == 1:
        return

    def is_data_row(cells: list[str]) -> bool:
        texts = (cells[index].strip() for index in numeric_indices if index < len(cells))
        # Every model and histogram bin takes at least two numbers.
        return sum(bool(_NUMBER_PATTERN.fullmatch(text)) for text in texts) >= 2

    row_count = sum(
        is_data_row(line.replace('"', "").split(delimiter))
        or is_data_row(next(_create_reader([line], delimiter)))
        for line in record.lines
    )
    if row_count > is_data_row(record.cells):
        raise ModelError(
            f"line {record.line_number} has an unclosed quote: its cell extends to line "
            f"{record.line_number + len(record.lines) - 1} and contains a data row; close the "
            "quote or, if it is one cell, remove its line breaks"
        )


def normalize_column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def _build_row(line_number: int, columns: list[str], cells: list[str]) -> Row:
    cells = [cell.strip() for cell in cells]
    if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
        return Row(line_number, {})
    if any(cell for cell, name in zip(cells, columns, strict=False) if not name):
        raise ModelError(f"line {line_number} has a value in a column without a name")
    if any(cells[len(columns) :]) or any(columns[len(cells) :]):
        raise ModelError(
            f"line {line_number} has {len(cells)} cells, the header has {len(columns)}"
        )
    return Row(
        line_number, {name: cell for name, cell in zip(columns, cells, strict=False) if cell}
    )


def _build_table(
    columns: list[str], rows: list[Row], delimiter: str, numeric_columns: Collection[str]
) -> CsvTable:
    named_columns = [name for name in columns if name]
    if duplicate := find_duplicate(named_columns):
        raise ModelError(f"the column {duplicate!r} is given twice")
    if not (nonempty_rows := [row for row in rows if row.cells]):
        raise ModelError("has no rows below its header")
    return CsvTable(named_columns, nonempty_rows, delimiter, numeric_columns)


def format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format `rows` as CSV. Prefix an apostrophe to strings that a spreadsheet would evaluate."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = dict.fromkeys(name for row in rows for name in row)
    writer.writerow(map(_escape_csv_formula, columns))
    writer.writerows([_escape_csv_formula(row.get(name)) for name in columns] for row in rows)
    return text.getvalue()


def _escape_csv_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
