"""What the pages show of runs: a list, one run as it goes, a session, and cases."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from retinue.config.load import restore_team
from retinue.console import requests as asks
from retinue.console.drafts import Drafts
from retinue.console.graph import Graph, add_offered_tools, light_path, team_graph
from retinue.console.teams import BASE_LABEL
from retinue.console.timeline import as_text, entry
from retinue.console.workflow_graph import light_steps, steps_taken
from retinue.errors import InputError
from retinue.experiments.diff import definition_diff
from retinue.experiments.recorded import case_from
from retinue.journal.events import CallWaiting, Event, RunStopped, Status
from retinue.journal.store import RunFilter, RunSummary, Store, UnknownRun
from retinue.journal.summaries import EXCERPT_LENGTH
from retinue.run.core.state import RunState, fold
from retinue.run.fork import ORIGIN_LABEL
from retinue.run.service import RunService
from retinue.run.statuses import FINISHED, UNDER_WAY
from retinue.run.stored import DEFINITIONS, pending_calls

PAGE_SIZE = 50
OPEN_RUNS_READ = 500
MAX_TURNS_COUNTED = 10_000
TOTALS = ("steps", "input_tokens", "output_tokens", "cost", "unpriced", "seconds")

_NEED_A_PERSON: tuple[tuple[str, Status], ...] = (
    ("run", "waiting"),
    ("move", "waiting"),
    ("run", "paused"),
    ("run", "interrupted"),
)


async def list_runs(service: RunService, wanted: asks.RunsWanted) -> dict[str, Any]:
    found = await service.runs(wanted.as_filter(), PAGE_SIZE + 1)
    runs = [await _with_totals(service.store, run) for run in found[:PAGE_SIZE]]
    return {"runs": runs, "older": {"before": runs[-1].number} if len(found) > PAGE_SIZE else None}


async def _with_totals(store: Store, run: RunSummary) -> RunSummary:
    """A summary's totals are as of the last stop, which a run at work or a killed one has not reached."""
    if run.kind == "dialogue" or run.status not in ("running", "interrupted"):
        return run
    state = fold(await store.events(run.run_id))
    return replace(run, agent=state.agent, **_totals(state))


def _totals(state: RunState) -> dict[str, Any]:
    return {name: getattr(state.stopped or state, name) for name in TOTALS}


async def run_since(service: RunService, drafts: Drafts, ask: asks.Since) -> dict[str, Any]:
    """The run's summary and its events after `after`. Only if there are any, also what follows from them."""
    store = service.store
    summary, new = await service.summary(ask.id), await store.events(ask.id, ask.after)
    signals = await store.signals(ask.id)
    view: dict[str, Any] = {
        "run": summary,
        "events": list(map(entry, new)),
        "drafts": drafts.of(ask.id) if summary.status in UNDER_WAY else {},
        "messages": [signal.text for signal in signals if signal.kind == "message"],
        "pauses": len({signal.text or i for i, signal in enumerate(signals) if signal.kind == "pause"}),
    }
    if new:
        events = (await store.events(ask.id))[: ask.after] + new if ask.after else new
        state = fold(events)
        view |= {
            "usage": _totals(state),
            "pending": list(map(_question, await pending_calls(store, state))),
            "has_definition": state.definition is not None,
            "graph": (await _graph(store, state, events)).to_dict(),
        }
        if not ask.after:
            view["overlay"] = await _overlay(store, state)
    return view


def _question(asked: CallWaiting) -> dict[str, Any]:
    """Never cut: a person approves only what they can read in full."""
    arguments = json.dumps(asked.arguments, ensure_ascii=False, indent=2)
    return entry(asked) | {"text": asked.arguments["question"] if asked.reason == "question" else arguments}


async def _graph(store: Store, state: RunState, events: list[Event]) -> Graph:
    graph = None
    if state.definition and (stored := await store.get(DEFINITIONS, state.definition)):
        with suppress(InputError):  # its code or variables may be on another machine
            graph = team_graph(restore_team(stored, needs_secrets=False).config)
    if graph is None:
        add_offered_tools(graph := Graph(), events)
    light_path(graph, events)
    if state.workflow:
        graph.workflow = graph.workflow or steps_taken(state)
        light_steps(graph.workflow, state)
    return graph


async def _overlay(store: Store, state: RunState) -> list[str] | None:
    """What an overlay changed, for a fork or a run that was started here with one."""
    labels = state.started.labels
    base = labels.get(BASE_LABEL)
    if ORIGIN_LABEL in labels:
        with suppress(UnknownRun):
            base = fold(await store.events(labels[ORIGIN_LABEL])).definition
    return await teams_diff(store, base, state.started.definition)


async def teams_diff(store: Store, before: str | None, after: str | None) -> list[str] | None:
    """How two stored teams differ, by their keys. None if either is not known."""
    old, new = [await store.get(DEFINITIONS, key) if key else None for key in (before, after)]
    return definition_diff(old, new) if old and new else None


async def forks_of(store: Store, ask: asks.Named) -> list[RunSummary]:
    found = await store.runs(RunFilter(text=ask.id), PAGE_SIZE + 1)
    return [run for run in reversed(found) if run.labels.get(ORIGIN_LABEL) == ask.id]


async def waiting_runs(store: Store, wanted: asks.RunsWanted) -> list[dict[str, Any]]:
    """The newest runs that only a person can move on, each with what it asks. No one waits for a trial."""
    where = replace(wanted.as_filter(), is_trial=bool(wanted.is_trial), has_ended=False)
    # Each query reads every run, so one serves for all when few runs are open.
    open_runs, waiting = await store.runs(where, OPEN_RUNS_READ), []
    for kind, status in _NEED_A_PERSON:
        if wanted.status in (None, status) and wanted.kind in (None, kind):
            runs = [run for run in open_runs if (run.kind, run.status) == (kind, status)]
            if len(open_runs) == OPEN_RUNS_READ:
                runs = await store.runs(replace(where, kind=kind, status=status), PAGE_SIZE + 1)
            rows = [{"run": run, "asks": await _asks(store, run)} for run in runs[:PAGE_SIZE]]
            waiting.append({"kind": kind, "status": status, "rows": rows, "has_more": len(runs) > PAGE_SIZE})
    return waiting


async def _asks(store: Store, run: RunSummary) -> list[dict[str, Any]]:
    pending = fold(await store.events(run.run_id)).pending if run.status == "waiting" else []
    return list(map(entry, pending))


async def session(service: RunService, ask: asks.Session) -> dict[str, Any]:
    """A session's totals, and its last turns in order."""
    where = RunFilter(kind="run", team=ask.team, session=ask.session, user=ask.user, caller=ask.caller)
    found = await service.runs(where, MAX_TURNS_COUNTED)
    own = (run for run in reversed(found) if (run.user, run.caller) == (ask.user, ask.caller))
    runs = [await _with_totals(service.store, run) for run in own]
    totals = {name: sum(getattr(run, name) or 0 for run in runs) for name in TOTALS}
    if all(run.cost is None for run in runs):
        totals["cost"] = None
    turns = [await _with_whole_texts(service.store, run) for run in runs[-ask.last :]]
    return {"turns": turns, "count": len(runs), "totals": totals}


async def _with_whole_texts(store: Store, run: RunSummary) -> RunSummary:
    if max(len(run.input), len(run.output)) < EXCERPT_LENGTH:
        return run
    events = await store.events(run.run_id)
    output = events[-1].output if run.status in FINISHED and isinstance(events[-1], RunStopped) else None
    return replace(run, input=as_text(fold(events[:1]).started.input), output=as_text(output))


async def cases(store: Store, ask: asks.Selection) -> str:
    """The runs as a file of cases, oldest first, as `retinue cases` prints it."""
    runs = sorted([await store.summary(run_id) for run_id in ask.ids], key=lambda run: run.number)
    return "".join([to_json(await case_from(store, run)).decode() + "\n" for run in runs])
