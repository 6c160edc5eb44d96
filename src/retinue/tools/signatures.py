"""A callable's parameters: as a JSON Schema for the model, and back from the model's JSON to a call."""

import json
import typing
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import GenericAlias
from typing import Annotated, Any, NotRequired, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, to_json
from typing_extensions import TypedDict, Unpack, get_type_hints

from retinue.tools.arguments import invalid_arguments, validation_faults
from retinue.tools.base import Context
from retinue.tools.callables import CallableInfo, is_context
from retinue.tools.docstrings import read_docstring
from retinue.tools.schemas import arguments_schema, defaults_of, inline_refs

VARIABLES = "context_variables"
_MORE = "**"
"""The key under which the arguments for `**keywords` are validated."""
_LEFT_OUT = object()
"""As a default: the parameter is optional, and has no value to show."""

NO_SCHEMA = (NameError, TypeError, ValueError, RuntimeError, SchemaError)
"""What pydantic raises for a type that it cannot describe."""


class Signature:
    """What a model is told of a callable. Raises `ValueError`, with the remedy, if no call could work.

    With `own_schema`, the model is told that instead, and type hints only convert the values.
    """

    def __init__(self, function: Callable[..., Any], own_schema: dict[str, Any] | None = None) -> None:
        self._function, self._info = function, CallableInfo(function)
        self._own_schema = None if own_schema is None else arguments_schema(own_schema)
        self._is_model = isinstance(function, type) and issubclass(function, BaseModel)
        self._parameters = [] if self._is_model else self._read_parameters()
        self._takes_context: list[str] = []
        visible = list(self._visible_parameters())
        names = {*self._info.bound, *(parameter.name for parameter in (*self._parameters, *visible))}
        typed = {parameter.name for parameter in visible if parameter.annotation is not Any}
        docstring = read_docstring(self._info.docstring, names if own_schema is None else (), typed)
        self.description = docstring.description
        try:
            self._adapter, schema = self._describe(visible, docstring.notes)
        except NO_SCHEMA:  # Only now is it worth trying each parameter alone.
            self._adapter, schema = self._describe(list(self._describable(visible)), docstring.notes)
        self._keys = set(schema["properties"])
        self._is_open = not self._is_model and schema.get("additionalProperties") is not False
        self._is_by_position = self._info.is_called_by_position and own_schema is None
        self._takes_keywords_alone = not (self._is_open or self._is_by_position) and all(
            p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name != VARIABLES
            for p in self._parameters
        )
        self._defaults: dict[str, Any] = {}
        self.schema = schema if self._own_schema is None else self._checked(self._own_schema, schema)

    def bind(self, arguments: dict[str, Any], context: Context[Any]) -> Callable[[], Any]:
        """The call that the model's arguments stand for. Raises `ToolError` if they do not fit."""
        values = self._validate(self._defaults | arguments)
        if self._is_model:
            return lambda: values
        if self._takes_keywords_alone:
            return partial(self._function, **values, **dict.fromkeys(self._takes_context, context))
        more = values.pop(_MORE, {})
        for parameter in self._parameters:
            if parameter.name in self._takes_context:
                values[parameter.name] = context
            elif parameter.name == VARIABLES:
                values[parameter.name] = context.variables
        rest = next((values.pop(p.name, ()) for p in self._parameters if p.kind is p.VAR_POSITIONAL), ())
        by_position = rest or self._is_by_position
        last_by_position = Parameter.POSITIONAL_OR_KEYWORD if by_position else Parameter.POSITIONAL_ONLY
        first = [values.pop(p.name, p.default) for p in self._parameters if p.kind <= last_by_position]
        return partial(self._function, *first, *rest, **values, **more)

    def _validate(self, arguments: dict[str, Any]) -> Any:
        if self._is_open:
            more = {key: value for key, value in arguments.items() if key not in self._keys}
            named = (p.name for p in self._parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
            if hidden := more.keys() & {*named, *self._info.bound}:
                raise invalid_arguments(f"{', '.join(sorted(hidden))} cannot be set")
            arguments = {key: value for key, value in arguments.items() if key not in more} | {_MORE: more}
        try:  # From JSON, since a strict model takes a date or a tuple in no other way.
            return self._adapter.validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise invalid_arguments(validation_faults(error).replace(f"{_MORE}.", "")) from None

    def _read_parameters(self) -> list[Parameter]:
        try:
            parameters = self._info.parameters
        except ValueError as error:
            if self._own_schema is not None:
                return [Parameter("keywords", Parameter.VAR_KEYWORD)]
            raise ValueError(f"its signature cannot be read ({error}). Wrap it in a function.") from None
        if parameters and parameters[0].name == "self" and parameters[0].annotation is Parameter.empty:
            raise ValueError("it is a method with no object. Make an object, and name that one's method.")
        return parameters

    def _visible_parameters(self) -> Iterator[Parameter]:
        """Those for the model to fill in, each with its annotation resolved."""
        takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters)
        for parameter in self._parameters:
            is_typed = parameter.annotation is not parameter.empty
            try:
                hint, undefined = self._info.resolve(parameter.annotation) if is_typed else (Any, [])
            except (SyntaxError, AttributeError, *NO_SCHEMA):  # prose, or what only a type checker can read
                hint, undefined = Any, [str(parameter.annotation)]
            if is_context(hint):
                self._takes_context.append(parameter.name)
            elif parameter.name == VARIABLES or self._is_supplied_by_a_decorator(parameter):
                continue
            elif undefined:
                cause = f"'{undefined[0]}' is not defined at run time"
                remedy = "Define or import it at the top of the file, outside `if TYPE_CHECKING`"
                yield from self._without_type(parameter, cause, remedy, warn=True)
            elif parameter.kind is parameter.VAR_POSITIONAL:
                if is_typed or not takes_any_keyword:  # A bare (*args, **kwargs) only passes things on.
                    yield Parameter(
                        parameter.name,
                        parameter.KEYWORD_ONLY,
                        default=_LEFT_OUT,
                        annotation=GenericAlias(list, hint),
                    )
            elif parameter.kind is parameter.VAR_KEYWORD and get_origin(hint) in (Unpack, typing.Unpack):
                yield from _keys_of(get_args(hint)[0])
            else:
                yield parameter.replace(annotation=hint)

    def _is_supplied_by_a_decorator(self, parameter: Parameter) -> bool:
        if self._own_schema is None or not self._info.is_decorated or parameter.kind is parameter.VAR_KEYWORD:
            return False
        return parameter.name not in self._own_schema["properties"]

    def _describable(self, parameters: list[Parameter]) -> Iterator[Parameter]:
        for parameter in parameters:
            try:
                self._describe([parameter], {})
            except NO_SCHEMA as error:
                remedy = (
                    "Use a JSON type or a pydantic model. For a live object, bind it with "
                    "`functools.partial`, or reach it through a parameter annotated `retinue.Context`"
                )
                yield from self._without_type(parameter, schema_failure(error), remedy)
            else:
                yield parameter

    def _without_type(
        self, parameter: Parameter, cause: str, remedy: str, *, warn: bool = False
    ) -> Iterator[Parameter]:
        """A parameter whose type cannot be used is refused only if the call needs that type."""
        fault = f"the parameter '{parameter.name}' cannot be described: {cause}. {remedy}."
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if self._own_schema is not None and (is_variadic or parameter.name in self._own_schema["properties"]):
            yield parameter.replace(annotation=Any)
        elif parameter.default is parameter.empty or isinstance(parameter.default, FieldInfo):
            raise ValueError(fault)
        elif warn:
            name = getattr(self._function, "__name__", "a tool")
            warnings.warn(f"In {name}, {fault} Until then it keeps its default.", stacklevel=1)

    def _describe(
        self, parameters: list[Parameter], notes: dict[str, str]
    ) -> tuple[TypeAdapter[Any], dict[str, Any]]:
        fields = dict(_field(parameter, notes.get(parameter.name)) for parameter in parameters)
        arguments = cast(Any, TypedDict)("Arguments", fields)
        arguments.__pydantic_config__ = ConfigDict(extra="forbid")
        adapter = TypeAdapter[Any](cast(Any, self._function) if self._is_model else arguments)
        schema = inline_refs(adapter.json_schema(schema_generator=_ForModels))
        schema.pop("title", None)
        schema.pop("description", None)
        properties = schema.setdefault("properties", {})
        if _MORE in properties:
            schema["additionalProperties"] = properties.pop(_MORE).get("additionalProperties", True)
        for parameter in parameters:
            if parameter.name in properties and _has_plain_default(parameter):
                properties[parameter.name] |= _shown_default(parameter.default)
        return adapter, arguments_schema(schema)

    def _checked(self, own: dict[str, Any], taken: dict[str, Any]) -> dict[str, Any]:
        """The function's own schema, once it is known to agree with what the function takes."""
        needed = set(taken.get("required", ()))
        if not self._is_open and (unknown := own["properties"].keys() - self._keys):
            raise ValueError(
                f"`parameters` has '{min(unknown)}', which the function does not take. "
                "Add that parameter, or `**arguments`."
            )
        is_composed = own.keys() & {"allOf", "anyOf", "oneOf"}
        if not is_composed and (lacking := needed - own["properties"].keys()):
            raise ValueError(
                f"the function needs '{min(lacking)}'. Add it to `parameters`, or give it a default."
            )
        self._defaults = {name: value for name, value in defaults_of(own).items() if name in needed}
        return own


def schema_failure(error: Exception) -> str:
    """Pydantic's first sentence on a type that it cannot describe. The rest is advice for other uses."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")


def _keys_of(keywords: Any) -> Iterator[Parameter]:
    """The parameters that `**keywords: Unpack[Keys]` stands for."""
    for name, hint in get_type_hints(keywords, include_extras=True).items():
        is_optional = cast(Any, get_origin(hint)) is NotRequired or name not in keywords.__required_keys__
        yield Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=_LEFT_OUT if is_optional else Parameter.empty,
            annotation=hint,
        )


def _field(parameter: Parameter, note: str | None) -> tuple[str, Any]:
    """A plain default is left to Python, so that the function gets that very object and no copy."""
    hint = parameter.annotation
    if parameter.kind is parameter.VAR_KEYWORD:
        return _MORE, NotRequired[dict[str, hint]]  # type: ignore[valid-type]
    if isinstance(parameter.default, FieldInfo):
        hint = Annotated[hint, parameter.default]
    marks = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    said = [mark if isinstance(mark, str) else getattr(mark, "description", None) for mark in marks]
    if description := " ".join(dict.fromkeys(filter(None, [*said, note]))):
        hint = Annotated[hint, Field(description=description)]
    return parameter.name, NotRequired[hint] if _has_plain_default(parameter) else hint


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not parameter.empty and not isinstance(parameter.default, FieldInfo)


def _shown_default(default: Any) -> dict[str, Any]:
    with suppress(ValueError):
        if not isinstance(default, Iterator):  # Writing one out would use it up.
            return {"default": json.loads(to_json(default, inf_nan_mode="null"))}
    return {}


class _ForModels(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # Titles only repeat the names, at the price of prompt tokens.

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        # Once references are written out, the mapping points nowhere, and recursive options look alike.
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}
