"""Rows as objects: JSON, JSON Lines and YAML. Lists are read an item at a time."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TextIO

from pydantic_core import from_json

from retinue.config.faults import shown
from retinue.config.rows.row import MAX_ROW_CHARACTERS, BadRow, Row, has_key, read_lines, too_large
from retinue.config.tree import MAX_DEPTH
from retinue.errors import InputError

_CHUNK = 64 * 1024
_EXAMPLE = '{"input": "...", "expected": "..."}'
_NOT_SPACE = re.compile(r"\S")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class _Cursor(Protocol):
    """A position in a document. After each step of `each`, read or walk the value that it is at."""

    not_a_row: str

    def each(self, kind: str) -> Iterator[Any]:
        """Walk the file's "documents", a "list" by number from 1, or a "mapping" by key."""

    def kind(self) -> str:
        """Whether the next value is a "list", a "mapping" or "other"."""

    def is_anchored(self) -> bool:
        """Whether later values may refer to the next one, which must then be read whole."""

    def place(self, item: int | None = None) -> str: ...

    def value(self) -> Any: ...


def _document_rows(cursor: _Cursor, keys: Sequence[str]) -> Iterator[Row]:
    for _ in cursor.each("documents"):
        if cursor.kind() == "mapping":
            yield from _mapping_rows(cursor, keys)
        elif cursor.kind() == "list":
            yield from (_row(cursor, *item) for item in _items(cursor))
        elif (item := (cursor.place(), cursor.value()))[1] is not None:
            yield _row(cursor, *item)


def _items(cursor: _Cursor) -> Iterator[tuple[str, Any]]:
    return ((cursor.place(number), cursor.value()) for number in cursor.each("list"))


def _row(cursor: _Cursor, place: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{place}: {cursor.not_a_row}")
    return Row(place, value)


def _mapping_rows(cursor: _Cursor, keys: Sequence[str]) -> Iterator[Row]:
    """The rows of the list that a mapping wraps, or else the mapping as one row."""
    place, values = cursor.place(), dict[str, Any]()
    wrapped: str | None = None
    likeliest: Row | None = None
    is_row = False
    for key in cursor.each("mapping"):
        is_row = is_row or has_key([key], keys)
        if key in values:
            raise InputError(f"{cursor.place()}: Duplicate key '{key}'. Write the cases as a list.")
        if is_row and wrapped:
            raise InputError(f"{place}: This has both `{key}` and a list of cases, `{wrapped}`. Remove one.")
        if is_row or cursor.kind() != "list" or cursor.is_anchored():
            values[key] = cursor.value()
            continue
        items = _items(cursor)
        first = list(islice(items, 1))
        if first and isinstance(first[0][1], dict):
            likeliest = likeliest or Row(*first[0])
            if has_key(first[0][1], keys):
                if wrapped:
                    raise InputError(f"{place}: Both `{wrapped}` and `{key}` are lists of cases. Keep one.")
                wrapped = key
                yield from (_row(cursor, *item) for item in chain(first, items))
                continue
        values[key] = [value for _, value in chain(first, items)]
    if is_row:
        yield _by_row(Row(place, values))
    elif not wrapped and (likeliest or [] not in values.values()):
        yield likeliest or Row(place, values)  # The caller names the key that it lacks.


def _by_row(row: Row) -> Row:
    """Refuse a whole table that is stored by column, as pandas does by default."""
    first, *others = row.values.values()
    if isinstance(first, dict):
        is_table = "0" in first and all(
            isinstance(each, dict) and each.keys() == first.keys() for each in others
        )
    else:
        is_table = bool(others) and all(
            isinstance(each, list) and len(each) == len(first) > 1 and isinstance(each[0], str | int | float)
            for each in (first, *others)
        )
    if is_table:
        raise InputError(
            f"{row.place}: This holds columns, not cases. Write an object for each case; "
            'in pandas, use orient="records".'
        )
    return row


def json_rows(path: Path, keys: Sequence[str]) -> Iterator[Row | BadRow]:
    with path.open(encoding="utf-8-sig") as stream:
        cursor = _JsonCursor(stream, shown(path))
        is_named_lines = path.suffix.lower() != ".json" and cursor.kind() != "list"
        if is_named_lines or cursor.starts_with_a_line_of(keys):
            yield from _json_lines(path)
        else:
            yield from _document_rows(cursor, keys)


def _json_lines(path: Path) -> Iterator[Row | BadRow]:
    file, remedy = shown(path), f"Write one whole object on each line, such as {_EXAMPLE}."
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            values = from_json(line.rstrip(), allow_inf_nan=False)
        except ValueError as error:
            cause = str(error).replace(" line 1 ", " ")
            yield BadRow(f"{file}:{number}: This is not JSON: {cause}. {remedy}")
            continue
        if isinstance(values, dict):
            yield Row(f"{file}:{number}", values)
        else:
            yield BadRow(f"{file}:{number}: This is not a JSON object. {remedy}")


class _JsonCursor:
    not_a_row = f"This is not a JSON object. Write a list of objects, such as [{_EXAMPLE}]."

    def __init__(self, stream: TextIO, file: str) -> None:
        self._stream, self._file = stream, file
        self._text, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder(parse_int=str)

    def starts_with_a_line_of(self, keys: Sequence[str]) -> bool:
        """Whether this is JSON Lines: a row on its first line, and more after it."""
        self._peek()
        line, _, rest = self._text[self._at :].partition("\n")
        try:
            first = from_json(line)
        except ValueError:
            return False
        return isinstance(first, dict) and has_key(first, keys) and bool(rest.strip())

    def each(self, kind: str) -> Iterator[Any]:
        if kind == "documents":
            yield from iter(self._peek, "")
            return
        end, count = "]" if kind == "list" else "}", 0
        self._move(self._at + 1)
        while self._peek() != end:
            if count:
                self._take(",", f"expected `,` or `{end}`")
                if self._peek() == end:
                    raise self._fault("trailing comma")
            count += 1
            yield count if kind == "list" else self._key()
        self._move(self._at + 1)

    def kind(self) -> str:
        return {"[": "list", "{": "mapping"}.get(self._peek(), "other")

    def is_anchored(self) -> bool:
        return False

    def place(self, item: int | None = None) -> str:
        return f"{self._file} (item {item})" if item else f"{self._file}:{self._line}"

    def value(self) -> Any:
        self._peek()
        end = self._end_of_value()
        try:
            # Unlike the standard parser, this one refuses NaN and half an emoji, which no journal could hold.
            value = from_json(self._text[self._at : end], allow_inf_nan=False)
        except ValueError as error:
            raise self._fault(f"{str(error).partition(' at line ')[0]} in the value that starts") from None
        self._move(end)
        return value

    def _end_of_value(self) -> int:
        while True:
            try:
                end = self._decoder.raw_decode(self._text, self._at)[1]
                if not self._is_near_the_end(end) or not self._read_more():
                    return end
            except json.JSONDecodeError as error:
                may_be_cut = self._is_near_the_end(error.pos) or error.msg.startswith("Unterminated")
                if not may_be_cut or not self._read_more():
                    self._move(error.pos)
                    raise self._fault(error.msg.lower().removesuffix(" at")) from None
            except RecursionError:
                raise self._fault("values are nested too deep") from None

    def _is_near_the_end(self, position: int) -> bool:
        """Whether a number, word or escape at this position may go on in what is not read yet."""
        return position > len(self._text) - 16

    def _key(self) -> str:
        if self._peek() != '"':
            raise self._fault("expected a key in double quotes")
        key: str = self.value()
        self._take(":", "expected `:`")
        return key

    def _take(self, character: str, otherwise: str) -> None:
        if self._peek() != character:
            raise self._fault(otherwise)
        self._move(self._at + 1)

    def _peek(self) -> str:
        """Skip spaces, and return the next character, or nothing at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move(len(self._text))
            if not self._read_more():
                return ""
        self._move(found.start())
        return found[0]

    def _move(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        unread = len(self._text) - self._at
        if unread > MAX_ROW_CHARACTERS:
            raise too_large(self.place())
        if "\0" in (more := self._stream.read(max(_CHUNK, unread))):
            raise UnicodeError
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fault(self, cause: str) -> InputError:
        return InputError(
            f"{self._file}: This is not JSON: {cause} at line {self._line}. "
            f"Write a list of objects, such as [{_EXAMPLE}]."
        )


def yaml_rows(path: Path, keys: Sequence[str]) -> Iterator[Row]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    file = shown(path)
    try:
        with path.open(encoding="utf-8-sig") as stream:
            yield from _document_rows(_YamlCursor(YAML(typ="safe", pure=True).parse(stream), file), keys)
    except MarkedYAMLError as error:
        raise InputError(
            f"{file}:{(error.problem_mark or error.context_mark).line + 1}: This is not valid YAML: "
            f"{error.problem}. Indent with spaces, and put quotes around text that holds ': '."
        ) from None
    except (ReaderError, UnicodeError):
        raise UnicodeError from None
    except (AssertionError, ValueError, OverflowError) as error:  # A bad %YAML line or \U escape.
        raise InputError(f"{file}: This is not valid YAML: {error}.") from None


class _YamlCursor:
    not_a_row = "This is not a mapping. Start each case with `- input: ...`."

    def __init__(self, events: Iterator[Any], file: str) -> None:
        self._events, self._file = events, file
        self._event = next(events)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def each(self, kind: str) -> Iterator[Any]:
        self._take()
        while not type(self._event).__name__.endswith("EndEvent"):
            if kind == "documents":
                self._take()
                yield None
                self._take()
            else:
                yield self._key() if kind == "mapping" else None
        self._take()

    def kind(self) -> str:
        return {"SequenceStartEvent": "list", "MappingStartEvent": "mapping"}.get(
            type(self._event).__name__, "other"
        )

    def is_anchored(self) -> bool:
        return bool(self._event.anchor)

    def place(self, item: int | None = None) -> str:
        return f"{self._file}:{self._event.start_mark.line + 1}"

    def value(self) -> Any:
        self._size = 0
        return self._build(0)

    def _build(self, depth: int) -> Any:
        event, kind, size_before = self._event, self.kind(), self._size
        if depth > MAX_DEPTH:
            raise InputError(f"{self.place()}: Values are nested more than {MAX_DEPTH} deep. Flatten them.")
        if type(event).__name__ == "AliasEvent":
            if event.anchor not in self._anchors:
                raise InputError(f"{self.place()}: *{event.anchor} names no value. Write the value out.")
            value, size = self._anchors[event.anchor]
            self._count(size)
            self._take()
            return value
        self._count(16 + len(getattr(event, "value", "")))
        if kind == "list":
            value = [self._build(depth + 1) for _ in self.each(kind)]
        elif kind == "mapping":
            value = self._mapping(depth)
        else:
            value = _scalar(self._take(), is_cell=depth <= 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        place, own = self.place(), dict[str, Any]()
        for key in self.each("mapping"):
            if key in own:
                raise InputError(f"{self.place()}: Duplicate key '{key}'. Start each case with a dash.")
            own[key] = self._build(depth + 1)
        merged = own.pop("<<", [])
        sources = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(source, dict) for source in sources):
            raise InputError(f"{place}: '<<' takes a mapping or a list of them, as in <<: *base.")
        return {key: value for source in (*reversed(sources), own) for key, value in source.items()}

    def _key(self) -> str:
        if not hasattr(self._event, "value"):
            raise InputError(
                f'{self.place()}: A key must be text. Put quotes around a value that starts with "{{".'
            )
        return str(self._take().value)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_ROW_CHARACTERS:
            raise too_large(self.place())

    def _take(self) -> Any:
        event, self._event = self._event, next(self._events, self._event)
        return event


def _scalar(event: Any, is_cell: bool) -> Any:
    """A scalar's value. In a cell, a number whose spelling would be lost, such as 1.10, stays text."""
    # JSON writes an emoji as two escapes, which YAML leaves as two halves.
    text: str = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if event.style or event.tag:
        return text
    if _NUMBER.fullmatch(text) and math.isfinite(number := json.loads(text)):
        return text if is_cell and str(number) != text else number
    return _WORDS.get(text.lower(), text)
