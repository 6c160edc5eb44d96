"""Turns a plain Python function into a tool, with a schema from its type hints and docstring."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from retinue.config.code import resolve
from retinue.config.schema import FunctionTool
from retinue.errors import InputError, ToolError
from retinue.tools.base import Context, Tool
from retinue.tools.schemas import inline_refs
from retinue.tools.threads import in_thread

_VARIABLES = "context_variables"


def function_tool(name: str, declared: FunctionTool) -> Tool:
    function = resolve(declared.function)
    description, parameter_notes = _documentation(function)
    try:
        hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
        parameters = inspect.signature(function).parameters
        takes_context = [key for key in parameters if hints.get(key) in (Context, Context | None)]
        hidden = {*takes_context, _VARIABLES}
        visible = [parameter for key, parameter in parameters.items() if key not in hidden]
        arguments_model = _arguments_model(visible, hints, parameter_notes)
        schema = inline_refs(arguments_model.model_json_schema(schema_generator=_WithoutTitles))
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        raise InputError(
            f"Cannot describe the tool '{name}' to a model: {str(error).splitlines()[0]}\n"
            "Annotate its parameters with JSON types or pydantic models, and reach live objects "
            "through a parameter annotated `retinue.Context`."
        ) from None
    schema.pop("title", None)
    names = {field: info.alias or field for field, info in arguments_model.model_fields.items()}
    positional_only = [key for key, given in parameters.items() if given.kind is given.POSITIONAL_ONLY]

    async def run(arguments: dict[str, Any], context: Context) -> Any:
        parsed = _parse(arguments_model, arguments)
        keywords = {names.get(field, field): value for field, value in parsed}
        keywords |= dict.fromkeys(takes_context, context)
        if _VARIABLES in parameters and _VARIABLES not in takes_context:
            keywords[_VARIABLES] = context.variables
        by_position = [keywords.pop(key) for key in positional_only]
        return await call_function(function, *by_position, **keywords)

    return Tool(
        name=name,
        description=declared.description or description,
        parameters=schema,
        run=run,
        scopes=frozenset(declared.oauth_scopes),
        approval=declared.approval,
        idempotent=declared.idempotent or declared.read_only,
        read_only=declared.read_only,
        timeout=declared.timeout,
        fallback=declared.fallback,
    )


async def call_function(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Await a user's function. A sync one gets a thread, so that it cannot hold up other runs."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)
    value = await in_thread(lambda: function(*args, **keywords))
    return await value if inspect.isawaitable(value) else value


def _documentation(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    text = inspect.getdoc(function) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {param.arg_name: param.description for param in parsed.params if param.description}
    return (parsed.description or "").strip(), notes


def _arguments_model(
    parameters: list[inspect.Parameter], hints: dict[str, Any], notes: dict[str, str]
) -> type[BaseModel]:
    # Fields go by alias, so that a parameter may have a name that pydantic keeps for itself.
    model_fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        settings: dict[str, Any] = {"alias": parameter.name}
        if parameter.default is not parameter.empty:
            settings["default"] = parameter.default
        if parameter.name in notes:
            settings["description"] = notes[parameter.name]
        model_fields[f"field_{index}"] = (hints.get(parameter.name, Any), Field(**settings))
    is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    config = ConfigDict(extra="allow" if is_open else "forbid")
    return create_model("Arguments", __config__=config, **model_fields)


def _parse(arguments_model: type[BaseModel], arguments: dict[str, Any]) -> BaseModel:
    try:
        return arguments_model.model_validate(arguments)
    except ValidationError as error:
        raise ToolError(
            f"Invalid arguments: {validation_faults(error)}. Correct them and call again."
        ) from None


def validation_faults(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
        for fault in error.errors()[:5]
    )


class _WithoutTitles(GenerateJsonSchema):
    """Titles only repeat the names, at the price of prompt tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
