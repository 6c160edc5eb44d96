"""Calls the user's hooks, which may inspect, change or refuse what passes."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from retinue.config.code import resolve
from retinue.config.schema import Hooks
from retinue.errors import Refusal
from retinue.run.core.halt import Failure
from retinue.tools.base import Context

Hook = Callable[..., Any]
T = TypeVar("T")


class ResolvedHooks:
    def __init__(self, declared: Hooks) -> None:
        self.input: list[Hook] = [resolve(hook) for hook in declared.input]
        self.tool_call: list[Hook] = [resolve(hook) for hook in declared.tool_call]
        self.tool_result: list[Hook] = [resolve(hook) for hook in declared.tool_result]
        self.output: list[Hook] = [resolve(hook) for hook in declared.output]
        self.answered: list[Hook] = [resolve(hook) for hook in declared.answered]


async def apply_hooks(hooks: Sequence[Hook], value: T, context: Context, *, tool: str | None = None) -> T:
    for hook in hooks:
        arguments = (value, context) if tool is None else (tool, value, context)
        replacement = await call_user_code(hook, *arguments)
        value = value if replacement is None else replacement
    return value


async def call_user_code(function: Hook, *arguments: Any) -> Any:
    """A fault in a hook or policy fails the run: a check that broke must not count as one that passed."""
    try:
        value = function(*arguments)
        return await value if inspect.isawaitable(value) else value
    except Refusal:
        raise
    except Exception as error:
        name = getattr(function, "__name__", function)
        raise Failure(
            f"{name} raised {type(error).__name__}: {error}. Mend it, then resume the run."
        ) from error
