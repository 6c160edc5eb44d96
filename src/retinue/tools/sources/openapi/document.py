"""Reads an OpenAPI document, in JSON or YAML, and joins the files that it refers to."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from yarl import URL

from retinue.tools.schemas import look_up

MAX_DOCUMENT_BYTES = 64_000_000
MAX_FILES = 5000
MAX_DEPTH = 200
MAX_ALIASED_VALUES = 1_000_000

Node = dict[str, Any]

_OTHER_FILES = "x-retinue-files"
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"[-+]?(?:(?P<whole>0|[1-9]\d*)|(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d{1,2})?)")


async def read_document(address: URL, read: Callable[[URL], Awaitable[str]]) -> Node:
    """The document as one mapping, in which each reference to a neighbouring file has become a local one.

    A neighbour lies in or below a file's folder, or at the same origin as a fetched document.
    """
    files: list[Any] = []
    addresses, numbers = [address], {address: 0}
    for here in addresses:  # which grows meanwhile
        text = await read(here)
        try:
            files.append(await asyncio.to_thread(parse, text))
        except ValueError as error:
            raise ValueError(str(error) if here == address else f"in {here.name}, {error}") from None
        if here == address:
            _check_version(files[0])
        for node in await asyncio.to_thread(list, _references(files[-1])):
            path, _, pointer = node["$ref"].partition("#")
            target = here.join(URL(path)) if path else here
            if not _is_neighbour(target, address):
                continue
            if target not in numbers:
                numbers[target] = len(addresses)
                addresses.append(target)
            prefix = f"/{_OTHER_FILES}/{numbers[target]}" if numbers[target] else ""
            node["$ref"] = f"#{prefix}{pointer}"
        if len(addresses) > MAX_FILES:
            raise ValueError(f"it refers to more than {MAX_FILES:,} files.")
    return {**files[0], _OTHER_FILES: {str(number): file for number, file in enumerate(files) if number}}


def followed(document: Node, node: Node) -> Node:
    """What a Reference Object stands for, through any chain of them. Keys beside `$ref` win."""
    seen = set()
    while reference := node.get("$ref"):
        if reference in seen or not (target := look_up(document, reference)):
            raise ValueError(f"{reference} is neither in the document nor in a file beside it")
        seen.add(reference)
        node = target | {key: value for key, value in node.items() if key != "$ref"}
    return node


def _check_version(document: Any) -> None:
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3"):
        raise ValueError("it has no `openapi: 3.x`. A Swagger 2 document must be converted first.")


def _is_neighbour(target: URL, document: URL) -> bool:
    if target == document:
        return True
    if document.scheme == "file":
        return str(target).startswith(f"{str(document.parent).rstrip('/')}/") and ".." not in target.parts
    return target.scheme == document.scheme and target.origin() == document.origin()


def _references(root: Any) -> Iterator[Node]:
    """Each mapping with a `$ref`, once. Examples and extensions shape no request, so they are passed over."""
    pending, seen = [("", root)], set()
    while pending:
        name, node = pending.pop()
        if isinstance(node, list):
            pending += [("", item) for item in node]
        elif isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            if isinstance(node.get("$ref"), str):
                yield node
            holds_names = name in ("properties", "schemas", "parameters", "headers", "")
            pending += [
                (key, value)
                for key, value in node.items()
                if isinstance(value, dict | list)
                and (holds_names or not (key in ("example", "examples") or key.startswith("x-")))
            ]


def parse(text: str) -> Any:
    """JSON, or YAML as OpenAPI has it: version 1.2, where `no` and dates are text, and so is every key."""
    if re.match(r'\s*\{\s*["}]', text):
        return json.loads(text)
    try:
        return _build(yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[number : number + 1])[:60]  # Its repr shows tabs and odd spaces.
        raise ValueError(f"line {number + 1}, {line!r}, is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"this is not valid YAML: {str(error).splitlines()[0]}.") from None


_NO_KEY = object()


@dataclass(slots=True)
class _OpenCollection:
    value: Any
    anchor: str | None = None
    values_before: int = 0
    key: Any = _NO_KEY

    @property
    def wants_key(self) -> bool:
        return self.key is _NO_KEY and isinstance(self.value, dict)

    def add(self, item: Any) -> None:
        if isinstance(self.value, list):
            self.value.append(item)
        elif self.key is _NO_KEY:
            self.key = str(item)
        else:
            if self.key == "<<":
                for inherited in item if isinstance(item, list) else [item]:
                    self.value = inherited | self.value
            else:
                self.value[self.key] = item
            self.key = _NO_KEY


def _build(events: Iterator[Any]) -> Any:
    """The first document's value. PyYAML's own builder is YAML 1.1, far slower, and has no limits."""
    stack = [_OpenCollection([])]
    anchors: dict[str | None, tuple[Any, int]] = {}
    values = aliased = 0
    for event in events:
        values += 1
        if isinstance(event, yaml.ScalarEvent):
            is_typed = event.implicit[0] and not stack[-1].wants_key
            value = _typed(event.value) if is_typed else event.value
            anchors[event.anchor] = value, 1
        elif isinstance(event, yaml.CollectionStartEvent):
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            stack.append(_OpenCollection(empty, event.anchor, values))
            if len(stack) > MAX_DEPTH:
                raise ValueError(f"its values are nested more than {MAX_DEPTH} deep.")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value = closed.value
            anchors[closed.anchor] = value, values - closed.values_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(
                    f"the alias *{event.anchor} comes before the end of its anchor, or has none."
                )
            value, size = anchors[event.anchor]
            values, aliased = values + size, aliased + size
            if aliased > MAX_ALIASED_VALUES:
                raise ValueError(f"its aliases stand for more than {MAX_ALIASED_VALUES:,} values.")
        else:
            continue
        stack[-1].add(value)
    return next(iter(stack[0].value), None)


def _typed(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return int(text) if number["whole"] else float(text)
    return text
