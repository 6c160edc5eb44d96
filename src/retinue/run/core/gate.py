"""The gate. Every action that a model asks for passes the same steps, in this order:

known name, scope held, valid arguments, hooks, approval, intent journaled, run, result journaled.
"""

from contextlib import suppress
from itertools import count
from typing import Any

from retinue.errors import Refusal, Retry, ToolError
from retinue.journal.events import CallEnded, CallStarted, Outcome
from retinue.run.core.approval import Denial, await_approval, person_tool
from retinue.run.core.capability import Capability
from retinue.run.core.hooks import apply_hooks
from retinue.run.core.run import Run
from retinue.run.core.state import CallState, Turn
from retinue.run.core.tool_results import as_result
from retinue.tools.base import Content, Context, Tool, ToolResult
from retinue.tools.functions import function_tool
from retinue.tools.results import as_content

NAMES_SHOWN = 40
MAX_NESTING = 16
FALLBACK = ".fallback"
"""Ends the id of a call to a fallback. No id that a model chose has a dot."""


async def offered_tools(run: Run, turn: Turn) -> list[Tool]:
    """The model chooses only among legal moves."""
    scopes = run.scopes(turn)
    tools = (await _known_tools(run, turn)).values()
    return [tool for tool in tools if tool.scopes <= scopes and not tool.hidden]


async def next_calls(run: Run, turn: Turn) -> list[CallState]:
    """The last reply's calls that may now run side by side. A sequential one runs alone, in its place."""
    calls = [call for call in turn.calls if not call.ended]
    if len(calls) > 1:
        known = await _known_tools(run, turn)
        for position, call in enumerate(calls):
            with suppress(ToolError, Refusal):  # The call itself will end with that.
                tool = known.get(call.tool) or await _found_tool(run, turn, call.tool)
                if tool and tool.sequential:
                    return calls[: position or 1]
    return calls


async def pass_gate(run: Run, turn: Turn, call: CallState) -> CallEnded:
    """Ends the call one way or another, unless it must wait for a person."""
    try:
        tool, arguments = await _admit(run, turn, call)
        supplied = await await_approval(run, turn, call, tool, arguments)
    except (ToolError, Refusal) as error:
        ended = _ended(run, turn, call, error)
    else:
        if supplied is None:
            ended = await _execute(run, turn, call, tool, arguments)
        else:
            ended = await _screened(run, turn, call, ToolResult(supplied))
    run.record(ended)
    if turn.calls:  # the others may take long, and a crash meanwhile must not repeat this one
        await run.commit()
    return ended


async def _known_tools(run: Run, turn: Turn) -> dict[str, Tool]:
    agent = run.agent(turn)
    tools = dict(agent.tools)
    if agent.config.ask_person:
        tools[person_tool.name] = person_tool
    for capability in run.team.having(Capability.tools):
        for tool in await capability.tools(run, turn):
            tools.setdefault(tool.name, tool)
    return tools


async def _found_tool(run: Run, turn: Turn, name: str) -> Tool | None:
    for capability in run.team.having(Capability.find):
        if tool := await capability.find(run, turn, name):
            return tool
    return None


async def _admit(run: Run, turn: Turn, call: CallState) -> tuple[Tool, dict[str, Any]]:
    tool = (await _known_tools(run, turn)).get(call.tool) or await _found_tool(run, turn, call.tool)
    if tool is None and call.id.endswith(FALLBACK):
        tool = await _unlisted_fallback(run, turn, call.tool)
    if tool is None:
        names = ", ".join(tool.name for tool in (await offered_tools(run, turn))[:NAMES_SHOWN])
        remedy = f"Your tools are: {names}." if names else "You have no tools, so answer without one."
        raise Refusal(f"You have no tool named '{call.tool[:100]}'. {remedy}")
    if missing := tool.scopes - run.scopes(turn):
        raise Refusal(f"{tool.name} needs the scope {', '.join(sorted(missing))}, which you do not hold.")
    arguments = tool.check(call.arguments if call.edited is None else call.edited)
    if hooks := run.team.hooks.tool_call:
        await run.commit()
        changed = await apply_hooks(hooks, dict(arguments), run.context(turn, call.id), tool=tool.name)
        arguments = tool.check(changed)
    is_settled = call.decision and (not call.decision.approved or call.decision.result is not None)
    if tool.preview and not (call.started or is_settled):
        tool = await run.executor.preview(tool, arguments)
    return tool, arguments


async def _unlisted_fallback(run: Run, turn: Turn, name: str) -> Tool | None:
    if declared := run.team.config.tools.get(name):
        return function_tool(name, declared)
    for capability in run.team.having(Capability.fallback):
        if tool := await capability.fallback(run, turn, name):
            return tool
    return None


async def _execute(run: Run, turn: Turn, call: CallState, tool: Tool, arguments: dict[str, Any]) -> CallEnded:
    context = _context_for(run, turn, call)
    run.record(
        CallStarted(
            turn=turn.id,
            call=call.id,
            agent=turn.agent,
            tool=tool.name,
            arguments=arguments,
            idempotent=tool.idempotent,
        )
    )
    if not tool.is_handoff:  # a handoff has no effect outside the journal
        await run.commit(sync=not tool.idempotent)
    started = run.clock()
    outcome: ToolResult | ToolError | Refusal
    try:
        outcome = as_result(run, await _invoke(run, turn, call, tool, arguments, context))
    except (ToolError, Refusal) as error:
        outcome = error
    ended = await _screened(run, turn, call, outcome)
    ended.seconds = run.clock() - started
    for capability in run.team.having(Capability.revise_result):
        await capability.revise_result(run, turn, ended)
    return ended


async def _screened(
    run: Run, turn: Turn, call: CallState, outcome: ToolResult | ToolError | Refusal
) -> CallEnded:
    """How the call ends once the `tool_result` hooks have seen its result or its error."""
    try:
        if hooks := run.team.hooks.tool_result:
            seen = outcome.content if isinstance(outcome, ToolResult) else f"Error: {outcome}"
            content = as_content(await apply_hooks(hooks, seen, run.context(turn, call.id), tool=call.tool))
            if isinstance(outcome, ToolResult):
                outcome.content = content
            elif content != seen:
                outcome.args = (str(content).removeprefix("Error: "),)
        run.record_variables()
    except (ToolError, Refusal) as error:
        outcome = error
        with suppress(ToolError):  # what it changed before it failed stands, after a resume too
            run.record_variables()
    return _ended(run, turn, call, outcome)


async def _invoke(
    run: Run, turn: Turn, call: CallState, tool: Tool, arguments: dict[str, Any], context: Context
) -> Any:
    try:
        return await run.executor.invoke(tool, arguments, context)
    except ToolError as error:
        if tool.fallback is None:
            raise
        try:
            return await _nested_call(run, turn, call.id + FALLBACK, tool.fallback, arguments)
        except (ToolError, Refusal) as second:
            raise ToolError(f"{error} Its fallback, {tool.fallback}, failed too: {second}") from error


def _context_for(run: Run, turn: Turn, call: CallState) -> Context:
    context = run.context(turn, call.id)
    context.approved = call.decision is not None
    numbers = count(1)

    async def content_of(call_id: str, name: str, arguments: dict[str, Any]) -> Content:
        return (await _nested_call(run, turn, call_id, name, arguments)).content

    context.call = lambda name, arguments: content_of(f"{call.id}.{next(numbers)}", name, arguments)
    return context


async def _nested_call(
    run: Run, turn: Turn, call_id: str, name: str, arguments: dict[str, Any]
) -> ToolResult:
    """A call that a tool makes. Its id is the same on every attempt, so a finished one is not repeated."""
    if call_id.count(".") > MAX_NESTING:
        raise ToolError(f"Tools have called each other {MAX_NESTING} deep.")
    call = run.state.calls.setdefault(call_id, CallState(call_id, name, arguments))
    if call.tool != name:
        raise ToolError(f"This call was to {call.tool} before the run was resumed, and is now to {name}.")
    call.arguments = arguments
    ended = call.ended or await pass_gate(run, turn, call)
    if ended.outcome == "ok":
        return ToolResult(ended.content, ended.handoff, tuple(ended.load))
    kind = Retry if ended.retry else ToolError if ended.outcome == "error" else Refusal
    raise kind(str(ended.content).partition(": ")[2])


def _ended(run: Run, turn: Turn, call: CallState, result: ToolResult | ToolError | Refusal) -> CallEnded:
    outcome: Outcome = "ok"
    retry = isinstance(result, Retry)
    if not isinstance(result, ToolResult):
        outcome = _outcome_of(result)
        result = ToolResult(f"{outcome.capitalize()}: {result}")
    return CallEnded(
        turn=turn.id,
        call=call.id,
        agent=turn.agent,
        tool=call.tool,
        content=run.team.redactor.value(result.content),
        outcome=outcome,
        handoff=result.handoff,
        load=list(result.load),
        retry=retry,
    )


def _outcome_of(error: ToolError | Refusal) -> Outcome:
    if isinstance(error, ToolError | Retry):
        return "error"
    return "denied" if isinstance(error, Denial) else "refused"
