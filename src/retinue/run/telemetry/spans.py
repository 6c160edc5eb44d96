"""Turns a run's events into spans: the run, within it each agent, within that its model and tool calls."""

import json
from typing import Any

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from retinue.journal import events as ev
from retinue.run.core.run import Run
from retinue.run.core.window import assemble
from retinue.run.telemetry import conventions

Key = tuple[str, str]
"""An operation, and the turn or call that it is for."""

WORKFLOW: Key = ("invoke_workflow", "")
STEP = "step"


class RunSpans:
    """The spans of one stretch of work, from a run's start or resumption until it stops."""

    def __init__(self, tracer: Tracer, run: Run, *, with_content: bool) -> None:
        self._tracer, self._run, self._with_content = tracer, run, with_content
        self._open: dict[Key, Span] = {}
        self._inside: dict[str, list[Key]] = {}
        team = run.state.started.team
        self._start(WORKFLOW, team, None, run.clock(), {"gen_ai.workflow.name": team})

    def hear(self, event: ev.Event) -> None:
        match event:
            case ev.ModelAsked():
                self._asked(event)
            case ev.ModelReplied():
                self._replied(event)
            case ev.CallStarted():
                self._call(event)
            case ev.CallEnded():
                self._call_ended(event)
            case ev.HandedOff() | ev.Answered():
                self._end(("invoke_agent", event.turn), event.at)
            case ev.StepBegan():
                self._step(event.step, event.at)
            case ev.StepEnded():
                self._step_stopped(event)
            case ev.StepFailed():
                self._mark_failed(self._step(event.step, event.at), "failed", event.error)
                self._step_stopped(event)
            case ev.RunStopped():
                self._stopped(event)

    def _step(self, step_id: str, at: float) -> Span:
        """A workflow's step, begun with the steps around it if a resumed run goes on inside it."""
        key = (STEP, step_id) if step_id else WORKFLOW
        if key not in self._open:
            began = self._run.state.workflow[step_id].began
            own = {
                "retinue.step.id": step_id,
                "retinue.step.name": began.name,
                "retinue.step.item": began.item,
            }
            self._start(key, began.name, self._step(began.parent, at), at, own)
        return self._open[key]

    def _step_stopped(self, event: ev.StepEnded | ev.StepFailed) -> None:
        """Each try at a step is a span of its own. One that failed leaves its agent's spans open."""
        for key in reversed(self._inside.pop(event.step, [])):
            self._end(key, event.at)
        self._end((STEP, event.step), event.at)

    def _agent(self, event: ev.ModelAsked | ev.CallStarted | ev.CallEnded) -> Span:
        """Begun at the agent's first act, since a resumed run does not hear its turn begin."""
        key = ("invoke_agent", event.turn)
        if key not in self._open:
            call = event.turn.removeprefix(ev.DELEGATE_TURN).partition("#")[0]
            asking_call = self._open.get(("execute_tool", call))
            parent = asking_call or self._step(event.step, event.at)
            if event.step:
                self._inside.setdefault(event.step, []).extend([key, ("chat", event.turn)])
            self._start(key, event.agent, parent, event.at, {"gen_ai.agent.name": event.agent})
        return self._open[key]

    def _asked(self, event: ev.ModelAsked) -> None:
        key, turn = ("chat", event.turn), self._run.state.turns[event.turn]
        self._end(key, event.at)  # an earlier request that was given up, for a signal or a smaller window
        request = conventions.request_attributes(self._run.agent(turn).llm)
        request["gen_ai.agent.name"] = event.agent
        span = self._start(key, request["gen_ai.request.model"] or "", self._agent(event), event.at, request)
        if self._with_content:
            prompt = assemble(turn.preamble or [], turn.shown, event.left_out)
            self._add_content(span, "gen_ai.input.messages", conventions.input_messages(prompt))
            tools = [{"type": "function", **tool} for tool in turn.tools or ()]
            self._add_content(span, "gen_ai.tool.definitions", tools)

    def _replied(self, event: ev.ModelReplied) -> None:
        key = ("chat", event.turn)
        response = {
            "gen_ai.response.model": event.model or None,
            "gen_ai.response.finish_reasons": [conventions.finish_reason(event.message)],
            "gen_ai.usage.input_tokens": event.input_tokens,
            "gen_ai.usage.output_tokens": event.output_tokens,
            "retinue.cost": event.cost,
        }
        self._open[key].set_attributes(_known(response))
        self._add_content(
            self._open[key], "gen_ai.output.messages", conventions.output_messages(event.message)
        )
        self._end(key, event.at)

    def _call(self, event: ev.CallStarted | ev.CallEnded) -> Span:
        key, call = ("execute_tool", event.call), self._run.state.calls[event.call]
        if key not in self._open:  # a refused call ends without having started
            outer_call = self._open.get(("execute_tool", event.call.rpartition(".")[0]))
            attributes = {
                "gen_ai.tool.name": event.tool,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": event.call,
                "gen_ai.agent.name": event.agent,
            }
            span = self._start(key, event.tool, outer_call or self._agent(event), event.at, attributes)
            self._add_content(span, "gen_ai.tool.call.arguments", call.arguments)
        return self._open[key]

    def _call_ended(self, event: ev.CallEnded) -> None:
        span, result = self._call(event), "\n".join(conventions.texts_of(event.content))
        if event.outcome == "ok":
            self._add_content(span, "gen_ai.tool.call.result", result)
        else:
            self._mark_failed(span, event.outcome, result)
        self._end(("execute_tool", event.call), event.at)

    def _stopped(self, event: ev.RunStopped) -> None:
        self._open[WORKFLOW].set_attribute("retinue.run.status", event.status)
        for key, span in reversed(list(self._open.items())):
            if event.status == "failed":
                self._mark_failed(span, "failed", event.error)
            self._end(key, event.at)

    def _start(self, key: Key, subject: str, parent: Span | None, at: float, own: dict[str, Any]) -> Span:
        operation = key[0]
        shared = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": self._run.state.started.session,
            "retinue.run.id": self._run.id,
        }
        self._open[key] = self._tracer.start_span(
            f"{operation} {subject}".strip(),
            context=set_span_in_context(parent) if parent else None,
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes=_known(shared | own),
            start_time=_nanoseconds(at),
        )
        return self._open[key]

    def _end(self, key: Key, at: float) -> None:
        if span := self._open.pop(key, None):
            span.end(_nanoseconds(at))

    def _add_content(self, span: Span, name: str, value: Any) -> None:
        if self._with_content:
            span.set_attribute(
                name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            )

    def _mark_failed(self, span: Span, kind: str, message: str | None) -> None:
        span.set_attribute("error.type", kind)
        # An error message may quote a prompt or an argument.
        span.set_status(StatusCode.ERROR, message if self._with_content else None)


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _nanoseconds(at: float) -> int:
    return int(at * 1e9)
