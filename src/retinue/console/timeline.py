"""Events and prompts as the page shows them: plain values, and one text each."""

import json
from typing import Any

from retinue.errors import InputError
from retinue.journal import events as ev
from retinue.journal.store import Store
from retinue.models.base import Message
from retinue.run.core.sessions import state_of
from retinue.run.core.window import assemble

EXCERPT_LENGTH = 1200
"""The page asks for the rest of a longer text when someone wants to read it."""

_BODIES: dict[type[ev.Event], str] = {
    ev.RunStarted: "input",
    ev.CallWaiting: "arguments",
    ev.CallStarted: "arguments",
    ev.CallDecided: "result",
    ev.CallEnded: "content",
    ev.ContextChanged: "values",
    ev.Answered: "text",
    ev.Noted: "text",
    ev.StepEnded: "value",
    ev.StepFailed: "error",
    ev.FlowEnded: "answer",
    ev.RunStopped: "output",
}


def entry(event: ev.Event, length: int | None = EXCERPT_LENGTH) -> dict[str, Any]:
    fields = event.to_dict()
    if isinstance(event, ev.ModelReplied | ev.MessageAdded):
        body = event.message["content"]
    elif type(event).__module__ == ev.__name__:
        body = fields.pop(_BODIES.get(type(event), ""), None)
    else:
        body = {
            name: value for name, value in vars(event).items() if name not in ("seq", "at", "turn", "step")
        }
    shown: dict[str, Any] = {
        name: value for name, value in fields.items() if isinstance(value, str | int | float)
    }
    if isinstance(event, ev.CallDecided) and event.arguments is not None:
        shown["edited"] = as_text(event.arguments)
    if isinstance(event, ev.RunStarted) and event.context:
        shown["context"] = as_text(event.context)[:length]
    if isinstance(event, ev.ModelReplied):
        shown |= {"calls": _calls(event.message, length), "truncated": "truncated" in event.message}
    return shown | _excerpt(as_text(body), length)


async def whole_event(store: Store, run_id: str, seq: int) -> dict[str, Any]:
    if events := await store.events(run_id, after=seq - 1):
        return entry(events[0], length=None)
    raise InputError(f"Run {run_id} has no event {seq}.")


async def prompt_at(store: Store, run_id: str, seq: int) -> dict[str, Any]:
    stored = await store.events(run_id)
    events, asked = stored[:seq], stored[:seq][-1]
    if asked.seq != seq or not isinstance(asked, ev.ModelAsked):
        raise InputError(f"Event {seq} of run {run_id} is not a request to a model.")
    if (outcome := _outcome_of(asked, stored[seq:])) == "withheld":
        raise InputError("This request was never sent: a pause or a message came first.")
    turn = (await state_of(store, events)).turns[asked.turn]
    messages = assemble(turn.preamble or [], turn.shown, asked.left_out)
    return {
        "messages": [
            {"role": message["role"], "text": as_text(message.get("content")), "calls": _calls(message, None)}
            for message in messages
        ],
        "was_answered": outcome == "answered",
        "tools": turn.tools or [],
        "left_out": sum(end - first for first, end in asked.left_out),
    }


def _outcome_of(asked: ev.ModelAsked, later: list[ev.Event]) -> str | None:
    """A request is journaled before it is sent, and a signal that the same commit brings in withholds it."""
    for event in later:
        if isinstance(event, ev.SignalHeeded) and (event.signal == "pause" or event.turn == asked.turn):
            return "withheld"
        if isinstance(event, ev.ModelReplied) and event.turn == asked.turn:
            return "answered"
        if isinstance(event, ev.RunStopped | ev.RunResumed) or (
            isinstance(event, ev.ModelAsked) and event.turn == asked.turn
        ):
            break
    return None


def as_text(value: Any) -> str:
    """JSON is written out here, because a browser would round long numbers."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and value and all(map(_is_content_part, value)):
        return "\n".join(str(part.get("text", "[image]")) for part in value)
    return json.dumps(value, ensure_ascii=False)


def _is_content_part(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() in ({"type", "text"}, {"type", "image_url"})


def _calls(message: Message, length: int | None) -> list[dict[str, Any]]:
    return [
        {
            "id": call["id"],
            "tool": call["function"]["name"],
            **_excerpt(call["function"]["arguments"], length),
        }
        for call in message.get("tool_calls") or ()
    ]


def _excerpt(text: str, length: int | None) -> dict[str, Any]:
    return (
        {"text": text} if length is None or len(text) <= length else {"text": text[:length], "is_cut": True}
    )
