"""Reads whatever a tool returned as plain data: all of it, or an error, and never a print of it."""

import asyncio
import dataclasses
import inspect
import io
import json
import math
import re
from collections.abc import AsyncIterable, Generator, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from contextlib import closing, suppress
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from retinue.config.schema import Agent
from retinue.errors import ToolError
from retinue.tools.base import Content, ToolResult
from retinue.tools.threads import in_thread

MAX_CHARACTERS = 32_000_000
MAX_DEPTH = 100

_CONVERTERS = ("to_dicts", "to_pylist", "as_py", "toarray", "tolist", "to_list", "to_dict", "as_dict")
"""The methods by which Polars, Arrow, SciPy, NumPy, PyTorch and many SDKs give up their data."""
_ADDRESS = re.compile(r" at 0x[0-9a-f]+>", re.IGNORECASE)
_PREVIEW = re.compile(r"\n|\.\.\.|…")
_CLOSED = object()
_PLAIN = {str, int, float, bool, type(None), list, dict}
_write_plain = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Unreadable(ToolError):
    """A value cannot be read whole."""

    cause: str
    """Goes on from a subject, as in "holds bytes that are not text"."""


def as_content(value: Any) -> Content:
    """Text as it is, parts with a picture as they are, and anything else as JSON."""
    text = value if isinstance(value, str) else _as_json(value)
    if len(text) > MAX_CHARACTERS:
        raise _too_large()
    return value if _has_an_image(value) else text


class ResultReader:
    """Reads one result. Generators and cursors are used up, so this belongs under the tool's timeout."""

    def __init__(self) -> None:
        self._room = MAX_CHARACTERS
        self._is_stopped = False

    def data(self, value: Any) -> Any:
        """The value as dicts, lists, text and numbers. Blocks."""
        return self._data(value, 0)

    def stop(self) -> None:
        """Nobody waits for the result any more, so a thread that still reads it should give up."""
        self._is_stopped = True

    def read_now(self, value: Any) -> Any:
        """Blocks. What only the event loop can read is handed back as it is, for `finish`."""
        if self._takes_as_it_is(value) or isinstance(value, Agent) or _is_async(value):
            return value
        if isinstance(value, ToolResult):
            return dataclasses.replace(value, content=self.read_now(value.content))
        data = self.data(value)
        # Text goes out bare, but a date in its quotes.
        return value if isinstance(data, str) and not isinstance(value, io.IOBase) else data

    async def finish(self, value: Any) -> Any:
        """Read what `read_now` had to leave."""
        content = value.content if isinstance(value, ToolResult) else value
        return await self.read(value) if type(content) not in _PLAIN and _is_async(content) else value

    async def read(self, value: Any) -> Any:
        """Read a value that was made on the event loop, without blocking the loop."""
        if self._takes_as_it_is(value):
            return value
        if inspect.isawaitable(value):
            return await self.read(await value)
        if isinstance(value, ToolResult):
            return dataclasses.replace(value, content=await self.read(value.content))
        if _is_async(value):
            return await self._drain(value)
        if isinstance(value, Agent):
            return value
        return await in_thread(lambda: self.read_now(value))

    async def _drain(self, source: AsyncIterable[Any]) -> list[Any]:
        items, iterator = [], aiter(source)
        try:
            async for item in iterator:
                items.append(await self.read(item))
                await asyncio.sleep(0)  # One that never awaits could not be timed out otherwise.
        finally:
            if close := getattr(iterator, "aclose", None):
                await close()
        return items

    def _takes_as_it_is(self, value: Any) -> bool:
        """Most results are JSON already, which Python's own writer can tell quickly and with no effect."""
        if type(value) not in _PLAIN:
            return False
        try:
            size = len(value if isinstance(value, str) else _write_plain(value))
        except (TypeError, ValueError, RecursionError):
            return False
        self._spend(size)
        return True

    def _spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0 or self._is_stopped:
            raise _too_large()

    def _data(self, value: Any, depth: int) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            self._spend(len(str(value)) + (depth > 0))
            return value
        if depth > MAX_DEPTH:
            raise _unreadable(f"holds itself, or is nested more than {MAX_DEPTH} deep")
        if isinstance(value, Mapping):
            return self._object(list(value.items()), depth)
        if isinstance(value, io.StringIO | io.BytesIO):
            return self._data(value.getvalue(), depth)
        if isinstance(value, list | tuple | Set | Iterator):
            return self._array(value, depth)
        if isinstance(value, Agent):
            raise _unreadable(
                "holds an Agent among other things", "To hand off, it must return the Agent alone"
            )
        if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
            return None
        if _is_plain_dataclass(value):
            return self._object(
                _attributes(value, (field.name for field in dataclasses.fields(value))), depth
            )
        room = self._room
        try:
            data = to_jsonable_python(
                value, by_alias=True, fallback=lambda part: self._foreign(part, depth + 1)
            )
        except UnicodeDecodeError:
            raise _unreadable(
                "holds bytes that are not text", "It should return them as Base64, or save them"
            ) from None
        self._room = room
        self._spend(len(to_json(data)))
        return data

    def _foreign(self, value: Any, depth: int) -> Any:
        """A value of a type that pydantic does not know. Libraries are told by their methods."""
        kind = type(value)
        if isinstance(shape := getattr(value, "shape", None), tuple) and math.prod(shape) > MAX_CHARACTERS:
            raise _too_large()
        if hasattr(kind, "iloc"):
            return self._pandas(value, depth)
        if (opened := _opened(value)) is not _CLOSED:
            return self._data(opened, depth)
        if inspect.getattr_static(kind, "__str__") is not object.__str__:
            if _is_whole(text := str(value), kind):
                return self._data(text, depth)
        elif hasattr(kind, "keys") and hasattr(kind, "__getitem__") and isinstance(value, Sequence):
            return self._object(zip(value.keys(), value, strict=True), depth)  # type: ignore[attr-defined]
        elif hasattr(kind, "_fields") and isinstance(value, Sequence):
            return self._object(zip(value._fields, value, strict=True), depth)  # type: ignore[attr-defined]
        elif hasattr(kind, "keys") and hasattr(kind, "items"):
            return self._object(value.items(), depth)
        elif isinstance(value, Sequence | MappingView) or inspect.isfunction(getattr(kind, "__iter__", None)):
            return self._array(value, depth)
        elif names := _public_record(value):
            return self._object(_attributes(value, names), depth)
        raise _unreadable(f"holds an object of the type {kind.__name__}, which has no JSON form")

    def _pandas(self, table: Any, depth: int) -> Any:
        is_labelled = any(table.index.names) or list(table.index) != list(range(len(table)))
        if table.ndim == 1:
            return self._object(table.items(), depth) if is_labelled else self._array(table, depth)
        if is_labelled:
            table = table.reset_index(allow_duplicates=True)
        columns, rows = list(table.columns), table.itertuples(index=False, name=None)
        return [self._object(zip(columns, row, strict=True), depth + 1) for row in rows]

    def _array(self, items: Iterable[Any], depth: int) -> list[Any]:
        self._spend(2)
        if not isinstance(items, Generator):
            return [self._data(item, depth + 1) for item in items]
        with closing(_with_return_value(items)) as all_items:
            return [self._data(item, depth + 1) for item in all_items]

    def _object(self, items: Iterable[tuple[Any, Any]], depth: int) -> Any:
        """Pairs, if a key comes twice, as the columns of a join do."""
        self._spend(2)
        pairs = [[_as_key(self._data(key, depth + 1)), self._data(item, depth + 1)] for key, item in items]
        mapping = dict(pairs)
        return mapping if len(mapping) == len(pairs) else pairs


def _opened(value: Any) -> Any:
    """What an array, table or ORM object holds, in simpler types."""
    kind = type(value)
    dtype = getattr(value, "dtype", None)
    if names := getattr(dtype, "names", None):  # NumPy's records
        return list(value) if value.ndim else {name: value[name] for name in names}
    if getattr(dtype, "kind", None) in ("M", "m"):  # NumPy would give nanoseconds as bare numbers.
        return value.astype(str).tolist()
    if hasattr(kind, "__mapper__"):  # SQLAlchemy
        return dict(_attributes(value, kind.__mapper__.column_attrs.keys()))
    if fields := getattr(getattr(kind, "_meta", None), "concrete_fields", None):  # Django
        return dict(_attributes(value, (field.attname for field in fields)))
    if hasattr(kind, "itertext") or hasattr(kind, "getroot"):  # XML, whose `items` are only its attributes
        from xml.etree.ElementTree import tostring

        return tostring(value.getroot() if hasattr(kind, "getroot") else value, encoding="unicode")
    for name in _CONVERTERS:
        if callable(getattr(kind, name, None)):
            with suppress(AttributeError):  # It only passes the call on, as a quantity does to its number.
                return getattr(value, name)()
    return _CLOSED


def _is_whole(text: str, kind: type) -> bool:
    """Whether what a class's own `__str__` gave can stand for the value. A container's is often a preview."""
    is_container = hasattr(kind, "__getitem__") or hasattr(kind, "__iter__")
    return not _ADDRESS.search(text) and not (is_container and _PREVIEW.search(text))


def _public_record(value: Any) -> list[str]:
    """The attributes of an object that hides none. One with private state, such as a client, is no record."""
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    names = [name for name in (*slots, *getattr(value, "__dict__", ())) if not name.startswith("__")]
    return [] if callable(value) or any(name.startswith("_") for name in names) else names


def _attributes(value: Any, names: Iterable[str]) -> list[tuple[str, Any]]:
    return [(name, getattr(value, name)) for name in names]


def _is_plain_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) and not hasattr(value, "__pydantic_serializer__")


def _with_return_value(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, None]:
    if (last := (yield from generator)) is not None:
        yield last


def _as_key(key: Any) -> str:
    if isinstance(key, list):
        return ",".join(map(_as_key, key))
    return key if isinstance(key, str) else to_json(key).decode()


def _is_async(value: Any) -> bool:
    return inspect.isawaitable(value) or (
        isinstance(value, AsyncIterable) and not isinstance(value, Iterable)
    )


def _as_json(value: Any) -> str:
    try:
        return to_json(value, fallback=ResultReader().data, inf_nan_mode="strings").decode()
    except PydanticSerializationError as error:
        if "surrogate" not in str(error):
            raise _unreadable(f"cannot be written as JSON ({error})") from None
    # A file's name need not be Unicode, and Python's own writer can escape it.
    return json.dumps(value, default=ResultReader().data, separators=(",", ":"))


def _has_an_image(value: Any) -> bool:
    if not isinstance(value, list) or not all(isinstance(part, dict) for part in value):
        return False
    images = [part for part in value if part.get("type") == "image_url" and "image_url" in part]
    texts = [part for part in value if part.get("type") == "text" and isinstance(part.get("text"), str)]
    return bool(images) and len(images) + len(texts) == len(value)


def _too_large() -> ToolError:
    return _unreadable(f"is over {MAX_CHARACTERS:,} characters long", "Ask for less at a time")


def _unreadable(cause: str, remedy: str = "It should return text, JSON or a pydantic model") -> ToolError:
    error = Unreadable(f"The tool ran, but its result {cause}. {remedy}.")
    error.cause = cause
    return error
