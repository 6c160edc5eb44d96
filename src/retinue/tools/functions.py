"""Turns any Python callable into a tool, with a schema from its type hints and docstring."""

import inspect
from collections.abc import Callable
from typing import Any

from retinue.config.code import resolve
from retinue.config.schema import FunctionTool
from retinue.errors import InputError
from retinue.tools.base import Context, Tool
from retinue.tools.results import ResultReader
from retinue.tools.signatures import Signature
from retinue.tools.threads import in_thread


def function_tool(name: str, declared: FunctionTool) -> Tool:
    """Raises `InputError` for a function that no model could call."""
    function = resolve(declared.function)
    try:
        if not callable(function):
            raise ValueError(
                f"it is of the type {type(function).__name__}, which cannot be called. Name a function."
            )
        signature = Signature(function, declared.parameters)
    except ValueError as error:
        raise InputError(f"Cannot describe the tool '{name}' to a model: {error}") from None
    is_generator = inspect.isasyncgenfunction(function)
    is_async = is_generator or inspect.iscoroutinefunction(function)

    async def run(arguments: dict[str, Any], context: Context[Any]) -> Any:
        call, reader = signature.bind(arguments, context), ResultReader()
        try:
            if is_async:
                return await reader.read(call() if is_generator else await call())
            # One thread for both, since a database cursor may be tied to the thread that made it.
            return await reader.finish(await in_thread(lambda: reader.read_now(call())))
        finally:
            reader.stop()

    return Tool(
        name=name,
        description=declared.description or signature.description,
        parameters=signature.schema,
        run=run,
        scopes=frozenset(declared.oauth_scopes),
        approval=declared.approval,
        idempotent=declared.idempotent or declared.read_only,
        read_only=declared.read_only,
        sequential=declared.sequential,
        timeout=declared.timeout,
        fallback=declared.fallback,
    )


async def call_function(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Await a user's function. A sync one gets a thread, so that it cannot hold up other runs."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)
    value = await in_thread(lambda: function(*args, **keywords))
    return await value if inspect.isawaitable(value) else value
