"""How much of a run its caller sees. Instructions, drafts and tool results are the team's own business."""

from typing import Any

from retinue.journal import events as ev
from retinue.journal.store import RunSummary
from retinue.run.core.result import Result
from retinue.serve import shapes

_SPENT = ("input_tokens", "output_tokens", "cost", "seconds")
_CALL = ("call", "agent", "tool")

# Of an event that is not here, only the type and place are shown.
_SHOWN: dict[type[ev.Event], tuple[str, ...]] = {
    ev.RunStarted: ("run_id", "team", "input", "session", "user"),
    ev.TurnBegan: ("agent", "parent", "dialogue", "round"),
    ev.ModelAsked: ("agent",),
    ev.TextStreamed: ("agent", "text"),
    ev.ModelReplied: ("agent", *_SPENT),
    ev.ModelBilled: ("agent", "input_tokens", "output_tokens", "cost"),
    ev.CallWaiting: (*_CALL, "arguments", "reason", "note", "expires_at"),
    ev.CallDecided: ("call", "approved", "reason", "by", "arguments", "expired"),
    ev.CallStarted: (*_CALL, "arguments"),
    ev.CallEnded: (*_CALL, "outcome", "seconds"),
    ev.HandedOff: ("agent", "to"),
    ev.Answered: ("agent", "text", "output", "truncated", "sources"),
    ev.StepBegan: ("name", "kind", "parent", "item"),
    ev.RunStopped: ("status", "agent", "output", "error", "steps", "unpriced", *_SPENT),
}


def event_view(event: ev.Event, transcripts: bool) -> dict[str, Any]:
    if transcripts:
        return event.to_dict()
    place = ("type", "seq", "at", "turn", *(["step"] if event.step else []))
    return {name: getattr(event, name) for name in (*place, *_SHOWN.get(type(event), ()))}


def run_view(result: Result, transcripts: bool) -> shapes.Run:
    return shapes.Run(
        run_id=result.run_id,
        status=result.status,
        output=result.output,
        agent=result.agent,
        messages=result.messages if transcripts else _spoken(result),
        usage=result.usage,
        pending=list(map(call_view, result.pending)),
        error=result.error,
        truncated=result.truncated,
        sources=result.sources,
        context=result.context if transcripts else None,
    )


def call_view(asked: ev.CallWaiting) -> shapes.PendingCall:
    return shapes.PendingCall.model_validate(
        {
            name: getattr(asked, name)
            for name in ("agent", "tool", "arguments", "reason", "note", "expires_at")
        }
        | {"id": asked.call}
    )


def line_view(summary: RunSummary) -> shapes.RunLine:
    return shapes.RunLine.model_validate(summary, from_attributes=True)


def _spoken(result: Result) -> list[dict[str, Any]]:
    """The input and the answers. One that was sent back for correction has a user's message after it."""
    messages = result.messages
    kept = [
        message
        for place, (message, after) in enumerate(zip(messages, [*messages[1:], {}], strict=False))
        if (message["role"] == "user" and place == 0)
        or (message["role"] == "assistant" and "tool_calls" not in message and after.get("role") != "user")
    ]
    return [
        {key: message[key] for key in ("role", "content", "sender") if key in message} for message in kept
    ]
