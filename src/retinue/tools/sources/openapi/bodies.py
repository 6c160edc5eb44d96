"""Encodes a request's body in the media type that its operation takes."""

import base64
import json
import mimetypes
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus, unquote, unquote_to_bytes
from xml.etree import ElementTree

from retinue.tools.sources.base import BadCall
from retinue.tools.sources.openapi.document import Node
from retinue.tools.sources.openapi.request_schema import (
    file_argument,
    for_model,
    is_file,
    items_of,
    parts_of,
    properties_of,
    request_schema,
)
from retinue.tools.sources.openapi.styles import Parameter, as_content, as_list, as_text, essence, is_json

_BYTES = "application/octet-stream"
_FORMATS = {
    "json": r".*[/+]json",
    "form": r"application/x-www-form-urlencoded",
    "multipart": r"multipart/.*",
    "xml": r"(?!image/).*[/+]xml",
    "lines": r".*(ndjson|jsonl|jsonlines)",
    "text": r"text/.*|.*yaml",
    "file": r".*",
}
"""How each media type is written. Of those that an operation takes, the earliest here is used."""
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[^;,\r\n]*)*),(.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Body:
    media_type: str
    format: str
    schema: Node
    encodings: dict[str, Node]
    """For the fields of a form, their Encoding Objects."""
    root_name: str
    """For XML."""

    @classmethod
    def of(cls, content: Node, document: Node) -> "Body":
        """From the `content` of a Request Body Object."""
        order = list(_FORMATS)
        media_type = min(
            content, key=lambda each: (order.index(_format(each)), "application/json" not in each)
        )
        media = content[media_type] or {}
        written = media.get("schema") or {}
        schema, format = request_schema(written, document), _format(media_type)
        if essence(media_type) in ("*/*", "application/*") and not is_file(schema):
            format = "json"
        if format == "json" and "*" in media_type:
            media_type = "application/json"
        root_name = written.get("$ref", "root").rpartition("/")[2]
        return cls(media_type, format, schema, media.get("encoding") or {}, root_name)

    @property
    def argument(self) -> Node:
        """The schema of what the model gives."""
        if self.format == "file":
            return file_argument(self.schema)
        schema = for_model(self.schema)
        for part in parts_of(schema) if self.format == "multipart" else ():
            for name, field in properties_of({"properties": part.get("properties", {})}).items():
                if self._holds_files(name):
                    one = file_argument(field)
                    part["properties"][name] = {"type": "array", "items": one} if "items" in field else one
        return schema

    def encode(self, value: Any) -> tuple[bytes, str]:
        """The bytes, and their Content-Type."""
        if self.format in ("form", "multipart") and not isinstance(value, dict):
            if self.format == "multipart" or not isinstance(value, str):
                raise BadCall("The body is a form, so give it as an object with a key for each field.")
            return value.encode(), self.media_type
        match self.format:
            case "json":
                text = json.dumps(value)
            case "form":
                text = "&".join("=".join(pair) for name in value for pair in self._pairs(name, value[name]))
            case "multipart":
                return self._multipart(value)
            case "xml" if not isinstance(value, str):
                text = ElementTree.tostring(_xml_root(self.root_name, value, self.schema), encoding="unicode")
            case "lines" if not isinstance(value, str):
                text = "".join(f"{json.dumps(item)}\n" for item in as_list(value))
            case "file":
                file = _File.of(value, self.media_type)
                return file.content, file.media_type
            case _:
                text = as_text(value)
        return text.encode(), self.media_type.replace("text/*", "text/plain")

    def _styled(self, name: str) -> Parameter | None:
        """A field has either a style, as in a query, or a content type."""
        encoding = self.encodings.get(name, {})
        has_style = encoding.keys() & {"style", "explode", "allowReserved"}
        return Parameter.of("query", name, encoding) if has_style else None

    def _content_type(self, name: str, item: Any) -> str:
        default = "application/json" if isinstance(item, dict | list) else "text/plain"
        declared = self.encodings.get(name, {}).get("contentType", default).split(",")[0].strip()
        return default if "*" in declared else str(declared)

    def _pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        if styled := self._styled(name):
            return styled.pairs(value)
        return [
            (quote_plus(name), quote_plus(as_content(item, self._content_type(name, item))))
            for item in as_list(value)
            if item is not None
        ]

    def _holds_files(self, name: str) -> bool:
        field = properties_of(self.schema).get(name)
        if field is None:
            return False
        field = items_of(field) or field
        declared = self.encodings.get(name, {}).get("contentType")
        has_no_type = field.keys() <= {"description", "title"}  # which is how 3.1 says "raw bytes"
        return is_file(field) or (has_no_type and not (declared and is_json(declared)))

    def _multipart(self, fields: Node) -> tuple[bytes, str]:
        boundary = secrets.token_hex(16)
        parts = [
            f"--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + content + b"\r\n"
            for name, value in fields.items()
            for head, content in self._parts(name, value)
        ]
        media_type = essence(self.media_type).replace("*", "form-data")
        return b"".join(parts) + f"--{boundary}--\r\n".encode(), f"{media_type}; boundary={boundary}"

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, bytes]]:
        """For each part of one field: the rest of its head, and its content."""
        holds_files = self._holds_files(name)
        if not holds_files and (styled := self._styled(name)):
            yield from ((f"name={_quoted(key)}", text.encode()) for key, text in styled.pairs(value, str))
            return
        for item in as_list(value):
            head, media_type = f"name={_quoted(name)}", self._content_type(name, item)
            if item is None:
                continue
            if holds_files:
                field = properties_of(self.schema)[name]
                default = (items_of(field) or field).get("contentMediaType", _BYTES)
                file = _File.of(item, self.encodings.get(name, {}).get("contentType") or str(default))
                file_name = file.name or name + (mimetypes.guess_extension(file.media_type) or "")
                yield (
                    f"{head}; filename={_quoted(file_name)}\r\nContent-Type: {file.media_type}",
                    file.content,
                )
            elif media_type == "text/plain":
                yield head, as_text(item).encode()
            else:
                yield f"{head}\r\nContent-Type: {media_type}", as_content(item, media_type).encode()


@dataclass(frozen=True, slots=True)
class _File:
    content: bytes
    media_type: str
    name: str = ""

    @classmethod
    def of(cls, value: Any, accepted: str) -> "_File":
        """From text or a data URL, and never from the disk. `accepted` may be a list or a range of types."""
        first = accepted.split(",")[0].strip()
        declared = _BYTES if "*" in first else first
        if not (url := _DATA_URL.fullmatch(as_text(value))):
            return cls(as_text(value).encode(), declared)
        options = dict(option.partition("=")[::2] for option in url[2].split(";"))
        content = unquote_to_bytes(url[3])
        if "base64" in options:
            try:
                content = base64.b64decode(b"".join(content.split()), validate=True)
            except ValueError:
                raise BadCall("The file's data URL does not hold valid base64.") from None
        is_fixed = declared == accepted != _BYTES
        return cls(content, declared if is_fixed else url[1] or declared, unquote(options.get("name", "")))


def _format(media_type: str) -> str:
    return next(name for name, pattern in _FORMATS.items() if re.fullmatch(pattern, essence(media_type)))


def _quoted(name: str) -> str:
    """As browsers write the name of a part."""
    return '"{}"'.format(re.sub(r'["\r\n\\]', lambda found: f"%{ord(found[0]):02X}", name))


def _xml_root(name: str, value: Any, schema: Node) -> ElementTree.Element:
    holder = ElementTree.Element("")
    _add_xml(holder, name, value, schema | {"xml": _xml_of(schema) | {"wrapped": True}})
    return holder[0]


def _add_xml(parent: ElementTree.Element, name: str, value: Any, schema: Node) -> None:
    """Follows the schema's XML Object: `name`, `prefix`, `namespace`, `attribute` and `wrapped`."""
    xml = _xml_of(schema)
    if value is None:
        return
    if isinstance(value, list) and not xml.get("wrapped"):
        for item in value:
            _add_xml(parent, name, item, items_of(schema))
        return
    name, prefix = xml.get("name", name), xml.get("prefix")
    if not re.fullmatch(r"[^\W\d][\w.:-]*", name):
        raise BadCall(f"{name!r} cannot be a name in the XML of the body.")
    tag = f"{prefix}:{name}" if prefix else name
    element = parent if xml.get("attribute") else ElementTree.SubElement(parent, tag)
    if "namespace" in xml:
        element.set(f"xmlns:{prefix}" if prefix else "xmlns", xml["namespace"])
    if element is parent:
        element.set(tag, as_text(value))
    elif isinstance(value, dict):
        properties = properties_of(schema)
        for key in {**properties, **value}:  # in the schema's order, which XML often prescribes
            _add_xml(element, key, value.get(key), properties.get(key, {}))
    elif isinstance(value, list):
        for item in value:
            _add_xml(element, name, item, items_of(schema))
    else:
        element.text = as_text(value)


def _xml_of(schema: Node) -> Node:
    return next((part["xml"] for part in parts_of(schema, ("allOf",)) if "xml" in part), {})
