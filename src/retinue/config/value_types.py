"""What is known of a workflow step's value before it runs, from the agents' output schemas."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from retinue.config.code import resolve
from retinue.config.expressions import ITEM
from retinue.config.report import Report
from retinue.config.schema import Agent

Schema = Mapping[str, Any]
Source = Callable[[], tuple[Schema, Schema]]
"""Gives a JSON Schema, and the document that its references point into. A model is imported only then."""

_WORDS = {"string": "text", "object": "a mapping", "array": "a list", "boolean": "true or false"}
_MAX_REFERENCES = 32


@dataclass(frozen=True)
class Type:
    """The alternatives that a value may be. A field is at fault only if none of them can have it."""

    sources: tuple[Source, ...] = ()

    def __or__(self, other: "Type") -> "Type":
        return Type(tuple(dict.fromkeys(self.sources + other.sources)))

    def at(self, fields: Sequence[str]) -> "Type":
        """The type of `value.a.b`. Raises `Missing`."""
        value = self
        for depth, name in enumerate(fields):
            if name == ITEM:
                value = value.item() or ANY  # Text has items too.
                continue
            found = Type()
            for schema, root in value._alternatives():
                found |= _field(schema, root, name)
            if not found.sources:
                raise Missing(value, name, depth)
            value = found
        return value

    def item(self) -> "Type | None":
        """The type of its items, or None if it is no list."""
        found = Type()
        for schema, root in self._alternatives():
            if _may_be(schema, "array"):
                found |= _of(schema.get("items"), root)
        return found if found.sources else None

    def fields(self) -> list[str]:
        return [name for schema, _ in self._alternatives() for name in schema.get("properties", ())]

    def choices(self) -> list[Any] | None:
        """All the values that it can have, or None if its schemas do not list them."""
        found = []
        for schema, _ in self._alternatives():
            if (listed := _listed(schema)) is None:
                return None
            found += listed
        return found or None

    def is_only(self, kind: str) -> bool:
        return all(_kinds(schema) == [kind] for schema, _ in self._alternatives())

    def in_words(self) -> str:
        kinds = (kind for schema, _ in self._alternatives() for kind in _kinds(schema) if kind != "null")
        return " or ".join(dict.fromkeys(_WORDS.get(kind, "a number") for kind in kinds)) or "null"

    def _alternatives(self) -> Iterator[tuple[Schema, Schema]]:
        for source in self.sources:
            schema, root = source()
            yield from ((each, root) for each in _spread(schema, root, 0))


class Missing(Exception):
    def __init__(self, owner: Type, name: str, depth: int) -> None:
        self.owner, self.name, self.depth = owner, name, depth

    def explain(self, owner: str, report: Report) -> str:
        if fields := self.owner.fields():
            remedy = report.suggest(self.name, fields, "Or add it to the `output_schema`.")
            return f"`{owner}` has no field '{self.name}'. {remedy}"
        kind = self.owner.in_words()
        remedy = "Go through it with `for_each`." if kind == "a list" else "An `output_schema` gives fields."
        return f"`{owner}` is {kind}, so it has no field '{self.name}'. {remedy}"


def _of(schema: Any, root: Schema | None = None) -> Type:
    if isinstance(schema, Type):
        return schema
    known = schema if isinstance(schema, Mapping) else {}
    return Type((lambda: (known, root or known),))


ANY = _of({})
TEXT = _of({"type": "string"})


def list_of(item: Type) -> Type:
    return _of({"type": "array", "items": item})


def mapping_of(fields: Mapping[str, Type]) -> Type:
    return _of({"type": "object", "properties": fields})


class AnswerTypes:
    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self._agents = agents
        self._own = {
            name: TEXT if agent.output_schema in (None, {}) else Type((cache(partial(_declared, agent)),))
            for name, agent in agents.items()
        }

    def of(self, name: str) -> Type:
        """The answer may be that of anyone whom the agent can hand off to."""
        reached = [name]
        for each in reached:
            reached += [to for to in self._agents[each].handoffs if to in self._agents and to not in reached]
        return Type(tuple(source for each in reached for source in self._own[each].sources))


def _declared(agent: Agent) -> tuple[Schema, Schema]:
    declared = resolve(agent.output_schema)
    if not isinstance(declared, Mapping):
        try:
            adapter = declared if isinstance(declared, TypeAdapter) else TypeAdapter(declared)
            declared = adapter.json_schema(mode="serialization")
        except (PydanticUserError, TypeError, NameError):
            declared = {}  # Building the agent explains it.
    return declared, declared


def _spread(schema: Any, root: Schema, depth: int) -> Iterator[Schema]:
    """The alternatives of a schema, with references followed. What cannot be followed allows anything."""
    if not isinstance(schema, Mapping) or depth > _MAX_REFERENCES or {"allOf", "if"} & schema.keys():
        yield {}
    elif isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        yield from _spread(target, root, depth + 1)
    else:
        options = schema.get("anyOf") or schema.get("oneOf")
        for option in options if isinstance(options, list) else ():
            yield from _spread(option, root, depth + _MAX_REFERENCES // 4)
        if not options or "properties" in schema:
            yield schema if isinstance(schema.get("properties", {}), Mapping) else {}


def _listed(schema: Schema) -> list[Any] | None:
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return listed if isinstance(listed, list) else [None] if schema.get("type") == "null" else None


def _kinds(schema: Schema) -> list[str]:
    is_text = {type(value) for value in _listed(schema) or ()} == {str}
    kinds = schema.get("type") or (["object"] if "properties" in schema else ["string"] * is_text)
    return list(map(str, kinds)) if isinstance(kinds, list) else [str(kinds)]


def _may_be(schema: Schema, kind: str) -> bool:
    return kind in (_kinds(schema) or [kind])


def _field(schema: Schema, root: Schema, name: str) -> Type:
    properties = schema.get("properties")
    if not _may_be(schema, "object"):
        return Type()
    if properties and name in properties:
        return _of(properties[name], root)
    # JSON Schema lets any other key through, but no model is asked for one.
    others = schema.get("additionalProperties") or schema.get("patternProperties")
    return _of(others, root) if others or not properties else Type()
