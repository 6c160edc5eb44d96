"""Checks what a caller gives a new run, and passes it through the input hooks."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from pydantic_core import to_json, to_jsonable_python

from retinue.errors import InputError
from retinue.models.base import Message
from retinue.run.core.hooks import Hook, apply_hooks
from retinue.tools.base import Content, Context

MAX_INPUT_CHARACTERS = 32_000_000
ROLES = ("system", "user", "assistant", "tool")


def as_name(what: str, name: object) -> str | None:
    """A session or user, which programs often know by a number or a UUID."""
    if not isinstance(name, str | int | UUID | None):
        raise InputError(f"`{what}` must be text, not {type(name).__name__}. Pass str({what}).")
    return None if name is None else str(name)


def as_context(context: dict[str, Any] | None) -> dict[str, Any]:
    try:
        plain: dict[str, Any] = to_jsonable_python(context or {})
    except ValueError as error:
        raise InputError(f"`context` must be JSON; pass live objects in `deps`. {error}") from None
    return plain


async def admit_input(input: Content, hooks: Sequence[Hook], context: Context) -> Content:
    """Raises `Refusal` or `Failure` if a hook does not let it in."""
    input = await apply_hooks(hooks, input, context)
    if not _is_content(input):
        raise InputError(
            "The input must be text, or a list of parts such as {'type': 'text', 'text': 'Hi'}. "
            "To continue a conversation, use `session` or `history`."
        )
    if len(input if isinstance(input, str) else to_json(input)) > MAX_INPUT_CHARACTERS:
        raise InputError(
            f"The input is over {MAX_INPUT_CHARACTERS:,} characters. Let a tool read it instead."
        )
    return input


async def admit_history(history: Sequence[Message], hooks: Sequence[Hook], context: Context) -> list[Message]:
    """Each message passes the hooks, since a client can put anything there, under any role."""
    admitted = []
    for number, message in enumerate(history):
        content = message.get("content") or "" if isinstance(message, dict) else None
        if not _is_content(content) or message.get("role") not in ROLES:
            raise InputError(
                f"history[{number}] is not a message such as {{'role': 'user', 'content': 'Hi'}}. "
                f"The roles are {', '.join(ROLES)}."
            )
        admitted.append(message | {"content": content and await admit_input(content, hooks, context)})
    return admitted


def _is_content(input: object) -> bool:
    if isinstance(input, list):
        return all(isinstance(part, dict) and "type" in part for part in input)
    return isinstance(input, str)
