"""A run's outcome as one piece of text, for the protocols in which a team just answers."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from retinue.config.schema import TeamConfig
from retinue.journal.events import CallWaiting, Event, ModelAsked, TextStreamed
from retinue.run.core.result import Result
from retinue.serve.gateway import Gateway

REMARK_CHARACTERS = 300
"""What a model says before it calls a tool is seldom longer. Past this, its text is taken for the answer."""


def describe(config: TeamConfig) -> str:
    roles = "; ".join(f"{agent.name}: {agent.role}" for agent in config.agents if agent.role)
    return f"The team of AI agents {config.name}. {roles}".strip()


def answer_text(result: Result) -> str:
    if result.status == "completed":
        return (
            result.output if isinstance(result.output, str) else json.dumps(result.output, ensure_ascii=False)
        )
    if result.status == "waiting" and result.pending:
        return "\n\n".join(_request_to_person(asked, result.run_id) for asked in result.pending)
    return f"Run {result.run_id} stopped as {result.status}. {result.error or ''}".strip()


def _request_to_person(asked: CallWaiting, run_id: str) -> str:
    if asked.reason == "question":
        return str(asked.arguments["question"])
    call = f"{asked.tool} with {json.dumps(asked.arguments, ensure_ascii=False)}"
    need = "needs approval to call" if asked.reason == "approval" else "was interrupted while it called"
    return (
        f"{asked.agent} {need} {call}. The run waits until a person sends "
        f"POST /v1/runs/{run_id}/approve or /deny. GET /v1/runs/{run_id} then has the answer."
    )


class AnswerStream:
    """Lets out only text that is the answer, so that the pieces add up to what `answer_text` gives.

    Delegates and speakers in rounds are never streamed, nor is JSON, which may yet be sent back.
    """

    def __init__(self, config: TeamConfig) -> None:
        self._writes_json = {agent.name for agent in config.agents if agent.output_schema}
        self._may_call = False
        self._held = ""
        self._sent: list[str] = []
        """The pieces of the reply that is being written."""
        self._gap = ""

    async def pieces(self, gateway: Gateway, run_id: str) -> AsyncGenerator[str, None]:
        async with aclosing(gateway.service.follow(run_id)) as events:
            async for event in events:
                if piece := self.feed(event):
                    yield piece

    def feed(self, event: Event) -> str:
        if event.turn != "main":
            return ""
        if isinstance(event, ModelAsked):
            self._may_call = self._may_call if event.tools is None else bool(event.tools)
            self._start_anew()
        if not isinstance(event, TextStreamed) or event.agent in self._writes_json:
            return ""
        self._held += event.text
        if self._may_call and not self._sent and len(self._held) <= REMARK_CHARACTERS:
            return ""
        piece = self._held.rstrip()  # the answer may not end in the space that its stream did
        self._held = self._held[len(piece) :]
        return self._let_out(piece)

    def finish(self, answer: str) -> str:
        """What is still to be sent of the answer."""
        sent = "".join(self._sent).lstrip()
        if sent and answer.lstrip().startswith(sent):
            return answer.lstrip()[len(sent) :]
        if answer.strip() and sent.endswith(answer.strip()):  # the model broke off once and began again
            return ""
        self._start_anew()
        return self._let_out(answer)

    def _start_anew(self) -> None:
        """Text that went out and was not the answer after all gets a paragraph of its own."""
        self._gap = "\n\n" if self._sent else self._gap
        self._held, self._sent = "", []

    def _let_out(self, piece: str) -> str:
        if not piece:
            return ""
        self._sent.append(piece)
        gap, self._gap = self._gap, ""
        return gap + piece
