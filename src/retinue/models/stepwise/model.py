"""A model that has a small one work in steps: route, call a tool, report, or answer freely."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from retinue.models.base import Call, Reply, Request, ToolSpec
from retinue.models.prompted.model import legal_tools, must_call
from retinue.models.stepwise import transcript
from retinue.models.stepwise.conversation import Conversation, paragraphs
from retinue.models.stepwise.moves import MoveSearch
from retinue.models.stepwise.questions import PromptCache, Questions, UnderGrammar, UnderSchema
from retinue.models.stepwise.routing import Router
from retinue.models.stepwise.similarity import nearest
from retinue.models.stepwise.transcript import (
    CHANGES,
    READS,
)
from retinue.models.wire import WireModel
from retinue.models.wire.llama_cpp import template_abilities
from retinue.models.wrapper import Wrapper

MAX_TOOLS_SHOWN = 12
MAX_KINDS_KEPT = 4096


class Stepwise(Wrapper):
    def __init__(
        self, wire: WireModel, prompt_cache: PromptCache | None = None, temperature: float = 0
    ) -> None:
        """`temperature` is for arguments and reports. Choices never vary."""
        super().__init__(wire)
        self._wire, self._temperature = wire, temperature
        self._prompt_cache = prompt_cache
        self._router = Router(prompt_cache)
        self._is_llama_cpp = self._knows_server = prompt_cache is not None
        self._kinds: dict[str, str] = {}

    async def complete(self, request: Request) -> Reply:
        if not self._knows_server:
            self._is_llama_cpp = await template_abilities(self._wire.endpoint) is not None
        ask = (UnderGrammar if self._is_llama_cpp else UnderSchema)(self._wire, request, self._temperature)
        reply = await self._move(ask, Conversation.read(request.messages))
        self._knows_server |= bool(ask.replies)  # Until it answers, it may only be starting.
        return ask.billed(reply)

    async def _move(self, ask: Questions, conversation: Conversation) -> Reply:
        tools, required = legal_tools(ask.request), must_call(ask.request)
        handoffs = [tool for tool in tools if tool.is_handoff and not tool.parameters.get("required")]
        functions = [tool for tool in tools if tool not in handoffs]
        if required and len(tools) == 1 and not tools[0].parameters.get("properties"):
            return Reply(calls=[Call(tools[0].name)])
        turn = await self._turn(ask, conversation, functions) if functions else None
        if turn and (call := await turn.next_call(required=required and not handoffs)):
            return Reply(calls=[call], vendor=turn.reasoning)
        if target := await self._router.choose(ask, conversation, handoffs, required=required):
            return Reply(calls=[Call(target.name)])
        if turn is None or turn.reply is None:
            return await _compose(ask, conversation)
        if ask.request.on_text:
            ask.request.on_text(turn.reply.text)
        return replace(turn.reply, vendor=turn.reasoning)

    async def _turn(
        self, ask: Questions, conversation: Conversation, tools: Sequence[ToolSpec]
    ) -> MoveSearch:
        if self._prompt_cache and not await self._prompt_cache.load(transcript.EXAMPLES):
            await self._prompt_cache.save(transcript.EXAMPLES, True)
        tools = await _shown(conversation, tools)
        kinds: dict[str, str] = {}
        for index, tool in enumerate(tools):
            kinds[tool.name] = await self._kind(ask, tool, transcript.with_tools(tools[:index], kinds))
        return MoveSearch(ask, conversation, tools, kinds)

    async def _kind(self, ask: Questions, tool: ToolSpec, listed: str) -> str:
        """Whether a tool reads or changes. Unless it is declared read-only, the model judges, once."""
        if tool.read_only or tool.is_handoff:
            return READS
        line = transcript.tool_line(tool)
        if not (kind := self._kinds.get(line)):
            kind = READS if await ask.is_likelier(listed + line, READS, CHANGES) else CHANGES
            if len(self._kinds) >= MAX_KINDS_KEPT:
                self._kinds.clear()
            self._kinds[line] = kind
        return kind


async def _shown(conversation: Conversation, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
    """Of too many tools, those nearest to the request, and those that a step has used or named."""
    if len(tools) <= MAX_TOOLS_SHOWN:
        return tools
    current = conversation.current
    near = await nearest(current.request, tools, MAX_TOOLS_SHOWN)
    named = {
        word for step in current.steps for word in re.findall(r"[\w.-]*\w", f"{step.tool} {step.result}")
    }
    return [*near, *[tool for tool in tools if tool.name in named and tool not in near][:MAX_TOOLS_SHOWN]]


async def _compose(ask: Questions, conversation: Conversation) -> Reply:
    """An answer in the model's own chat format, with no tools in sight, so that it does not refuse."""
    schema = ask.request.output_schema
    if schema and (written := json.dumps(schema)) not in conversation.instructions:
        asked = f"Answer in this JSON Schema: {written}"
        conversation.instructions = paragraphs(conversation.instructions, asked)
    reply = await ask.chat(conversation.as_chat())
    return replace(reply, text=reply.text.lstrip("\n"))
