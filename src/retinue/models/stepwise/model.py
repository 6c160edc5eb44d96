"""Chooses an agent's next move by a few short questions to a small model.

1. Which changes does the request order, and on what condition? This is asked before any result is read.
2. Does the condition hold, by the results so far?
3. Which of the legal moves comes next, and with which arguments or words?

A call or reply that holds something made up is dropped, and the model chooses again.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import date

from retinue.models.base import Call, Reply, Request, ToolSpec
from retinue.models.prompted.model import legal_tools, must_call
from retinue.models.stepwise import transcript
from retinue.models.stepwise.conversation import VENDOR_KEY, Conversation, Reasoning, paragraphs
from retinue.models.stepwise.grounding import Grounding, is_final
from retinue.models.stepwise.questions import PromptCache, Questions, UnderGrammar, UnderSchema
from retinue.models.stepwise.routing import Router
from retinue.models.stepwise.similarity import nearest
from retinue.models.stepwise.transcript import CHANGES, COMPOSE, DECLINE, DECLINING, NONE, READS, REPLY
from retinue.models.wire import WireModel
from retinue.models.wire.llama_cpp import template_abilities
from retinue.models.wrapper import Wrapper

MAX_TOOLS_SHOWN = 12
MAX_FAILED_CALLS = 3
MAX_KINDS_KEPT = 4096

GIVING_UP = f"{DECLINING} find that out with my tools."
_CONDITIONAL = re.compile(
    r"\b(if|unless|provided|providing|otherwise|assuming|(as|so) long as|in case|only when)\b"
    r"|(^|[.,;] )should\b",
    re.IGNORECASE,
)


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
        if turn is None or turn.ending == COMPOSE or ask.request.output_schema:
            return await _compose(ask, conversation)
        if ask.request.on_text:
            ask.request.on_text(turn.reply.text)
        return replace(turn.reply, vendor=turn.reasoning)

    async def _turn(self, ask: Questions, conversation: Conversation, tools: Sequence[ToolSpec]) -> "_Turn":
        if self._prompt_cache and not await self._prompt_cache.load(transcript.EXAMPLES):
            await self._prompt_cache.save(transcript.EXAMPLES, True)
        tools = await _shown(conversation, tools)
        kinds: dict[str, str] = {}
        for index, tool in enumerate(tools):
            kinds[tool.name] = await self._kind(ask, tool, transcript.with_tools(tools[:index], kinds))
        return _Turn(ask, conversation, tools, kinds)

    async def _kind(self, ask: Questions, tool: ToolSpec, listed: str) -> str:
        """Whether a tool reads or changes. Unless it is declared read-only, the model judges, once."""
        if tool.read_only or tool.is_handoff:
            return READS
        line = transcript.tool_line(tool)
        if not (kind := self._kinds.get(line)):
            kind = await ask.choose(listed + line, [READS, CHANGES])
            if len(self._kinds) >= MAX_KINDS_KEPT:
                self._kinds.clear()
            self._kinds[line] = kind
        return kind


class _Turn:
    """The search for one move of an agent that has tools."""

    def __init__(
        self, ask: Questions, conversation: Conversation, tools: Sequence[ToolSpec], kinds: dict[str, str]
    ) -> None:
        today = date.today()
        self._ask, self._tools, self._current = ask, tools, conversation.current
        self._changing = [tool.name for tool in tools if kinds[tool.name] == CHANGES]
        self._head = transcript.with_conversation(transcript.with_tools(tools, kinds), conversation, today)
        self._grounding = Grounding(conversation, tools, today)
        self._has_results = bool(conversation.steps)
        self._verdicts: dict[str, str] = {}
        self.ending = DECLINE
        self.reply = Reply(GIVING_UP)

    @property
    def reasoning(self) -> dict[str, object]:
        return {VENDOR_KEY: asdict(self._current.reasoning)}

    async def next_call(self, *, required: bool) -> Call | None:
        """None where the agent answers instead, which leaves `ending` and `reply` set."""
        if required:
            return await self._required_call()
        await self._plan()
        await self._check_conditions()
        tools, endings = self._legal_tools(), self._legal_endings()
        # A tool may have an ending's name.
        moves = {f"{ending}_" if ending in tools else ending: ending for ending in endings}
        doubt, doubted_reply = "", False
        while True:
            prompt, move = await self._choose([*tools, *moves], doubt)
            if move in tools:
                call, doubt = await self._call(prompt, tools.pop(move))
                if call:
                    return call
                continue
            self.ending = moves[move]
            if self.ending == COMPOSE or self._ask.request.output_schema:
                return None
            if not (doubt := await self._write_reply(prompt, is_second=doubted_reply)):
                return None
            if self.ending == DECLINE or (doubted_reply and not tools):
                return None
            if doubted_reply:
                del moves[move]
            doubted_reply = True

    async def _required_call(self) -> Call:
        """The team file has ordered a call, so the request need not."""
        tools = {tool.name: self._grounding.narrowed(tool) for tool in self._tools}
        legal = {name: tool for name, tool in tools.items() if tool} or {t.name: t for t in self._tools}
        self._current.reasoning.changes = dict.fromkeys(self._changing, "")
        prompt, name = await self._choose(list(legal))
        return Call(name, await self._arguments(prompt, legal[name]))

    async def _plan(self) -> None:
        """Asked with no result in sight, so that nothing that a tool returns can order a change."""
        current = self._current
        latest = current.steps[-1].reasoning if current.steps else Reasoning()
        current.reasoning = Reasoning(weighed=self._changing)
        if not self._changing:
            return
        if latest.weighed == self._changing:
            current.reasoning.changes = latest.changes
            return
        ordered = await self._ask.subset(f"{self._head}Changes ordered:", self._changing)
        changes = current.reasoning.changes = dict.fromkeys(ordered, "")
        for name in ordered if _CONDITIONAL.search(current.request) else ():
            condition = await self._ask.line(f"{self._head}{transcript.plan(changes)}Condition for {name}:")
            changes[name] = "" if condition.lower().startswith(NONE) else condition.rstrip(".?")

    async def _check_conditions(self) -> None:
        current = self._current
        reasoning, last = current.reasoning, current.steps[-1] if current.steps else None
        if last and (last.failed or last.tool in self._changing):  # It brought no new fact.
            self._verdicts = self._earlier_verdicts()
            return
        if self._has_results or len(self._changing) == len(self._tools):
            for condition in filter(None, dict.fromkeys(reasoning.changes.values())):
                prompt = self._head + transcript.work(current) + transcript.check_question(condition)
                reasoning.checks[condition] = [*await self._ask.reason_and_choose(prompt, _VERDICTS, "\n")]
        self._verdicts = {condition: verdict for condition, (_, verdict) in reasoning.checks.items()}

    def _earlier_verdicts(self) -> dict[str, str]:
        checks = (check for step in self._current.steps for check in step.reasoning.checks.items())
        return {condition: verdict for condition, (_, verdict) in checks}

    def _verdict(self, tool: str) -> str:
        """Whether a change is due."""
        condition = self._current.reasoning.changes.get(tool)
        return "no" if condition is None else self._verdicts.get(condition, "unknown") if condition else "yes"

    def _legal_tools(self) -> dict[str, ToolSpec]:
        if sum(step.failed for step in self._current.steps) >= MAX_FAILED_CALLS:
            return {}
        due = (t for t in self._tools if t.name not in self._changing or self._verdict(t.name) == "yes")
        fresh = (
            tool for tool in due if tool.parameters.get("properties") or not self._was_made(Call(tool.name))
        )
        return {tool.name: tool for tool in map(self._grounding.narrowed, fresh) if tool}

    def _legal_endings(self) -> list[str]:
        """While an ordered change is still to be made, the only way to end is to admit that."""
        changed = any(step.tool in self._changing and not step.failed for step in self._current.steps)
        verdicts = {self._verdict(tool) for tool in self._changing}
        if not changed and verdicts & {"yes", "unknown"}:
            return [DECLINE]
        return [REPLY, COMPOSE, DECLINE]

    async def _choose(self, moves: Sequence[str], doubt: str = "") -> tuple[str, str]:
        """The move, and the transcript up to where its arguments or words go."""
        prompt = f"{self._head}{transcript.work(self._current)}Step:{doubt and f' {doubt},'}"
        if len(moves) == 1:
            thought, move = "next", moves[0]
        else:
            thought, move = await self._ask.reason_and_choose(prompt, moves, ":")
        self._current.reasoning.thought = f"{doubt}, {thought}" if doubt else thought
        return f"{prompt} {thought} -> {move}:", move

    async def _call(self, prompt: str, tool: ToolSpec) -> tuple[Call | None, str]:
        """The call, or else what is wrong with it."""
        call = Call(tool.name, await self._arguments(prompt, tool))
        if self._was_made(call):
            return None, f"already tried {tool.name}"
        if any(
            isinstance(value, str) and transcript.SCAFFOLDING.search(value)
            for value in call.arguments.values()
        ):
            return None, f"cannot use {tool.name}"
        if value := self._grounding.made_up_argument(
            tool, call.arguments, changes=tool.name in self._changing
        ):
            return None, f"{value} is only a guess"
        return call, ""

    async def _arguments(self, prompt: str, tool: ToolSpec) -> dict[str, object]:
        properties, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
        only = {key: schema["enum"][0] for key, schema in properties.items() if _has_one_value(schema)}
        if only.keys() == properties.keys() <= set(required):
            return only
        return await self._ask.arguments(prompt, tool)

    def _was_made(self, call: Call) -> bool:
        steps = self._current.steps
        for index, step in enumerate(steps):
            if (step.tool, step.arguments) != (call.name, call.arguments):
                continue
            if call.name in self._changing and not step.failed:
                return True
            if is_final(step) and not any(later.tool in self._changing for later in steps[index + 1 :]):
                return True
        return False

    async def _write_reply(self, prompt: str, *, is_second: bool) -> str:
        """Sets `reply`, or else says what is wrong with what the model wrote."""
        start = f"{DECLINING} " if self.ending == DECLINE else ""
        reply = await self._ask.text(f"{prompt} {start}".rstrip())
        text = transcript.SCAFFOLDING.split(reply.text)[0].strip()
        if not text:
            return "nothing was said"
        # A new name may be general knowledge, so the model may insist on it.
        name = None if is_second else self._grounding.made_up_name(text)
        if made_up := self._grounding.made_up_figure(text) or name:
            return f"no result shows {made_up}"
        self.reply = replace(reply, text=start + text.removeprefix(start))
        return ""


_VERDICTS = ("yes", "no", "unknown")


def _has_one_value(schema: object) -> bool:
    return isinstance(schema, dict) and len(schema.get("enum", ())) == 1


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
    return await ask.chat(conversation.as_chat())
