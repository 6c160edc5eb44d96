"""Reads rows, one at a time, from CSV, Excel, JSON, JSON Lines or YAML."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from retinue.config.faults import shown
from retinue.config.files import missing
from retinue.config.rows.documents import json_rows, yaml_rows
from retinue.config.rows.row import BadRow, Row, column_name
from retinue.config.rows.tables import csv_rows, workbook_rows
from retinue.errors import InputError

__all__ = ["BadRow", "Row", "column_name", "read_rows", "rows_or_faults"]

_READERS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_rows),
    **dict.fromkeys((".yaml", ".yml"), yaml_rows),
    **dict.fromkeys((".xlsx", ".xlsm"), workbook_rows),
}
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


def read_rows(path: Path, keys: Sequence[str] = ("input",)) -> Iterator[Row]:
    """The rows of a file, in the format that its name gives. Any unknown format is read as CSV.

    A fault raises `InputError` when its row is reached. To refuse a bad file before any work, read it twice.

    Args:
        path: The file.
        keys: Column names, as `column_name` spells them. One of them tells a table's header from a title, and
            a list of rows from other lists. Whether each row has one is for the caller to check.
    """
    for row in rows_or_faults(path, keys):
        if isinstance(row, BadRow):
            raise row
        yield row


def rows_or_faults(path: Path, keys: Sequence[str]) -> Iterator[Row | BadRow]:
    """Like `read_rows`, but a fault that spoils only one row takes that row's place."""
    suffix, file = path.suffix.lower(), shown(path)
    try:
        if not path.is_file():
            raise InputError(missing("file of cases", path))
        if suffix in _OTHER_SPREADSHEETS:
            raise InputError(
                f"{file} is a kind of spreadsheet that is not read. Save it as .xlsx or CSV UTF-8."
            )
        yield from _READERS.get(suffix, csv_rows)(path, keys)
    except UnicodeError:
        raise InputError(
            f"{file} is not UTF-8 text. Save it as UTF-8; in Excel, as CSV UTF-8 or .xlsx."
        ) from None
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
