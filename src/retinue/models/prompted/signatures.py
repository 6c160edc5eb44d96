"""Describes tools to a model in about half the tokens of their JSON Schemas."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from retinue.models.base import ToolSpec

MAX_DEPTH = 4

_TYPE_WORDS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "object": "dict"}

Schema = dict[str, Any]


def describe_tools(tools: Sequence[ToolSpec]) -> str:
    described = "\n".join(map(_describe, tools))
    return f"You have access to the following tools:\n<tools>{described}</tools>"


def signature(tool: ToolSpec) -> str:
    """The tool on one line, as a Python function, and then a line for each parameter that says more."""
    schema, parameters, notes = tool.parameters, [], []
    for name, declared in schema.get("properties", {}).items():
        field = _resolved(declared, schema)
        kind = field.get("format") or _type(field, schema, 0)
        optional = "" if name in schema.get("required", ()) else "?"
        parameters.append(f"{name}{optional}" + ("" if kind == "str" else f": {kind}"))
        if field.get("description"):
            notes.append(f"{name}: {field['description']}")
        for option in alternatives(field, schema):
            notes += _fields(_resolved(option.get("items", option), schema), schema, 0)
    lines = [f"{tool.name}({', '.join(parameters)}) {tool.description}", *notes]
    return "\n  ".join(" ".join(line.split()) for line in lines)


def _describe(tool: ToolSpec) -> str:
    lines = [f"{tool.name}: {tool.description}", *_fields(tool.parameters, tool.parameters, 0)]
    return "".join(f"{line.rstrip(': ')}\n" for line in lines)


def _fields(schema: Schema, root: Schema, depth: int) -> Iterator[str]:
    for name, declared in schema.get("properties", {}).items():
        field = _resolved(declared, root)
        optional = "" if name in schema.get("required", ()) else ", optional"
        yield f"{'  ' * depth}- {name} ({_type(field, root, 0)}{optional}): {field.get('description', '')}"
        if depth < MAX_DEPTH:
            for option in alternatives(field, root):
                yield from _fields(_resolved(option.get("items", option), root), root, depth + 1)


def _type(schema: Schema, root: Schema, depth: int) -> str:
    words: list[str] = []
    for option in alternatives(schema, root):
        if "enum" in option or "const" in option:
            values = option.get("enum") or [option.get("const")]
            words += (json.dumps(value, ensure_ascii=False) for value in values)
            continue
        declared = option.get("type", "any")
        for kind in [declared] if isinstance(declared, str) else declared:
            if kind == "array" and depth < MAX_DEPTH:
                words.append(f"list[{_type(_resolved(option.get('items'), root), root, depth + 1)}]")
            else:
                words.append(_TYPE_WORDS.get(kind, kind))
    return "|".join(words)


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """The schemas of which a value must fit one, with their references followed."""
    schema = _resolved(schema, root)
    return [_resolved(option, root) for option in schema.get("anyOf") or schema.get("oneOf") or [schema]]


def _resolved(schema: Any, root: Schema) -> Schema:
    if not isinstance(schema, dict):
        return {}
    name = str(schema.get("$ref", "")).rpartition("/")[2]
    named = (root.get("$defs") or root.get("definitions") or {}).get(name)
    return named | schema if isinstance(named, dict) else schema
