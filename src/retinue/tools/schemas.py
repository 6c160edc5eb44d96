"""Writes out a schema's references, so that a model sees the whole shape."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

MAX_REFERENCES = 200
MAX_DEPTH = 40

_MAPS_OF_SCHEMAS = {"properties", "patternProperties", "dependentSchemas"}
_PLAIN_DATA = {"default", "const", "enum", "example", "examples"}
_DEFINITIONS = {"$defs", "definitions"}


def arguments_schema(schema: dict[str, Any], document: dict[str, Any] | None = None) -> dict[str, Any]:
    """A foreign tool's schema as models need it. Raises `ValueError` if no call could be checked by it."""
    return checked_arguments(inline_refs(schema, document))


def checked_arguments(schema: dict[str, Any]) -> dict[str, Any]:
    """Like `arguments_schema`, for a schema whose references are already written out."""
    whole = {"type": "object", "properties": {}} | schema
    if whole["type"] not in ("object", ["object", "null"]):
        raise ValueError('the schema of the arguments must have "type": "object"')
    try:
        jsonschema_rs.validator_for(whole, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"this is not valid JSON Schema: {str(error).splitlines()[0]}") from None
    return whole | {"type": "object"}


def inline_refs(
    schema: dict[str, Any],
    document: dict[str, Any] | None = None,
    revise: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] = lambda written, inlined: inlined,
) -> dict[str, Any]:
    """Replace each local `$ref` by what it names in `document`, which defaults to the schema.

    Where a schema refers to itself, or past the limits, only the type remains.
    A remote reference is never fetched: it accepts any value.
    `revise` gets each schema as it was written and as it is now, and returns what to keep.
    """
    root = schema if document is None else document
    references_left = MAX_REFERENCES

    def expand(node: Any, inside: tuple[str, ...], depth: int) -> Any:
        nonlocal references_left
        if depth > MAX_DEPTH:
            return {}
        if isinstance(node, list):
            return [expand(item, inside, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            target = look_up(root, reference)
            references_left -= 1
            if reference in inside or references_left < 0:
                target = {key: target[key] for key in ("type", "description") if key in target}
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            return expand(target | siblings, (*inside, reference), depth + 1)
        expanded = {}
        for key, value in node.items():
            if key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
                expanded[key] = {name: expand(item, inside, depth + 1) for name, item in value.items()}
            elif key not in _DEFINITIONS:
                expanded[key] = value if key in _PLAIN_DATA else expand(value, inside, depth + 1)
        return revise(node, _modernised(expanded))

    inlined: dict[str, Any] = expand(schema, ("#",), 0)
    return inlined


def _modernised(schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI 3.0 has its own spellings for null and for exclusive bounds."""
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        del schema["nullable"]
        schema["type"] = [schema["type"], "null"]
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema


def look_up(document: dict[str, Any], reference: str) -> dict[str, Any]:
    """The mapping that a local reference names; empty for any other reference."""
    address, _, pointer = reference.partition("#")
    node: Any = None if address else document
    for step in unquote(pointer).removeprefix("/").split("/") if pointer else ():
        if isinstance(node, list):
            node = {str(position): item for position, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def defaults_of(schema: dict[str, Any]) -> dict[str, Any]:
    return {
        name: parameter["default"]
        for name, parameter in schema.get("properties", {}).items()
        if isinstance(parameter, dict) and "default" in parameter
    }
