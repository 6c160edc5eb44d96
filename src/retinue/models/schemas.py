"""Adapts tool and output schemas to the subset of JSON Schema that a vendor takes.

A rule that the subset cannot hold becomes words in a description. The gate checks the original schema,
so nothing here can let a wrong call or answer through.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from pydantic_core import from_json, to_json

from retinue.config.schema.llm import SchemaDialect
from retinue.errors import ModelError
from retinue.models.names import argument_aliases

Schema = dict[str, Any]

MAX_INLINED = 500
"""References written out in one schema. Later ones are cut, since writing out can double at each level."""

_DEFS = "#/$defs/"
_ONE_SCHEMA = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_SCHEMA_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_ANNOTATIONS = {"$schema", "$id", "$comment", "$defs", "definitions", "discriminator"}
_NOT_AT_THE_TOP = {"enum", "const", "not", "if", "then", "else"}
_JSON_TYPES = {
    str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object",
    type(None): "null",
}  # fmt: skip

_ARGUMENT_CHARACTERS = {"anthropic": "a-zA-Z0-9_.-", "gemini": "a-zA-Z0-9_"}
_GEMINI_KEYWORDS = {
    "type", "description", "nullable", "enum", "default", "anyOf", "properties", "required", "items",
    "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties", "minimum", "maximum",
    "pattern",
}  # fmt: skip
_ANTHROPIC_KEYWORDS = {
    "type", "description", "title", "enum", "const", "anyOf", "properties", "required", "items",
    "additionalProperties",
}  # fmt: skip
_ANTHROPIC_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)


class Parameters:
    """A tool's parameters as one vendor is told of them, with the way to and from its argument names."""

    def __init__(self, schema: Schema, dialect: SchemaDialect) -> None:
        self._original = _normalised(schema)
        allowed = _ARGUMENT_CHARACTERS.get(dialect)
        self._aliases = argument_aliases(set(_property_names(self._original)), allowed) if allowed else {}
        self._aliased = _with_aliases(self._original, self._aliases)
        self.schema = _as_one_object(self._aliased)
        if dialect == "gemini":
            self.schema = _for_gemini(_Inliner(self.schema).inline(self.schema))

    @property
    def has_aliases(self) -> bool:
        return bool(self._aliases)

    def sent(self, arguments: dict[str, Any]) -> Any:
        """The arguments under the names that the model knows."""
        return _rekeyed(arguments, [self._original], self._original, self._aliases)

    def real(self, arguments: dict[str, Any]) -> Any:
        """The model's arguments under the tool's own names."""
        names = {alias: name for name, alias in self._aliases.items()}
        return _rekeyed(arguments, [self._aliased], self._aliased, names)


def adapt_parameters(tool: str, schema: Schema, dialect: SchemaDialect) -> Parameters:
    """The result is shared between requests, so it must not be changed."""
    try:
        return _parameters(to_json(schema), dialect)
    except (RecursionError, ValueError, TypeError, AttributeError) as error:
        raise ModelError(f"The parameters of '{tool}' are not a usable JSON Schema: {error}") from None


@lru_cache(maxsize=4096)
def _parameters(schema: bytes, dialect: SchemaDialect) -> Parameters:
    return Parameters(from_json(schema), dialect)


def adapt_output(schema: Schema, dialect: SchemaDialect) -> Schema | None:
    """The constraint to send, or None where the vendor's subset would forbid a right answer."""
    return schema if dialect == "any" else _output(to_json(schema), dialect)


@lru_cache(maxsize=256)
def _output(written: bytes, dialect: SchemaDialect) -> Schema | None:
    schema = _normalised(from_json(written))
    if dialect == "openai":
        top = _merged(schema, schema)
        return top if top.get("type") == "object" and not top.keys() & {"anyOf", "oneOf"} else None
    inliner = _Inliner(schema)
    schema = inliner.inline(schema)
    if inliner.has_cut or _is_open(schema):
        return None
    return _for_gemini(schema) if dialect == "gemini" else _for_anthropic(schema)


def _mapped(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy in which each direct subschema is changed."""

    def each(part: Any) -> Any:
        return change(part) if isinstance(part, dict) else part

    copy = dict(schema)
    for key, value in schema.items():
        if key in _ONE_SCHEMA:
            copy[key] = each(value)
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            copy[key] = [change(part if isinstance(part, dict) else {}) for part in value]
        elif key in _SCHEMA_MAPS and isinstance(value, dict):
            copy[key] = {name: change(part if isinstance(part, dict) else {}) for name, part in value.items()}
    return copy


def _described(schema: Schema, keywords: set[str]) -> Schema:
    """Moves these keywords into the description."""
    kept = {key: value for key, value in schema.items() if key not in keywords}
    rules = [f"{key}: {to_json(value).decode()}" for key, value in schema.items() if key in keywords]
    return _with_remark(kept, f"({', '.join(rules)})") if rules else kept


def _with_remark(schema: Schema, remark: str) -> Schema:
    return schema | {"description": f"{schema.get('description') or ''} {remark}".strip()}


def _types(schema: Schema) -> list[str]:
    written = schema.get("type") or []
    return written if isinstance(written, list) else [written]


def _normalised(root: Schema) -> Schema:
    """The schema in draft 2020-12, with every reference pointing at an entry of `$defs`."""
    names: dict[str, str] = {}
    pending: list[tuple[str, Schema]] = []

    def normalise(schema: Schema) -> Schema:
        schema = _modernised({key: value for key, value in schema.items() if key not in _ANNOTATIONS})
        pointer = schema.pop("$ref", None)
        if isinstance(pointer, str) and (target := _pointed_at(root, pointer)) is not None:
            if pointer not in names:
                name = re.sub(r"[^\w.-]", "_", pointer.rpartition("/")[2], flags=re.ASCII)
                names[pointer] = f"{name}_{len(names)}" if name in names.values() else name
                pending.append((names[pointer], target))
            schema["$ref"] = _DEFS + names[pointer]
        return _mapped(schema, normalise)

    result = normalise(root)
    for name, target in pending:  # It grows as definitions refer to others.
        result.setdefault("$defs", {})[name] = normalise(target)
    return result


def _pointed_at(root: Schema, pointer: str) -> Schema | None:
    if pointer != "#" and not pointer.startswith("#/"):
        return None
    target: Any = root
    try:
        for step in unquote(pointer).split("/")[1:]:
            target = target[
                int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
            ]
    except (LookupError, ValueError, TypeError):
        return None
    return target if isinstance(target, dict) else None


def _modernised(schema: Schema) -> Schema:
    """Rewrites what older drafts allow and vendors refuse."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if "array" in _types(schema) and not isinstance(schema.get("items"), dict):
        places = schema.get("prefixItems")  # OpenAI and Gemini want `items` on every array.
        schema["items"] = {"anyOf": places} if places and schema.get("maxItems") == len(places) else {}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if not (isinstance(schema.get("required"), list) and schema["required"]):
        schema.pop("required", None)
    # OpenAI compiles patterns, and knows no Unicode classes or JavaScript's named groups.
    return (
        _described(schema, {"pattern"})
        if re.search(r"\\[pP]\{|\(\?<\w", str(schema.get("pattern")))
        else schema
    )


def _definition(root: Schema, reference: str) -> Schema:
    definition: Schema = root["$defs"][reference.removeprefix(_DEFS)]
    return definition


def _merged(schema: Schema, root: Schema, within: frozenset[str] = frozenset()) -> Schema:
    """One schema in place of a `$ref` or `allOf` and the keywords beside it."""
    merged = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
    parts = [_merged(part, root, within) for part in schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in within:
        parts.append(_merged(_definition(root, reference), root, within | {reference}))
    return _intersection(merged, parts)


def _intersection(schema: Schema, parts: list[Schema]) -> Schema:
    for part in parts:
        own, others = schema.get("properties", {}), part.get("properties", {})
        required = list(dict.fromkeys([*part.get("required", ()), *schema.get("required", ())]))
        schema = part | schema | ({"required": required} if required else {})
        if others:
            schema["properties"] = {name: others.get(name, {}) | own.get(name, {}) for name in others | own}
    return schema


def _as_one_object(root: Schema) -> Schema:
    """Joins the branches of a choice at the top of a tool's schema, where no vendor takes one."""
    top = _without_choices(root, root, frozenset())
    return _described(top, _NOT_AT_THE_TOP) | {"type": "object", "properties": top.get("properties", {})}


def _without_choices(schema: Schema, root: Schema, within: frozenset[str]) -> Schema:
    within |= {schema.get("$ref", "")} - {""}
    schema = _merged(schema, root)
    for keyword in ("anyOf", "oneOf"):
        written = [branch for branch in schema.pop(keyword, ()) if branch.get("$ref") not in within]
        if not (branches := [_without_choices(branch, root, within) for branch in written]):
            continue
        forms: dict[str, list[Schema]] = {}
        for branch in branches:
            for name, form in branch.get("properties", {}).items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
        joined = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
        own = schema.get("properties", {})
        schema["properties"] = own | {name: form for name, form in joined.items() if name not in own}
        always = [name for name in joined if all(name in branch.get("required", ()) for branch in branches)]
        schema = _intersection(schema, [{"required": always}] if always else [])
        sets = " or ".join(f"({_needs(branch)})" for branch in branches)
        schema = _with_remark(
            schema, f"Give {'exactly' if keyword == 'oneOf' else 'at least'} one of: {sets}."
        )
    return schema


def _needs(branch: Schema) -> str:
    """The arguments that a branch requires, with the values that select it."""
    properties = branch.get("properties", {})
    needs = []
    for name in branch.get("required") or properties:
        form = properties.get(name, {})
        values = [form["const"]] if "const" in form else form.get("enum", ())
        needs.append(f"{name}={to_json(values[0]).decode()}" if len(values) == 1 else name)
    return ", ".join(needs) or "nothing"


def _subschemas(schema: Schema) -> Iterator[Schema]:
    """The schema and all that it holds."""
    inner: list[Schema] = []

    def collect(part: Schema) -> Schema:
        inner.append(part)
        return part

    _mapped(schema, collect)
    yield schema
    for part in inner:
        yield from _subschemas(part)


def _property_names(root: Schema) -> Iterator[str]:
    for schema in _subschemas(root):
        yield from schema.get("properties", ())


def _with_aliases(schema: Schema, aliases: Mapping[str, str]) -> Schema:
    if not aliases:
        return schema
    schema = _mapped(schema, lambda part: _with_aliases(part, aliases))
    if "properties" in schema:
        schema["properties"] = {aliases.get(name, name): part for name, part in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [aliases.get(name, name) for name in schema["required"]]
    return schema


def _rekeyed(value: Any, schemas: list[Any], root: Schema, names: Mapping[str, str]) -> Any:
    """Renames the keys that one of the schemas declares. Those of a free-form object are data."""
    if not isinstance(value, dict | list):
        return value
    branches = [schema for schema in schemas if isinstance(schema, dict)]
    for branch in branches:  # It grows by the branches of each branch.
        inner = [part for keyword in ("anyOf", "oneOf", "allOf") for part in branch.get(keyword, ())]
        inner += [_definition(root, branch["$ref"])] if "$ref" in branch else []
        branches += [part for part in inner if not any(part is known for known in branches)]
    if isinstance(value, list):
        items = [
            part for branch in branches for part in (branch.get("items"), *branch.get("prefixItems", ()))
        ]
        return [_rekeyed(item, items, root, names) for item in value]
    rekeyed = {}
    for key, item in value.items():
        declared = [branch["properties"][key] for branch in branches if key in branch.get("properties", ())]
        forms = declared or [branch.get("additionalProperties") for branch in branches]
        rekeyed[names.get(key, key) if declared else key] = _rekeyed(item, forms, root, names)
    return rekeyed


class _Inliner:
    """Writes references out, and reduces `allOf`, `oneOf` and tuples to plainer keywords."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._written = 0
        self.has_cut = False
        """A reference was recursive, or one too many, and only its type remains."""

    def inline(self, schema: Schema, within: frozenset[str] = frozenset()) -> Schema:
        own = {key: value for key, value in schema.items() if key not in ("$ref", "$defs")}
        own = _mapped(own, lambda part: self.inline(part, within))
        parts = own.pop("allOf", [])
        if reference := schema.get("$ref"):
            parts.append(self._resolved(reference, within))
        own = _intersection(own, parts)
        if "oneOf" in own and "anyOf" not in own:
            own["anyOf"] = own.pop("oneOf")
        if "properties" in own:
            own.setdefault("type", "object")
        return own

    def _resolved(self, reference: str, within: frozenset[str]) -> Schema:
        definition = _definition(self._root, reference)
        self._written += 1
        if reference not in within and self._written <= MAX_INLINED:
            return self.inline(definition, within | {reference})
        self.has_cut = True
        name = reference.removeprefix(_DEFS)
        return _modernised({"type": definition.get("type", "object"), "description": f"Another {name}."})


def _is_open(schema: Schema) -> bool:
    """Whether an answer may hold keys or kinds of value that the schema does not list."""
    if "object" in _types(schema):
        more = schema.get("additionalProperties")
        if more is not False and (more is not None or not schema.get("properties")):
            return True
        if "patternProperties" in schema or "anyOf" in schema:
            return True
    if not schema.keys() & {"type", "anyOf", "enum", "const"}:
        return True
    parts = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    return any(map(_is_open, [*parts, schema["items"]] if isinstance(schema.get("items"), dict) else parts))


def _for_anthropic(schema: Schema) -> Schema:
    """Structured output takes closed objects, and no bounds on numbers, lengths or counts."""
    unknown = schema.keys() - _ANTHROPIC_KEYWORDS
    if schema.get("format") in _ANTHROPIC_FORMATS:
        unknown.remove("format")
    if schema.get("minItems") in (0, 1):
        unknown.remove("minItems")
    if any(isinstance(value, dict | list) for value in [*schema.get("enum", ()), schema.get("const")]):
        unknown |= {"enum", "const"}
    schema = _mapped(_described(schema, unknown), _for_anthropic)
    if len(_types(schema)) > 1 and "enum" in schema:
        del schema["type"]
    return schema | {"additionalProperties": False} if "object" in _types(schema) else schema


def _for_gemini(schema: Schema) -> Schema:
    """The subset of OpenAPI 3.0: one type, `nullable`, and only text in an `enum`."""
    schema = {key: value for key, value in schema.items() if key != "title"}
    if isinstance(schema.get("additionalProperties"), bool):
        del schema["additionalProperties"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema:
        schema["type"] = _types(schema) or list(
            dict.fromkeys(_JSON_TYPES[type(one)] for one in schema["enum"])
        )
        schema["enum"] = [value for value in schema["enum"] if value is not None]
    types, branches = _types(schema), schema.pop("anyOf", [])
    if "null" in types or any(branch.get("type") == "null" for branch in branches):
        schema["nullable"] = True
    types = [name for name in types if name != "null"]
    branches = [branch for branch in branches if branch.get("type") != "null"]
    schema.pop("type", None)
    if len(types) == 1:
        schema["type"] = types[0]
    elif not branches:
        own = {"array": ("items",), "object": ("properties", "required")}
        branches = [
            {"type": name} | {key: schema.pop(key) for key in own.get(name, ()) if key in schema}
            for name in types
        ]
    if len(branches) == 1:
        return _for_gemini(_intersection(schema, branches))
    unknown = schema.keys() - _GEMINI_KEYWORDS
    if branches:
        schema["anyOf"] = branches
        unknown |= {"anyOf"} if "type" in schema else set()
    if schema.get("type") != "string" or not all(schema.get("enum", ())):
        unknown.add("enum")
    if not set(schema.get("required", ())) <= set(schema.get("properties", ())):
        listed = [name for name in schema["required"] if name in schema.get("properties", ())]
        schema = _described(schema, {"required"}) | ({"required": listed} if listed else {})
    return _mapped(_described(schema, unknown), _for_gemini)
