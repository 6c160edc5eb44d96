"""Structured output: reads an answer against a JSON Schema, or any type that pydantic knows."""

import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import jsonschema_rs
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from retinue.config.code import resolve
from retinue.errors import InputError, RetinueError
from retinue.journal.events import Answered
from retinue.run.core.halt import Failure
from retinue.run.core.restoring import Restorer
from retinue.tools.arguments import schema_faults, validation_faults
from retinue.tools.signatures import NO_SCHEMA, schema_failure

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class OutputShape:
    """An answer has three forms: the model's text, the validated value, and that value's JSON.

    Validators may change a value, so the JSON is never validated again.
    """

    def __init__(self, declared: Any) -> None:
        declared = resolve(declared)
        self._adapter: TypeAdapter[Any] | None = None
        try:
            if not isinstance(declared, dict):
                self._adapter = declared if isinstance(declared, TypeAdapter) else TypeAdapter(declared)
            self.schema: dict[str, Any] = self._adapter.json_schema() if self._adapter else declared
        except NO_SCHEMA as error:
            raise InputError(
                f"`output_schema` cannot be described to a model: {schema_failure(error)}. "
                "Use JSON types and pydantic models."
            ) from None
        try:
            self._validator = jsonschema_rs.validator_for(self.schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InputError(f"`output_schema` is not a JSON Schema: {str(error).splitlines()[0]}") from None

    @property
    def is_a_type(self) -> bool:
        """As against a plain JSON Schema."""
        return self._adapter is not None

    def read(self, text: str) -> Any:
        """The answer as JSON. Raises `ValueError`, in words for the model, when it does not fit."""
        return self.dump(self.parse(text))

    def parse(self, text: str) -> Any:
        """The answer as the user's type. Raises `ValueError`, in words for the model, if it does not fit."""
        source = self._json_in(text)
        if self._adapter is None:
            if faults := schema_faults(self._validator, value := from_json(source)):
                raise ValueError(faults)
            return value
        try:
            return self._adapter.validate_json(source)
        except ValidationError as error:
            raise ValueError(validation_faults(error)) from None
        except RetinueError:
            raise
        except Exception as error:
            raise Failure(
                f"A validator of the output schema raised {type(error).__name__}: {error}. "
                "Correct it, then resume the run."
            ) from error

    def dump(self, value: Any) -> Any:
        """The JSON of a value that `parse` gave."""
        if self._adapter is None:
            return value
        return self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)

    def restore(self, answer: Answered) -> Any:
        """The value of an answer that was read from the journal.

        It is built from the JSON, with no validator. Where JSON cannot hold all of it, the text is parsed
        afresh. If the type has since changed so that neither gives the same answer, the JSON is returned.
        """
        stored = answer.value
        if self._adapter is None:
            return stored
        if answer.checked_by != "type" and (answer.checked_by or answer.output is None):
            with suppress(ValueError):  # Whoever ran it did not have the type, so it is not validated yet.
                return self.parse(answer.text)
            return stored
        ways = [lambda: self._restorer.restore(stored), lambda: self.parse(answer.text)]
        for way in ways if self._restorer.is_exact else reversed(ways):
            with suppress(Exception):  # The user's code runs here, and an answer that was accepted stands.
                if _agrees(self.dump(value := way()), stored):
                    return value
        return stored

    def has_made(self, value: Any, stored: Any) -> bool:
        """Whether a value, of which `stored` is the JSON, already consists of this type's objects."""
        with suppress(Exception):  # It is of another type, or cannot be compared.
            return bool(self._adapter and value != stored and self._restorer.restore(stored) == value)
        return False

    @cached_property
    def _restorer(self) -> Restorer:
        assert self._adapter
        return Restorer(self._adapter.core_schema)

    def _json_in(self, text: str) -> str:
        """Models put JSON in a code fence, and leave the quotes off an answer that is one string."""
        fenced = _FENCED.search(text)
        wants_string = self.schema.get("type") == "string"
        fault = None
        for source in (text, fenced[1]) if fenced else (text,):
            try:
                if isinstance(from_json(source, allow_inf_nan=False), str) or not wants_string:
                    return source
            except ValueError as error:
                fault = error
        if wants_string:
            return json.dumps(text.strip())
        raise ValueError(f"it is not JSON ({fault})")


def _agrees(now: Any, stored: Any) -> bool:
    """Whether a value has all that was stored. Its type may have gained fields, and sets have no order."""
    if isinstance(now, dict) and isinstance(stored, dict):
        return all(key in now and _agrees(now[key], value) for key, value in stored.items())
    if isinstance(now, list) and isinstance(stored, list) and len(now) == len(stored):
        return all(map(_agrees, now, stored)) or sorted(map(repr, now)) == sorted(map(repr, stored))
    return bool(now == stored)
