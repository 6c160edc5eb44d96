"""Writes a value as a parameter or form field, in each of OpenAPI's styles."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

Escape = Callable[[str], str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""For each place, its styles. The first is the default."""


@dataclass(frozen=True, slots=True)
class Parameter:
    place: str
    name: str
    style: str
    explode: bool
    allow_reserved: bool = False
    media_type: str | None = None
    """Set if it is declared by `content`: the value is then one text of that type."""

    @classmethod
    def of(cls, place: str, name: str, declared: dict[str, Any]) -> "Parameter":
        """From a Parameter Object or an Encoding Object."""
        if place not in _STYLES:
            raise ValueError(f"the parameter '{name}' is in '{place}', which is not a place for one")
        style = declared["style"] if declared.get("style") in _STYLES[place] else _STYLES[place][0]
        explode = declared.get("explode", style == "form")
        media_type = next(iter(declared.get("content") or ()), None)
        return cls(place, name, style, explode, declared.get("allowReserved", False), media_type)

    def text(self, value: Any) -> str:
        """The value in a path or a header."""
        value, escape = self._as_content(value), percent_encoded if self.place == "path" else str
        if self.style == "matrix":
            return "".join(
                f";{key}={item}" if item else f";{key}" for key, item in self._pairs(value, escape)
            )
        prefix = "." if self.style == "label" else ""
        separator = (self.explode and prefix) or ","
        if isinstance(value, dict) and self.explode:
            return prefix + separator.join(map("=".join, self._pairs(value, escape)))
        return prefix + separator.join(map(escape, _flattened(value)))

    def pairs(self, value: Any, escape: Escape | None = None) -> list[tuple[str, str]]:
        """The names and values in a query, a cookie or a form: percent-encoded, or else by `escape`."""
        if value is None:
            return []
        default = _reserved_kept if self.allow_reserved else percent_encoded
        return self._pairs(self._as_content(value), escape or default)

    def _pairs(self, value: Any, escape: Escape) -> list[tuple[str, str]]:
        if self.style == "deepObject":
            pairs = list(_bracketed(self.name, value))
        elif isinstance(value, dict) and self.explode:
            pairs = [(key, item) for key, each in value.items() for item in as_list(each) if item is not None]
        elif isinstance(value, list) and self.explode:
            pairs = [(self.name, item) for item in value if item is not None]
        else:
            delimiter = escape(_DELIMITERS[self.style]) if self.style in _DELIMITERS else ","
            return [(escape(self.name), delimiter.join(map(escape, _flattened(value))))]
        return [(escape(key), escape(as_text(item))) for key, item in pairs]

    def _as_content(self, value: Any) -> Any:
        return as_content(value, self.media_type) if self.media_type else value


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def essence(media_type: str) -> str:
    """The type without its parameters, such as the charset."""
    return media_type.partition(";")[0].strip().lower()


def as_content(value: Any, media_type: str) -> str:
    return _compact(value) if is_json(media_type) else as_text(value)


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # JSON Schema takes 7.0 for an integer; no URL does.
        value = int(value)
    return value if isinstance(value, str) else _compact(value)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def percent_encoded(text: str) -> str:
    return quote(text, safe="")


def _reserved_kept(text: str) -> str:
    """`allowReserved` still leaves out the characters that would end the value or the query."""
    return re.sub("%(?![0-9a-fA-F]{2})", "%25", quote(text, safe=":/?@!$'()*,;=%"))


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _flattened(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [part for pair in value.items() if pair[1] is not None for part in pair]
    return [as_text(item) for item in as_list(value) if item is not None]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The specification leaves nesting open. This is how Stripe, PHP and qs read it: `a[0][b]=c`."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    else:
        yield name, "" if value in (None, [], {}) else value
