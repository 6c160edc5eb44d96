"""What the page shows of one run beside its timeline: totals, open questions, and the team."""

import json
from contextlib import suppress
from typing import Any

from retinue.config.load import restore_team
from retinue.console.graph import Graph, add_offered_tools, light_path, team_graph
from retinue.console.timeline import entry
from retinue.errors import InputError
from retinue.journal.events import CallWaiting, Event
from retinue.journal.store import Store
from retinue.run.core.state import RunState, fold
from retinue.run.stored import DEFINITIONS, pending_calls


async def run_since(store: Store, run_id: str, after: int) -> dict[str, Any]:
    """The run's summary and its events after `after`. Only if there are any, also what follows from them."""
    summary, new = await store.summary(run_id), await store.events(run_id, after)
    view: dict[str, Any] = {"run": summary, "events": list(map(entry, new))}
    if new:
        events = (await store.events(run_id))[:after] + new if after else new
        state = fold(events)
        view |= {
            "usage": _usage(state),
            "pending": list(map(_question, await pending_calls(store, state))),
            "has_definition": state.definition is not None,
            "graph": (await _graph(store, state.definition, events)).to_dict(),
        }
    return view


def _usage(state: RunState) -> dict[str, Any]:
    """A summary's totals are only as of the last stop."""
    names = ("steps", "input_tokens", "output_tokens", "cost", "unpriced", "seconds")
    return {name: getattr(state.stopped or state, name) for name in names}


def _question(asked: CallWaiting) -> dict[str, Any]:
    """Never cut: a person approves only what they can read in full."""
    arguments = json.dumps(asked.arguments, ensure_ascii=False, indent=2)
    return entry(asked) | {"text": asked.arguments["question"] if asked.reason == "question" else arguments}


async def _graph(store: Store, definition: str | None, events: list[Event]) -> Graph:
    graph = None
    if definition and (stored := await store.get(DEFINITIONS, definition)):
        with suppress(InputError):  # its code or variables may be on another machine
            graph = team_graph(restore_team(stored, needs_secrets=False).config)
    if graph is None:
        add_offered_tools(graph := Graph(), events)
    light_path(graph, events)
    return graph
