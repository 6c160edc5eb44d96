"""Dialogues and standings. The journal keeps a run for each side of a dialogue, and these are joined here."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import quote

from retinue.console import requests as asks
from retinue.console.runs import PAGE_SIZE
from retinue.console.timeline import as_text
from retinue.dialogue.binding import RUNTIME_OUTCOMES
from retinue.dialogue.reputation import reputations
from retinue.errors import InputError
from retinue.journal import dialogue_events as ev
from retinue.journal.events import Event, RunStarted
from retinue.journal.store import RunFilter, RunSummary, Store, UnknownRun

SIDES_READ_AT_ONCE = 500
TONES = {"failure": "bad", "refuse": "caution", "reject_proposal": "caution"}
"""By a dialogue's last performative. A protocol's final states may have any names."""

Sides = list[tuple[RunSummary, list[Event]]]


async def list_dialogues(store: Store, wanted: asks.DialoguesWanted) -> dict[str, Any]:
    """A row for each dialogue of which any side matches.

    Sides of one dialogue lie apart, so a page is counted from `before`, where the first page began.
    """
    first_sides: dict[str, RunSummary] = {}
    async for side in _matching_sides(store, wanted):
        first_sides.setdefault(side.labels.get("conversation", side.run_id), side)
        if len(first_sides) > wanted.skip + PAGE_SIZE:
            break
    found = list(first_sides.values())
    rows = [_about(await _sides_with(store, side)) for side in found[wanted.skip :][:PAGE_SIZE]]
    has_more = len(found) > wanted.skip + PAGE_SIZE
    older = {"before": found[0].number + 1, "skip": wanted.skip + PAGE_SIZE} if has_more else None
    return {"runs": rows, "older": older}


async def _matching_sides(store: Store, wanted: asks.DialoguesWanted) -> AsyncIterator[RunSummary]:
    session = wanted.agent and f"dialogue:{wanted.agent}"
    where = RunFilter("dialogue", wanted.team, session=session, text=wanted.text, before=wanted.before)
    while page := await store.runs(where, SIDES_READ_AT_ONCE):
        for side in page:
            if wanted.peer in (None, *side.input.partition(" with ")[2].split(", ")):
                yield side
        if len(page) < SIDES_READ_AT_ONCE:
            return
        where = replace(where, before=page[-1].number)


async def _sides_with(store: Store, side: RunSummary) -> Sides:
    """This side and the others that are in this journal, the opener's first."""
    sides = [(side, events := await store.events(side.run_id))]
    assert isinstance(events[0], RunStarted)
    for agent in set(events[0].context.get("cast", {}).values()) - {side.labels["agent"]}:
        with suppress(UnknownRun):
            run_id = f"{side.run_id.partition('@')[0]}@{quote(agent, safe='')}"
            sides.append((await store.summary(run_id), await store.events(run_id)))
    return sorted(sides, key=lambda each: each[0].number)


def _about(sides: Sides) -> dict[str, Any]:
    opener = sides[0][0]
    messages = [step for step in _sequence(sides) if step["kind"] == "message"]
    return {
        "run_id": opener.run_id,
        "conversation": opener.labels.get("conversation"),
        "title": f"{opener.labels['agent']}: {opener.input}",
        "protocol": opener.labels.get("protocol"),
        "team": opener.team,
        "started_at": opener.started_at,
        "opening": messages[0]["text"][:200] if messages else "",
        "messages": len(messages),
        "outcomes": [
            {
                "agent": side.labels["agent"],
                "run_id": side.run_id,
                "label": side.output or side.status,
                "tone": _tone(events) if side.output else side.status,
            }
            for side, events in sides
        ],
    }


def _tone(events: list[Event]) -> str:
    """Whether a side that has ended did so well."""
    tone = "good"
    for event in events:
        match event:
            case ev.DialogueSent(message=message) | ev.DialogueReceived(message=message):
                tone = TONES.get(message["performative"], "good")
            case ev.DialogueTimedOut() | ev.DialogueEnded(error=str()):
                tone = "bad"
            case ev.DialogueEnded(outcome=outcome) if outcome in RUNTIME_OUTCOMES:
                tone = "bad"
    return tone


async def dialogue(store: Store, ask: asks.Named) -> dict[str, Any]:
    found = await store.runs(
        RunFilter(kind="dialogue", text=f"{quote(ask.id, safe='')}@"), SIDES_READ_AT_ONCE
    )
    if not (side := next((each for each in found if each.labels.get("conversation") == ask.id), None)):
        raise InputError(f"There is no dialogue '{ask.id}' in this journal.")
    sides = await _sides_with(store, side)
    steps = _sequence(sides)
    roles = {side.labels["agent"]: side.labels["role"] for side, _ in sides}
    names = [name for step in steps for name in (step["agent"], step.get("to")) if name]
    agents = dict.fromkeys([*names, *roles])
    judges = {(side.team, side.labels["agent"]) for side, _ in sides}
    return _about(sides) | {
        "agents": [{"name": name, "role": roles.get(name, "")} for name in agents],
        "steps": steps,
        "standings": [
            each
            for each in await _standings(store)
            if (each["team"], each["agent"]) in judges and each["peer"] in agents
        ],
    }


def _sequence(sides: Sides) -> list[dict[str, Any]]:
    heard = [(side.labels["agent"], event, events) for side, events in sides for event in events]
    # A message is in both its sender's and its receiver's side. The first to record it places it.
    steps: dict[tuple[Any, ...], dict[str, Any]] = {}
    for agent, event, events in sorted(heard, key=lambda each: each[1].at):
        for key, step in _steps(agent, event, events):
            steps.setdefault(key, step | {"at": event.at})
    return list(steps.values())


def _steps(agent: str, event: Event, side: list[Event]) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    own = (agent, event.seq)
    match event:
        case ev.DialogueSent(message=message) | ev.DialogueReceived(message=message):
            sender, receiver = message["sender_id"], message.get("receiver_id")
            arrow = {"kind": "message", "agent": sender, "to": receiver, "label": message["performative"]}
            yield (sender, receiver, message["message_id"]), arrow | {"text": as_text(message.get("content"))}
        case ev.DialogueTimedOut():
            yield own, {"kind": "bad", "agent": agent, "label": "timed out", "text": f"now {event.state}"}
        case ev.DialogueNotUnderstood():
            yield own, {"kind": "bad", "agent": agent, "label": "not understood", "text": event.reason}
        case ev.DialogueEnded():
            yield (
                own,
                {"kind": _tone(side), "agent": agent, "label": event.outcome, "text": event.error or ""},
            )


async def team_standings(store: Store, wanted: asks.OfTeam) -> list[dict[str, Any]]:
    return [each for each in await _standings(store) if wanted.team in (None, each["team"])]


async def _standings(store: Store) -> list[dict[str, Any]]:
    """Each with the evidence behind it, the lowest first."""
    standings = [
        asdict(standing) | book.evidence(standing.peer)
        for book in await reputations(store)
        for standing in book.standings()
    ]
    return sorted(standings, key=lambda each: each["score"])
