"""Turns stored runs into cases, and answers a trial's tool calls as they were answered then."""

from collections import defaultdict, deque
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from retinue.config.schema import TeamConfig
from retinue.config.schema.agent import DELEGATION_PREFIX, HANDOFF_PREFIX
from retinue.config.schema.discovery import LOAD_TOOL, SCRIPT_TOOL, SEARCH_TOOL
from retinue.errors import InputError, Refusal, ToolError
from retinue.experiments.cases import FEEDBACK_KEYS, MAX_TURNS, RESERVED_KEYS, as_text, column_name
from retinue.experiments.effect import digest
from retinue.experiments.schema import RecordedCall
from retinue.journal import events as ev
from retinue.journal.events import TRIAL_LABEL
from retinue.journal.store import RunFilter, RunSummary, Store, check_is_team_run
from retinue.run.capabilities.long_results import READER
from retinue.run.core.edits import edited
from retinue.run.core.executor import Executor
from retinue.run.core.state import fold, with_note_of_edit
from retinue.tools.base import Context, Tool, ToolResult

PAGE = 500

_BUILT_IN = (SEARCH_TOOL, LOAD_TOOL, SCRIPT_TOOL)
"""These have no effect of their own, and what they lead to passes the gate in its turn."""


class RecordedTools(Executor):
    """Answers each recorded call from the record. Of the others, it runs only those without effects."""

    def __init__(self, calls: list[RecordedCall], team: TeamConfig) -> None:
        self._always_run = {*_BUILT_IN, *(DELEGATION_PREFIX + agent.name for agent in team.agents)}
        self._calls: dict[str, deque[RecordedCall]] = defaultdict(deque)
        for call in calls:
            self._calls[_key(call.tool, call.arguments)].append(call)

    async def invoke(self, tool: Tool, arguments: dict[str, Any], context: Context) -> Any:
        if calls := self._calls.get(_key(tool.name, arguments)):
            return _played(calls.popleft() if len(calls) > 1 else calls[0], context)
        if tool.read_only or tool.is_handoff or tool.name in self._always_run or tool.name == READER:
            return await super().invoke(tool, arguments, context)
        raise Refusal(f"{tool.name} was not run: this call is not in the recording, and it may have effects.")

    async def preview(self, tool: Tool, arguments: dict[str, Any]) -> Tool:
        """None is made, since the files are no longer as the recorded call found them."""
        return tool


def _key(tool: str, arguments: dict[str, Any]) -> str:
    return digest(tool, _whole_numbers(arguments))


def _whole_numbers(value: Any) -> Any:
    """A model writes 20 one time and 20.0 the next."""
    if isinstance(value, dict):
        return {key: _whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _played(call: RecordedCall, context: Context) -> ToolResult:
    context.variables.update(deepcopy(call.context))
    if call.outcome == "ok":
        return ToolResult(call.result, handoff=call.handoff)
    message = str(call.result).removeprefix(f"{call.outcome.capitalize()}: ")
    raise ToolError(message) if call.outcome == "error" else Refusal(message)


async def real_runs(store: Store, where: RunFilter, limit: int) -> list[RunSummary]:
    """The newest runs that match, oldest first. An experiment's own runs count only if they have feedback."""
    found: list[RunSummary] = []
    where = replace(where, kind="run")
    while len(found) < limit and (page := await store.runs(where, PAGE)):
        found += [run for run in page if run.feedback or TRIAL_LABEL not in run.labels]
        where = replace(where, before=page[-1].number)
    return found[:limit][::-1]


async def case_from(store: Store, run: RunSummary, *, with_calls: bool = True) -> dict[str, Any]:
    """A run as a case, with its session's earlier turns, its context, its calls and its feedback."""
    check_is_team_run(run.run_id, run.kind, "made a case")
    turns = [await store.events(each.run_id) for each in (*await _earlier_turns(store, run), run)]
    starts = [events[0] for events in turns if isinstance(events[0], ev.RunStarted)]
    if not all(as_text(started.input).strip() for started in starts):
        raise InputError(f"Run {run.run_id} or a turn before it has no input, so it cannot be a case.")
    taken = {*RESERVED_KEYS, *FEEDBACK_KEYS}
    columns = {name: value for name, value in starts[0].context.items() if column_name(name) not in taken}
    script = [_turn(started, {} if index else columns) for index, started in enumerate(starts)]
    stops = [event for event in turns[-1] if isinstance(event, ev.RunStopped)]
    output = stops[-1].output if stops else None
    is_one_message = len(script) == 1 and not isinstance(script[0], dict)
    recorded: dict[str, Any] = {"output": output}
    if with_calls:
        recorded["calls"] = [call.model_dump(exclude_defaults=True) for call in _calls(turns)]
    case = {
        "id": run.run_id,
        **({"input": script[0]} if is_one_message else {"turns": script}),
        "expected": output if run.expected is None and run.feedback == "good" else run.expected,
        "feedback": run.feedback,
        "note": run.feedback_note or None,
        "user": run.user,
        "approve": _decisions(turns) or None if with_calls else None,
    }
    return {key: value for key, value in case.items() if value is not None} | columns | {"recorded": recorded}


async def _earlier_turns(store: Store, run: RunSummary) -> list[RunSummary]:
    if run.session is None:
        return []
    session = RunFilter(team=run.team, session=run.session, caller=run.caller, user=run.user)
    found = await store.runs(replace(session, status="completed", before=run.number), MAX_TURNS - 1)
    return [each for each in reversed(found) if (each.caller, each.user) == (run.caller, run.user)]


def _turn(started: ev.RunStarted, columns: dict[str, Any]) -> Any:
    said = (
        [*started.history, {"role": "user", "content": started.input}] if started.history else started.input
    )
    context = {name: value for name, value in started.context.items() if name not in columns}
    return {"input": said, "context": context} if context else said


def _calls(turns: list[list[ev.Event]]) -> Iterator[RecordedCall]:
    """The calls that ran, but for handoffs, delegation and the built-in tools, which run again."""
    context: dict[str, Any] = {}
    for events in turns:
        arguments = {event.call: event.arguments for event in events if isinstance(event, ev.CallStarted)}
        asked = {e.call_id: e.arguments for e in reversed(events) if isinstance(e, ev.CallWaiting)}
        states = fold(events).calls
        delegations, changed = {event.turn for event in events}, {}
        for event in events:
            if isinstance(event, ev.RunStarted):
                context |= event.context
            elif isinstance(event, ev.ContextChanged):
                context = edited(context | event.values, event.edits)
                changed = {name: context[name] for name in (*event.values, *(e[1][0] for e in event.edits))}
                continue
            elif (
                isinstance(event, ev.CallEnded)
                and event.call in arguments
                and event.tool not in (*_BUILT_IN, f"{HANDOFF_PREFIX}{event.handoff}")
                and ev.DELEGATE_TURN + event.call not in delegations
            ):
                call = RecordedCall(
                    tool=event.tool,
                    arguments=arguments[event.call],
                    result=event.content,
                    outcome=event.outcome,
                    handoff=event.handoff,
                    context=changed,
                )
                yield call
                if (state := states[event.call]).edited is not None:  # The model may ask as it did then, too.
                    result = with_note_of_edit(call.result, state.edited)
                    yield call.model_copy(update={"arguments": asked[event.call], "result": result})
            changed = {}


def _decisions(turns: list[list[ev.Event]]) -> dict[str, list[bool | str]]:
    """By tool, what the person said each time."""
    said: dict[str, list[bool | str]] = {}
    for events in turns:
        waits = {e.call: e for e in events if isinstance(e, ev.CallWaiting) and e.reason != "unknown_outcome"}
        for event in events:
            if isinstance(event, ev.CallDecided) and (asked := waits.pop(event.call, None)):
                word = event.result if event.approved and event.result is not None else event.approved
                said.setdefault(asked.tool, []).append(word)
    return said
