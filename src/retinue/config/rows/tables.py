"""Rows under a header: CSV files and Excel workbooks."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from retinue.config.faults import shown
from retinue.config.rows.row import MAX_ROW_CHARACTERS, BadRow, Row, column_name, has_key, read_lines
from retinue.errors import InputError

MAX_ROWS_ABOVE_HEADER = 100
MAX_UNPACKED_BYTES = 512 * 1024 * 1024

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_USUAL_HEADINGS = ("id", "expected")
_RULE = re.compile(r"(:?-{3,}:?)?")
_QUOTED = re.compile(r'"[^"]*"')
_PLAIN_FORMAT = re.compile(r"(?P<commas>#,##)?(?P<digits>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")

Record = tuple[str, list[str]]
"""A row's place, and its cells without the spaces around them."""


def _table_rows(records: Iterator[Record], keys: Sequence[str], stray_remedy: str) -> Iterator[Row | BadRow]:
    """The rows of a table whose first record has one of `keys`."""
    header = _Header(*next(records), keys)
    has_rows = follows_gap = False
    for place, cells in records:
        if not any(cells):
            follows_gap = True
            continue
        if has_key(cells, keys):
            other = _Header(place, cells, keys)
            if other.names == header.names:
                continue
            if not has_rows and other.rank > header.rank:
                header, follows_gap = other, False  # The first was a title, or headed groups of columns.
                continue
            if other.rivals(header, follows_gap):
                raise InputError(
                    f"{place}: This row looks like a header, and so does {header.place}. "
                    "Keep one table with one header, and remove the rest."
                )
        if not has_rows and len(cells) > 1 and all(map(_RULE.fullmatch, cells)):
            continue  # The line under a Markdown table's header.
        if not has_rows:
            header.check_names_differ()
        has_rows, follows_gap = True, False
        yield header.row(place, cells, stray_remedy)


class _Header:
    def __init__(self, place: str, cells: list[str], keys: Sequence[str]) -> None:
        self.place = place
        self.headings = {position: cell for position, cell in enumerate(cells) if cell}
        self.names = {position: column_name(cell) for position, cell in self.headings.items()}
        self.key_column = next(position for position, name in self.names.items() if name in keys)
        self.known = len({*keys, *_USUAL_HEADINGS}.intersection(self.names.values()))
        self.rank = (self.known, len(self.names))

    def rivals(self, header: "_Header", follows_gap: bool) -> bool:
        """Whether this row is likelier another header than a case with the word 'input' in a cell."""
        return self.known >= header.known and (
            self.known > 1 or follows_gap or self.key_column == header.key_column
        )

    def check_names_differ(self) -> None:
        name, count = Counter(self.names.values()).most_common(1)[0]
        if count > 1:
            raise InputError(f"{self.place}: Two columns are called '{name}'. Rename one.")

    def row(self, place: str, cells: list[str], stray_remedy: str) -> Row | BadRow:
        values = {name: cells[at] if at < len(cells) else "" for at, name in self.headings.items()}
        # Columns left of the first heading are a margin, or the row numbers that pandas writes.
        for position in range(next(iter(self.headings)), len(cells)):
            if cells[position] and position not in self.headings:
                return BadRow(
                    f"{place}: This row has more cells than the header has headings: "
                    f"{cells[position][:40]!r}, in column {position + 1}, is under none. {stray_remedy}",
                    dict(islice(values.items(), 1)),  # A stray separator may have shifted any later cell.
                )
        return Row(place, values)


def _no_header(file: str, keys: Sequence[str], first_rows: Iterable[str]) -> InputError:
    start = " / ".join(islice(filter(None, first_rows), 2))[:120]
    return InputError(
        f"{file} has no column called `{keys[0]}` in its first {MAX_ROWS_ABOVE_HEADER + 1} rows"
        f"{f', which start with {start!r}' if start else ''}. Give it a header, such as: {keys[0]},expected"
    )


def csv_rows(path: Path, keys: Sequence[str]) -> Iterator[Row | BadRow]:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    lines, file = read_lines(path), shown(path)
    top = list(islice(lines, 2 * MAX_ROWS_ABOVE_HEADER))  # With room for headings of several lines.
    if not (found := _find_csv_header(top, keys)):
        raise _no_header(file, keys, map(str.strip, top))
    start, separator = found
    remedy = f"Put double quotes around text that holds {separator!r}, or give the column a heading."
    return _table_rows(_csv_records(chain(top[start:], lines), separator, file, start), keys, remedy)


def _find_csv_header(lines: list[str], keys: Sequence[str]) -> tuple[int, str] | None:
    """The index of the first row with one of `keys` as a cell, and the separator that makes it one."""
    start, alone = 0, None
    while start < len(lines[: MAX_ROWS_ABOVE_HEADER + 1]):
        readings = {separator: _first_record(lines[start:], separator) for separator in _SEPARATORS}
        headers = {separator: cells for separator, (cells, _) in readings.items() if has_key(cells, keys)}
        for separator, cells in headers.items():
            if len(cells) > 1 and (not alone or sum(map(bool, cells)) > 1):
                return start, separator
        if alone and lines[start].strip():
            break
        if headers:  # A title, or the only column, in which a comma can only be part of the text.
            alone = start, _NO_SEPARATOR
        start += max(length for _, length in readings.values())
    return alone


def _first_record(lines: list[str], separator: str) -> tuple[list[str], int]:
    """The cells of the first row, and how many lines it takes. A title may leave a quote open."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return next(csv.reader(lines[:1], delimiter=separator, skipinitialspace=True)), 1


def _csv_records(lines: Iterator[str], separator: str, file: str, skipped: int) -> Iterator[Record]:
    written: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            written.append(line)
            yield line

    def has_spaced_separator() -> bool:
        return f"{separator} " in _QUOTED.sub("", "".join(written)).rstrip()

    source = noted()
    header = next(csv.reader(source, delimiter=separator, skipinitialspace=True))
    if len(written) != _first_record(written, separator)[1]:
        raise _unpaired_quotes(f"{file}:{skipped + 1}")
    line, width, is_spaced = skipped + 1, len(header), has_spaced_separator()
    try:
        for cells in chain(
            [header], csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        ):
            if len(cells) > width and not any(cells[width:]) and not is_spaced and has_spaced_separator():
                # The comma of a sentence has pushed an empty cell past the last column.
                raise InputError(
                    f"{file}:{line}: This row has more cells than the header's {width}. "
                    f"Put double quotes around text that holds {separator!r}."
                )
            yield f"{file}:{line}", [cell.strip() for cell in cells]
            line += len(written)
            written.clear()
    except csv.Error:
        raise _unpaired_quotes(f"{file}:{line}") from None


def _unpaired_quotes(place: str) -> InputError:
    return InputError(
        f"{place}: The quotes in this row do not pair up. "
        'A quoted cell ends at its closing quote, and a quote inside it is written as "".'
    )


def workbook_rows(path: Path, keys: Sequence[str]) -> Iterator[Row | BadRow]:
    """The rows of the one visible sheet that has a header."""
    file = shown(path)
    try:
        with ExitStack() as books:
            yield from _sheet_rows(path, keys, books)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(
            f"{file} cannot be read as an Excel workbook ({error}). "
            "Save it again as .xlsx, without a password, or as CSV UTF-8."
        ) from None


def _sheet_rows(path: Path, keys: Sequence[str], books: ExitStack) -> Iterator[Row | BadRow]:
    from openpyxl import load_workbook

    @cache
    def book(data_only: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return books.enter_context(
                closing(load_workbook(path, True, data_only=data_only, keep_links=False))
            )

    file = shown(path)
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{file} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV UTF-8.")
    tables: dict[str, Iterator[Record]] = {}
    seen: list[str] = []
    for sheet in book(True).worksheets:
        if sheet.sheet_state != "visible":
            continue
        records = _sheet_records(book, sheet.title, file, keys)
        for place, cells in islice(records, MAX_ROWS_ABOVE_HEADER + 1):
            if has_key(cells, keys):
                tables[sheet.title] = chain([(place, cells)], records)
                break
            seen.append(",".join(filter(None, cells)))
    if not tables:
        raise _no_header(file, keys, seen)
    if len(tables) > 1:
        raise InputError(
            f"{file} has cases on several sheets: {', '.join(tables)}. Hide all but one, or join them."
        )
    return _table_rows(tables.popitem()[1], keys, "Give the column a heading, or empty the cell.")


def _sheet_records(
    book: Callable[[bool], Any], title: str, file: str, keys: Sequence[str]
) -> Iterator[Record]:
    def rows(data_only: bool) -> Iterator[tuple[int, Any]]:
        sheet = book(data_only)[title]
        sheet.reset_dimensions()  # Some programs state too few rows.
        yield from enumerate(sheet.iter_rows(), 1)

    formulas, is_in_table = rows(False), False
    for number, cells in rows(True):
        place = f"{file} (sheet {title}, row {number})"
        # A formula that was never calculated reads as an empty cell, so those are looked up a second time.
        if is_in_table and any(map(_may_be_uncalculated, cells)):
            written = next(row for at, row in formulas if at == number)
            for cell, formula in zip(cells, written, strict=True):
                if formula.data_type == "f" and _may_be_uncalculated(cell):
                    raise InputError(
                        f"{place}: The formula in {cell.coordinate} has no stored result. "
                        "Open the workbook in a spreadsheet program, and save it."
                    )
        texts = [_cell_text(cell.value, cell.number_format).strip() for cell in cells]
        is_in_table = is_in_table or has_key(texts, keys)
        yield place, texts


def _may_be_uncalculated(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


def _cell_text(value: Any, number_format: str | None) -> str:
    """A cell as the sheet shows it, except that dates are ISO 8601 and amounts have no currency."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number_text(value, number_format or "")
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case date() | time():
            return str(value)
    # A workbook writes control characters as _x000D_.
    text = re.sub(r"_x(00[01][0-9A-F])_", lambda found: chr(int(found[1], 16)), str(value))
    return text.replace("\r\n", "\n")


def _number_text(value: float, number_format: str) -> str:
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel keeps 15 digits.
    if not (form := _PLAIN_FORMAT.fullmatch(number_format)):
        return f"{number:f}"
    decimals = len(form["decimals"] or "")
    width = len(form["digits"]) + (decimals and decimals + 1) + (number < 0)
    with localcontext(rounding=ROUND_HALF_UP):
        text = (
            f"{number * (100 if form['percent'] else 1):0{width}{',' if form['commas'] else ''}.{decimals}f}"
        )
    return text + (form["percent"] or "")
