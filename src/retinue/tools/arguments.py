"""Checks a call's arguments against the tool's schema, repairing what is only a matter of quoting."""

import json
from itertools import chain, islice, repeat
from typing import Any

import jsonschema_rs
from pydantic import ValidationError

from retinue.errors import ToolError

MAX_FAULTS_TOLD = 5


class ArgumentChecker:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        try:
            self._validator = jsonschema_rs.validator_for(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ToolError(f"This tool's own schema is faulty: {str(error).splitlines()[0]}") from None

    def __call__(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._validator.is_valid(arguments):
            return arguments
        repaired: dict[str, Any] = _unquote(arguments, self._schema)
        if faults := schema_faults(self._validator, repaired):
            raise invalid_arguments(faults)
        return repaired


def invalid_arguments(faults: str) -> ToolError:
    return ToolError(f"Invalid arguments: {faults}. Correct them and call again.")


def validation_faults(error: ValidationError) -> str:
    """The first few faults that pydantic found, in words."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
        for fault in error.errors()[:MAX_FAULTS_TOLD]
    )


def schema_faults(validator: jsonschema_rs.Validator, value: Any) -> str:
    """The first few ways in which a value misses its schema, in words; empty when it fits."""
    faults = []
    for error in islice(validator.iter_errors(value), MAX_FAULTS_TOLD):
        place = ".".join(map(str, error.instance_path))
        faults.append(f"{place}: {error.message[:300]}" if place else error.message[:300])
    return "; ".join(faults)


def _unquote(value: Any, schema: Any) -> Any:
    """Models write "5" for 5. Where the schema has no room for text, read the text as JSON."""
    if not isinstance(schema, dict):
        return value
    options = _options(schema)
    types = _types(schema)
    if isinstance(value, str) and types and "string" not in types:
        try:
            value = json.loads(value.lower() if value.lower() in ("true", "false") else value)
        except (ValueError, RecursionError):
            return value
    for option in options:
        if isinstance(value, dict) and option.keys() & {"properties", "additionalProperties"}:
            return _unquote_object(value, option)
        if isinstance(value, list) and option.keys() & {"items", "prefixItems"}:
            schemas = chain(option.get("prefixItems", ()), repeat(option.get("items")))
            return list(map(_unquote, value, schemas))
    return value


def _unquote_object(value: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    repaired = {}
    for key, item in value.items():
        own = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
        # Models write null for "leave it out". Where null is allowed, it is a value.
        if item is not None or "null" in _types(own) or key in schema.get("required", ()):
            repaired[key] = _unquote(item, own)
    return repaired


def _options(schema: Any) -> list[dict[str, Any]]:
    listed = (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())) if isinstance(schema, dict) else ()
    return [option for option in listed if isinstance(option, dict)]


def _types(schema: Any) -> set[str]:
    declared = (option.get("type", []) for option in _options(schema))
    return {name for names in declared for name in ([names] if isinstance(names, str) else names)}
