"""A row, and what the readers of every format share."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from retinue.config.faults import shown
from retinue.errors import InputError

MAX_ROW_CHARACTERS = 64 * 1024 * 1024


class Row(NamedTuple):
    place: str
    """The file, and the line, row or item."""
    values: dict[str, Any]
    """By heading, as it is written."""


class BadRow(InputError):
    """A fault of one row, after which the file can still be read. Readers yield it, and do not raise it."""

    def __init__(self, message: str, values: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.values = values or {}
        """What could be read of it, by heading."""


def column_name(heading: str) -> str:
    """A heading in lower case, with `_` for its spaces and line breaks."""
    return "_".join(heading.lower().split())


def has_key(headings: Iterable[str], keys: Sequence[str]) -> bool:
    return any(column_name(heading) in keys for heading in headings)


def too_large(place: str) -> InputError:
    return InputError(f"{place}: This row is over {MAX_ROW_CHARACTERS:,} characters. Shorten or remove it.")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file. One that is too long is refused before it is read whole."""
    with path.open(encoding="utf-8-sig") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
            if "\0" in line:
                raise UnicodeError
            if len(line) > MAX_ROW_CHARACTERS:
                raise too_large(f"{shown(path)}:{number}")
            yield line
