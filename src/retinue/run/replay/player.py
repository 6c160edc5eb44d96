"""Plays a recording to the loop."""

import json
from collections import defaultdict, deque
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from retinue.config.schema.agent import DELEGATION_PREFIX, HANDOFF_PREFIX, PERSON_TOOL
from retinue.errors import RetinueError
from retinue.journal import events as ev
from retinue.journal.store import Signal
from retinue.models.base import Call, Message, Reply, Request
from retinue.run.core.approval import decide
from retinue.run.core.capability import Capability
from retinue.run.core.executor import Executor, Job
from retinue.run.core.halt import Failure
from retinue.run.core.result import Result
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.replay.departures import Departures
from retinue.run.replay.recording import Recording, Step
from retinue.tools.base import Context, Tool

_asking: ContextVar[tuple[Run, Turn]] = ContextVar("asking")


class Player(Capability, Executor):
    """Stands in for the models, for all tools but handoffs and delegation, and for the person."""

    def __init__(self, recording: Recording, before: dict[str, Any], departures: Departures) -> None:
        self.ran_out = False
        """Whether the team asked for a reply or a result past the end of the recording."""
        self._recording = recording
        self._before = before
        self._departures = departures
        self._steps = defaultdict(deque, {turn: deque(steps) for turn, steps in recording.steps.items()})
        self._failed_passes = 0
        self._changed_at: dict[str, int] = {}

    @property
    def unused_replies(self) -> int:
        return sum(map(len, self._steps.values()))

    def _next_step(self, turn: Turn) -> Step | None:
        return self._steps[turn.id][0] if self._steps[turn.id] else None

    def _was_outside_tool(self, name: str) -> bool:
        agents = [agent["name"] for agent in self._before.get("agents", ())]
        own = [prefix + agent for agent in agents for prefix in (HANDOFF_PREFIX, DELEGATION_PREFIX)]
        return name not in (*own, PERSON_TOOL, *self._before.get("tools", ()))

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        specs = step.tools if (step := self._next_step(turn)) else []
        return [Tool(**spec, run=_not_called) for spec in specs if self._was_outside_tool(spec["name"])]

    async def find(self, run: Run, turn: Turn, name: str) -> Tool | None:
        return Tool(name, "", {}, _not_called) if self._was_outside_tool(name) else None

    async def preamble(self, run: Run, turn: Turn) -> list[Message]:
        _asking.set((run, turn))
        run.agent(turn).model = self  # a guest's too
        return step.preamble[1:] if (step := self._next_step(turn)) else []

    async def complete(self, request: Request) -> Reply:
        run, turn = _asking.get()
        if (step := self._next_step(turn)) is None:
            if failure := self._recording.failures.get(turn.id):
                raise Failure(failure)
            self.ran_out = True
            raise Failure(f"{turn.agent} is asked for a reply that was never recorded.")
        if step.reply.agent != turn.agent:
            raise Failure(f"{turn.agent} speaks at step {run.state.steps + 1}, where {step.reply.agent} did.")
        self._steps[turn.id].popleft()
        self._departures.compare_request(turn, step, number=run.state.steps + 1)
        for text in step.added_by_person:
            await run.store.signal(run.id, Signal("message", text))
        return _as_reply(step.reply)

    async def invoke(self, tool: Tool, arguments: dict[str, Any], context: Context) -> Any:
        if tool.is_handoff or ev.DELEGATE_TURN + context.call_id in self._recording.state.turns:
            return await super().invoke(tool, arguments, context)
        recorded = self._recording.state.calls.get(context.call_id)
        if (
            not recorded
            or recorded.ended is None
            or not (recorded.started or self._was_outside_tool(tool.name))
        ):
            self.ran_out = True
            raise Failure(f"{context.agent}'s call to {tool.name} would run, and has no recorded result.")
        if self._recording.arguments.get(context.call_id, arguments) != arguments and tool.parameters:
            self._departures.note_call(
                context.call_id, f"{context.agent}'s call to {tool.name} gets other arguments."
            )
        for change in self._recording.context_changes[context.call_id]:
            self._apply(change, context.variables)
        return ""

    async def run_code(self, step_id: str, work: Job, variables: dict[str, Any]) -> Any:
        if (step := self._recording.state.workflow.get(step_id)) is None:
            raise Failure(f"The step {step_id} would run its code, and has no recorded value.")
        if step.failed:
            raise RetinueError(step.failed.error)
        if step.ended is None:
            self.ran_out = True
            raise Failure(f"The step {step_id} has no recorded value.")
        for change in self._recording.context_changes[step_id]:
            self._apply(change, variables)
        return step.ended.value

    def _apply(self, change: ev.ContextChanged, variables: dict[str, Any]) -> None:
        """Of two calls that ran at once, the one that ended last in the recording wins."""
        for name in (*change.values, *change.removed):
            if change.seq > self._changed_at.get(name, 0):
                self._changed_at[name] = change.seq
                variables[name] = change.values.get(name)
                if name in change.removed:
                    del variables[name]

    async def revise_result(self, run: Run, turn: Turn, result: ev.CallEnded) -> None:
        recorded = self._recording.state.calls[result.call].ended
        if recorded and not result.handoff and ev.DELEGATE_TURN + result.call not in run.state.turns:
            result.content, result.outcome = recorded.content, recorded.outcome
            result.handoff, result.load, result.retry = recorded.handoff, recorded.load, recorded.retry

    def may_go_on(self, result: Result) -> bool:
        """Whether the recorded run may have been resumed here, after a decision or a failed step."""
        if result.pending:
            return True
        self._failed_passes += 1
        return result.status == "failed" and self._failed_passes <= self._recording.failed_passes

    async def decide(self, run: Run) -> bool:
        """Decide as the person did. False where the recording itself ends in waiting."""
        decided = False
        for asked in run.state.pending:
            if (decision := self._recording.decisions.get(asked.call_id)) is None:
                recorded = self._recording.state.calls.get(asked.call_id)
                if recorded is None or recorded.ended is None:
                    continue
                self._departures.note_call(
                    asked.call, f"{asked.agent}'s call to {asked.tool} now needs approval."
                )
                decision = ev.CallDecided(call=asked.call, approved=True)
            decided = True
            if decision.expired:
                run.record(replace(decision))
                continue
            await decide(
                run,
                call=asked.call,
                approved=decision.approved,
                result=decision.result,
                reason=decision.reason,
                arguments=decision.arguments,
            )
        return decided


def _as_reply(recorded: ev.ModelReplied) -> Reply:
    message = recorded.message
    calls = [
        Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])
        for call in message.get("tool_calls", ())
    ]
    usage = recorded.input_tokens, recorded.output_tokens, recorded.cost
    truncated = "truncated" in message
    return Reply(message["content"], calls, *usage, truncated=truncated, is_free=recorded.is_free)


async def _not_called(arguments: dict[str, Any], context: Context) -> None:
    raise AssertionError("a replay calls no tool")
