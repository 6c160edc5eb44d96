"""What every section of the team file shares."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    GetJsonSchemaHandler,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)

from retinue.config.shapes import IsCode, MayBePath
from retinue.config.validation import keyword_faults

__all__ = ["Code", "IsCode", "MayBePath", "Section"]


class Section(BaseModel):
    """A mapping in the team file. Attribute docstrings become the JSON Schema's descriptions."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    if not TYPE_CHECKING:  # Type checkers keep the signature that the fields give.

        def __init__(self, /, **keys: Any) -> None:
            try:
                super().__init__(**keys)
            except ValidationError as failure:
                raise keyword_faults(type(self), keys, failure) from None

        # Or pydantic would call it for each section of a file too, whose faults are placed by line.
        __init__.__pydantic_base_init__ = True

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        # pydantic's `use_attribute_docstrings` would parse the source at every start.
        schema = handler(core_schema)
        notes = {key: note for base in reversed(cls.__mro__) for key, note in _attribute_docstrings(base)}
        for key, field in handler.resolve_ref_schema(schema)["properties"].items():
            if key in notes:
                field["description"] = notes[key]
        return schema


def _attribute_docstrings(section: type) -> Iterator[tuple[str, str]]:
    if issubclass(section, Section):
        for statements in pairwise(ast.walk(ast.parse(inspect.getsource(section)))):
            match statements:
                case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(note))):
                    yield key.removesuffix("_"), inspect.cleandoc(note)


def _code(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and ":" in value):
        return value
    raise ValueError("name a Python object as FILE.py:NAME, such as tools.py:add")


Code = Annotated[Any, PlainValidator(_code), WithJsonSchema({"type": "string"}), IsCode]
"""`file.py:name` or `package.module:name` in a file; from Python, also the object itself."""
