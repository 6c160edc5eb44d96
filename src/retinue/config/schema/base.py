"""What every section of the team file shares."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, TypeGuard

from pydantic import (
    BaseModel,
    ConfigDict,
    GetJsonSchemaHandler,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from retinue.config.expressions import as_template, template_fault
from retinue.config.shapes import CODE_REFERENCE, IsCode, MayBeCode, MayBePath
from retinue.config.validation import keyword_faults

__all__ = ["Approval", "Code", "IsCode", "MayBePath", "Section"]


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


def is_expression(condition: object) -> TypeGuard[str]:
    return isinstance(condition, str) and not CODE_REFERENCE.fullmatch(condition)


def _approval(value: Any) -> Any:
    if isinstance(value, bool) or callable(value):
        return value
    with suppress(ValidationError):  # such as "yes"
        return TypeAdapter(bool).validate_python(value)
    if not isinstance(value, str):
        raise ValueError("give true, false, an expression such as 'amount > 100', or FILE.py:NAME")
    if is_expression(value) and (fault := template_fault(as_template(value))):
        raise ValueError(f"this is not an expression such as 'amount > 100': {fault}")
    return value


Approval = Annotated[
    Any, PlainValidator(_approval), WithJsonSchema({"type": ["boolean", "string"]}), MayBeCode
]
"""True or false, or a condition on a call's arguments: an expression, or a function."""
