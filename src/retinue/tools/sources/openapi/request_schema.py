"""Turns an OpenAPI Schema Object into the JSON Schema of what a request may hold."""

from collections.abc import Callable
from typing import Any

from retinue.tools.schemas import inline_refs
from retinue.tools.sources.openapi.document import Node

FILE_NOTE = "The file's content: text, or a URL such as data:image/png;name=logo.png;base64,..."

_COMBINERS = ("allOf", "anyOf", "oneOf")
_OPENAPI_ONLY = {"xml", "externalDocs", "discriminator", "writeOnly", "readOnly", "nullable"}


def request_schema(schema: Node, document: Node) -> Node:
    """The schema with its references written out, and without what only an answer has."""
    return _without_read_only(inline_refs(schema, document, _keep_names), frozenset())


def for_model(schema: Node) -> Node:
    """Plain JSON Schema, without the keywords that only serve to encode the request."""
    plain = {
        key: value
        for key, value in _with_children(schema, lambda child, _: for_model(child)).items()
        if key not in _OPENAPI_ONLY and not key.startswith("x-")
    }
    if "oneOf" in plain and "anyOf" not in plain:  # Real documents' options overlap; the service decides.
        plain["anyOf"] = plain.pop("oneOf")
    if not isinstance(plain.get("required", []), list):  # A habit from JSON Schema's third draft.
        del plain["required"]
    if not isinstance(plain.get("examples", []), list):
        del plain["examples"]
    if schema.get("nullable") is True and (combined := plain.keys() & _COMBINERS):
        # The specification lets `nullable` work only beside `type`, but this is what authors mean.
        options = plain.pop("anyOf") if combined == {"anyOf"} else [{key: plain.pop(key) for key in combined}]
        plain["anyOf"] = [*options, {"type": "null"}]
    return plain


def is_file(schema: Node) -> bool:
    """Whether it stands for raw bytes, in the spelling of OpenAPI 3.0 or 3.1."""
    is_raw = "contentMediaType" in schema and "contentEncoding" not in schema
    return is_raw or any(part.get("format") == "binary" for part in parts_of(schema))


def file_argument(schema: Node) -> Node:
    return {"type": "string", "description": f"{schema.get('description', '')} {FILE_NOTE}".strip()}


def parts_of(schema: Any, combiners: tuple[str, ...] = _COMBINERS) -> list[Node]:
    """The schema, and those that it combines."""
    if not isinstance(schema, dict):
        return []
    inner = (part for key in combiners for each in schema.get(key, ()) for part in parts_of(each, combiners))
    return [schema, *inner]


def properties_of(schema: Node) -> dict[str, Node]:
    """The properties of the schema and of those that it combines."""
    return {
        name: child
        for part in reversed(parts_of(schema))
        for name, child in part.get("properties", {}).items()
        if isinstance(child, dict)
    }


def items_of(schema: Node) -> Node:
    return next((part["items"] for part in parts_of(schema) if isinstance(part.get("items"), dict)), {})


def _keep_names(written: Node, inlined: Node) -> Node:
    """A discriminator's values are the names of references, which writing them out would lose."""
    discriminator = written.get("discriminator")
    if not isinstance(discriminator, dict) or not (tag := discriminator.get("propertyName")):
        return inlined
    for key in inlined.keys() & {"oneOf", "anyOf"}:
        for reference, option in zip(written[key], inlined[key], strict=True):
            name = reference.get("$ref", "").rpartition("/")[2]
            if name and not properties_of(option).get(tag, {}).keys() & {"enum", "const"}:
                mapping = discriminator.get("mapping", {}).items()
                values = [value for value, to in mapping if to.rpartition("/")[2] == name] or [name]
                option["properties"] = option.get("properties", {}) | {
                    tag: {"type": "string", "enum": values}
                }
    return inlined


def _without_read_only(schema: Node, inherited: frozenset[str]) -> Node:
    """One part of an `allOf` may require what another marks as read-only, so the names are handed down."""
    read_only = inherited | {
        name
        for part in parts_of(schema, ("allOf",))
        for name, child in part.get("properties", {}).items()
        if any(each.get("readOnly") is True for each in parts_of(child, ("allOf",)))
    }
    kept = _with_children(
        schema, lambda child, key: _without_read_only(child, read_only if key in _COMBINERS else frozenset())
    )
    if "properties" in kept:
        kept["properties"] = {
            name: child for name, child in kept["properties"].items() if name not in read_only
        }
    if isinstance(kept.get("required"), list):
        kept["required"] = [name for name in dict.fromkeys(kept["required"]) if name not in read_only]
    return kept


def _with_children(schema: Node, change: Callable[[Node, str], Node]) -> Node:
    """A copy in which each schema directly inside has been changed. `change` also gets its keyword."""

    def changed(child: Any, key: str) -> Any:
        return change(child, key) if isinstance(child, dict) else child

    copy = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "patternProperties", "dependentSchemas"):
            copy[key] = {name: changed(child, key) for name, child in value.items()}
        elif key in (*_COMBINERS, "prefixItems"):
            copy[key] = [changed(child, key) for child in value]
        elif key in ("items", "additionalProperties", "then", "else"):
            copy[key] = changed(value, key)
    return copy
