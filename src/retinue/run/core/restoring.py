"""Builds a validated value again from its JSON, without running the validators a second time."""

import json
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from pydantic_core import SchemaValidator, core_schema

_VALIDATORS = ("function-before", "function-after", "function-wrap")
_CONSTRAINTS = {
    *("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "max_digits"),
    *("decimal_places", "now_op", "strict", "validate_default", "config"),
}
_USERS_OWN = {"default", "expected", "members", "metadata", "serialization", "computed_fields"}


class Restorer:
    """Works on a copy of a type's core schema that only converts: text to dates, objects to models."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.is_exact = True
        """False if the JSON may lack something: a secret, an excluded field or a private attribute."""
        self._schema = self._stripped(schema)

    def restore(self, stored: Any) -> Any:
        return self._validator.validate_json(json.dumps(stored))

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self._schema)

    def _stripped(self, node: Any) -> Any:
        if isinstance(node, list | tuple):
            return type(node)(map(self._stripped, node))
        if not isinstance(node, dict):
            return node
        if not isinstance(kind := node.get("type"), str):  # fields or choices, by name
            return {name: self._stripped(part) for name, part in node.items()}
        if any(map(node.get, ("serialization_exclude", "serialization_exclude_if"))) or _may_lose(node):
            self.is_exact = False
        if node.get("post_init") or node.get("custom_init") or kind == "function-plain":
            self.is_exact = False
        plain = {
            key: part if key in _USERS_OWN else self._stripped(part)
            for key, part in node.items()
            if key not in _CONSTRAINTS
        }
        name = {"ref": node["ref"]} if "ref" in node else {}
        if kind in _VALIDATORS and not _is_pydantics(node["function"]["function"]):
            return {"type": "chain", "steps": [plain["schema"]], **name}
        if kind in ("model", "dataclass"):  # These would bring the class's own validator back.
            if node.get("config", {}).get("extra_fields_behavior") == "allow":
                plain["schema"] = _allowing_extras(plain["schema"])
            build = partial(_model if kind == "model" else _dataclass, node["cls"])
            return core_schema.no_info_after_validator_function(build, plain["schema"], **name)
        if kind in ("model-field", "dataclass-field", "typed-dict-field"):
            plain.pop("validation_alias", None)
            plain.pop("init", None)
            plain |= (
                {"validation_alias": node["serialization_alias"]} if "serialization_alias" in node else {}
            )
        return plain


def _is_pydantics(function: Any) -> bool:
    """Pydantic makes some types, such as paths, with validators of its own."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return isinstance(function, type) or (module.startswith("pydantic.") and not module.endswith("_v1"))


def _may_lose(node: dict[str, Any]) -> bool:
    """Whether a value is written in a way that cannot be read back: the user's own, or a secret's stars."""
    write = node.get("serialization", {}).get("function")
    return bool(write) and (
        not _is_pydantics(write) or "secret" in getattr(write, "__qualname__", "").lower()
    )


def _allowing_extras(fields: dict[str, Any]) -> dict[str, Any]:
    if fields["type"] == "chain":
        return fields | {"steps": [_allowing_extras(fields["steps"][0])]}
    return fields | {"extra_behavior": "allow"}


def _model(cls: Any, parts: Any) -> Any:
    if cls.__pydantic_root_model__:
        return cls.model_construct(parts)
    values, extras, _ = parts
    extras = {key: value for key, value in (extras or {}).items() if key not in cls.model_computed_fields}
    # JSON does not say which fields were given, so those that differ from their defaults count as given.
    given = {name for name, value in values.items() if value != cls.model_fields[name].default}
    return cls.model_construct(given | extras.keys(), **values, **extras)


def _dataclass(cls: type, parts: Any) -> Any:
    built: Any = object.__new__(cls)
    for name, value in parts[0].items():
        object.__setattr__(built, name, value)
    return built
