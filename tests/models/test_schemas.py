"""Schemas fit each vendor's subset, and still admit every value that the original admits."""

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from retinue.models.schemas import adapt_output, adapt_parameters

DIALECTS = ["openai", "anthropic", "gemini"]


class Address(BaseModel):
    city: str = Field(min_length=2)
    floor: int | None = Field(default=None, gt=0)


class Person(BaseModel):
    homes: list[Address] = Field(min_length=2)


class Tree(BaseModel):
    branches: list["Tree"]


def keywords(schema):
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    inner += [schema["items"]] if "items" in schema else []
    return set(schema).union(*map(keywords, inner))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_choice_at_the_top_becomes_one_object(dialect):
    branches = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "url")]
    schema = adapt_parameters("fetch", {"oneOf": branches}, dialect).schema
    assert (schema["type"], list(schema["properties"])) == ("object", ["id", "url"])
    assert not schema.keys() & {"oneOf", "anyOf", "required"}
    assert "exactly one of: (id) or (url)" in schema["description"]


def test_claudes_output_has_closed_objects_and_its_bounds_in_words():
    schema = adapt_output(Person.model_json_schema(), "anthropic")
    homes = schema["properties"]["homes"]
    assert schema["additionalProperties"] is homes["items"]["additionalProperties"] is False
    assert not keywords(schema) & {"minLength", "minItems", "exclusiveMinimum", "$ref"}
    assert "minItems: 2" in homes["description"]


@pytest.mark.parametrize(
    ("schema", "dialect"),
    [
        (Tree.model_json_schema(), "anthropic"),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, "anthropic"),
        ({"type": "array", "items": {"type": "string"}}, "openai"),
    ],
)
def test_no_constraint_is_sent_that_would_forbid_a_right_answer(schema, dialect):
    assert adapt_output(schema, dialect) is None


@pytest.mark.parametrize("model", [Person, Tree])
def test_gemini_gets_no_references_or_null_types(model):
    schema = adapt_parameters("save", model.model_json_schema(), "gemini").schema
    assert not keywords(schema) & {"$ref", "$defs", "anyOf", "exclusiveMinimum", "title"}


def _object(members):
    properties = {name: schema for name, (schema, _) in members.items()}
    schema = {"type": "object", "properties": properties, "required": list(members)}
    return schema, {name: value for name, (_, value) in members.items()}


def _objects(inner):
    return st.dictionaries(st.text("ab_.[]<é ", min_size=1, max_size=3), inner, max_size=3).map(_object)


_LEAVES = st.sampled_from(
    [
        ({"type": "integer", "exclusiveMinimum": 0}, 1),
        ({"type": "string", "pattern": "^a"}, "ab"),
        ({"enum": [1, "a"]}, 1),
        ({"const": "x"}, "x"),
        ({"type": ["string", "number"]}, 1.5),
        ({"type": "object"}, {"free[]": 1}),
    ]
)
SCHEMAS_WITH_VALUES = st.recursive(
    _LEAVES,
    lambda inner: (
        _objects(inner)
        | inner.map(lambda pair: ({"type": "array", "items": pair[0]}, [pair[1]]))
        | inner.map(lambda pair: ({"oneOf": [{"type": "boolean"}, pair[0]]}, pair[1]))
        | inner.map(lambda pair: ({"allOf": [pair[0]]}, pair[1]))
    ),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(_objects(SCHEMAS_WITH_VALUES), st.sampled_from(DIALECTS))
def test_right_arguments_fit_the_adapted_schema_and_come_back_unchanged(pair, dialect):
    schema, arguments = pair
    parameters = adapt_parameters("tool", schema, dialect)
    sent = parameters.sent(arguments)
    assert jsonschema_rs.is_valid(parameters.schema, sent)
    assert parameters.real(sent) == arguments
