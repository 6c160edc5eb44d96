"""A dialogue's legal moves as tools, and the dialogue so far as text for a model."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from retinue.dialogue.dialogue import Dialogue
from retinue.dialogue.message import IllegalMove
from retinue.dialogue.protocol import Protocol
from retinue.dialogue.table import Label
from retinue.errors import ToolError
from retinue.tools.base import Context, Tool

MESSAGES_SHOWN = 20
MAX_CONTENT_SHOWN = 4000

_FREE_TEXT = {"type": "string", "description": "What you want to say."}


def content_schema(protocol: Protocol, label: Label) -> tuple[dict[str, Any], str | None]:
    """A move's parameters, and which of them is the content. None means that all of them together are."""
    if protocol.ontology is None:
        return {"type": "object", "properties": {"text": _FREE_TEXT}}, "text"
    if label.content is None:
        return {"type": "object", "properties": {}}, "content"
    schema = protocol.ontology.own.schemas[label.content]
    if schema.get("type") == "object":
        return _with_meaning(schema), None
    return {
        "type": "object",
        "properties": {"content": _with_meaning(schema)},
        "required": ["content"],
    }, "content"


def _with_meaning(schema: Any) -> Any:
    """Servers pass on a schema's descriptions, but not keywords of ours."""
    if not isinstance(schema, dict):
        return schema
    told = {key: value for key, value in schema.items() if key not in ("unit", "frame", "zone")}
    if meaning := ", ".join(f"{key}: {schema[key]}" for key in ("unit", "frame", "zone") if key in schema):
        told["description"] = f"{schema.get('description', '')} ({meaning})".strip()
    if "properties" in schema:
        told["properties"] = {name: _with_meaning(part) for name, part in schema["properties"].items()}
    if "items" in schema:
        told["items"] = _with_meaning(schema["items"])
    return told


def describe(protocol: Protocol, states: tuple[str, ...], label: Label) -> str:
    table = protocol.table
    rows = (row for state in states for row in table.states.get(state, []) if row.timeout is None)
    return next((row.description for row in rows if table.label(row) == label), "")


def tool_names(labels: list[Label]) -> list[str]:
    """The performative, with more only where that would not tell two moves apart."""
    performatives = [label.performative for label in labels]
    return [
        label.performative
        if performatives.count(label.performative) == 1
        else "_".join(filter(None, [label.performative, label.content, "to", label.receiver]))
        for label in labels
    ]


def move_tools(dialogue: Dialogue) -> list[Tool]:
    protocol, moves = dialogue.progress.binding.protocol, dialogue.moves
    tools = []
    for name, label in zip(tool_names(moves), moves, strict=True):
        parameters, key = content_schema(protocol, label)
        description = describe(protocol, dialogue.progress.view.states, label) or f"{label}."
        tools.append(Tool(name, description, parameters, _sender(dialogue, label, key), idempotent=True))
    return tools


def _sender(
    dialogue: Dialogue, label: Label, key: str | None
) -> Callable[[dict[str, Any], Context], Awaitable[str]]:
    async def send(arguments: dict[str, Any], _: Context) -> str:
        content = arguments.get(key) if key else arguments
        try:
            await dialogue.send(label.performative, content, to=label.receiver, concept=label.content)
        except IllegalMove as error:
            raise ToolError(str(error)) from None
        return "Sent."

    return send


def briefing(dialogue: Dialogue) -> str:
    """What a model is told before its move. Only the opener's side knows the request behind the dialogue."""
    role, protocol = dialogue.progress.binding.role.name, dialogue.progress.binding.protocol.name
    request = (dialogue.goal or {}).get("request", "")
    others = [
        f"With {each.partner}:\n{transcript(each)}" for each in dialogue.group or () if each is not dialogue
    ]
    own = f"You are the {role} in a {protocol} dialogue with {dialogue.partner}. So far:"
    parts = [request, *others, f"{own}\n{transcript(dialogue)}", "Make your next move."]
    return "\n\n".join(filter(None, parts))


def clarification(question: Dialogue) -> str:
    """The answer in a side dialogue."""
    if len(question.messages) < 2:
        raise ToolError(f"{question.partner} did not answer.")
    return f"{question.messages[-1].performative} {_quoted(question.messages[-1].content)}"


def transcript(dialogue: Dialogue, start: int = 0) -> str:
    lines = [
        f"{'you' if message.sender_id == dialogue.peer.name else message.sender_id}: "
        f"{message.performative} {_quoted(message.content)}".rstrip()
        for message in dialogue.messages[start:][-MESSAGES_SHOWN:]
    ]
    return "\n".join([*lines, *(f"not understood: {_quoted(reason)}" for reason in dialogue.objections)])


def conclusion(dialogue: Dialogue) -> str:
    """The outcome and the last things said. An earlier offer could be mistaken for the result."""
    messages = dialogue.messages
    start = max((index for index, message in enumerate(messages) if message.content is not None), default=0)
    while start and messages[start - 1].sender_id == messages[start].sender_id:
        start -= 1
    outcome = f"Outcome with {dialogue.partner}: {dialogue.outcome}. {dialogue.error or ''}".strip()
    return f"{outcome}\n{transcript(dialogue, start)}"


def _quoted(content: Any) -> str:
    # As JSON it is one line, so a peer cannot pass off its text as another line of the transcript.
    return "" if content is None else json.dumps(content, ensure_ascii=False)[:MAX_CONTENT_SHOWN]
