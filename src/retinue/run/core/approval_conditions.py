"""Works out whether one call needs approval, from an expression or a function of its arguments."""

import inspect
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from retinue.config.code import resolve
from retinue.config.expressions import evaluate, names_in
from retinue.config.schema.base import is_expression
from retinue.errors import InputError, RetinueError
from retinue.tools.base import Context, Tool
from retinue.tools.functions import call_function

_PATH, _ORDER = r"(?<![\w.|])([^\W\d][\w.]*)", r"\s*[<>]=?\s*"
_ORDERED = re.compile(rf"\|\s*\w+|{_PATH}{_ORDER}-?\d|\d{_ORDER}{_PATH}(?![\w.]|\s*[|(\[])")
"""An argument that is compared with a number. The first alternative passes over filters' names."""


async def why_approval_is_needed(tool: Tool, arguments: dict[str, Any], context: Context) -> str | None:
    """None if the call may run. Otherwise a remark for the person, which is empty if all is as intended."""
    if isinstance(condition := tool.approval, bool):
        return "" if condition else None
    declared = tool.parameters.get("properties", {})
    defaults = {name: each.get("default") for name, each in declared.items() if isinstance(each, dict)}
    values = {"tool": tool.name, "user": context.user} | deepcopy(defaults | arguments)
    try:
        if is_expression(condition):
            holds = _evaluate(condition, values)
        else:
            holds = await _call(
                resolve(condition), {"arguments": deepcopy(arguments), "context": context} | values
            )
        return "" if holds else None
    except Exception as error:  # A check that broke must not count as one that passed.
        cause = error if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
        return f"The condition for approval failed, so a person decides. {cause}"


def _evaluate(expression: str, values: dict[str, Any]) -> Any:
    """Stricter than a template, in which a misspelt name is false and null is below every number."""
    names = names_in(expression)
    # A condition for a whole server names the arguments of only some of its tools.
    if "tool" not in names and (unknown := names - values.keys()):
        raise InputError(f"The tool has no argument '{min(unknown)}'.")
    for path in _compared_with_numbers(expression):
        value = evaluate(path, values)
        if value is not None and (type(value) not in (int, float) or value != value):  # or NaN
            raise InputError(f"{path} is not a number.")
    return evaluate(expression, values if " none" in expression.lower() else _without_nulls(values))


def _compared_with_numbers(expression: str) -> Iterator[str]:
    return (path for match in _ORDERED.findall(expression) for path in match if path)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(entry) for name, entry in value.items() if entry is not None}
    return value


async def _call(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    given = {name: value for name, value in values.items() if takes_all or name in parameters}
    return await call_function(function, **given)
