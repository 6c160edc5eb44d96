"""Structured output: reads an answer against a pydantic model or a JSON Schema."""

import json
import re
from typing import Any

import jsonschema_rs
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from retinue.config.code import resolve
from retinue.errors import InputError
from retinue.tools.arguments import schema_faults
from retinue.tools.functions import validation_faults

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class OutputShape:
    def __init__(self, declared: Any) -> None:
        self._adapter = None if isinstance(declared, dict) else TypeAdapter[Any](resolve(declared))
        self.schema: dict[str, Any] = self._adapter.json_schema() if self._adapter else declared
        try:
            self._validator = jsonschema_rs.validator_for(self.schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InputError(f"`output_schema` is not a JSON Schema: {str(error).splitlines()[0]}") from None

    def read(self, text: str) -> Any:
        """The answer as JSON. Raises ValueError, in words for the model, when it does not fit."""
        try:
            value = from_json(text, allow_inf_nan=False)
        except ValueError as error:
            if not (fenced := _FENCED.search(text)):
                raise ValueError(f"it is not JSON ({error})") from None
            value = from_json(fenced[1], allow_inf_nan=False)
        if self._adapter is None:
            if faults := schema_faults(self._validator, value):
                raise ValueError(faults)
            return value
        try:
            parsed = self.to_python(value)
        except ValidationError as error:
            raise ValueError(validation_faults(error)) from None
        return self._adapter.dump_python(parsed, mode="json", by_alias=True)

    def to_python(self, value: Any) -> Any:
        return self._adapter.validate_json(json.dumps(value)) if self._adapter else value
