"""Chooses an agent's next move by a few short questions to a small model.

1. Which changes does the request order, and on what condition? This is asked before any result is read.
2. Does the condition hold, by the results so far?
3. Which of the legal moves comes next, and with which arguments or words?

A call or reply that holds something made up is dropped, and the model chooses again.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from datetime import date

from retinue.models.base import Call, Reply, Request, ToolSpec
from retinue.models.prompted.model import legal_tools, must_call
from retinue.models.stepwise import transcript
from retinue.models.stepwise.conversation import VENDOR_KEY, Conversation, Exchange, Reasoning, paragraphs
from retinue.models.stepwise.grounding import Grounding, is_final
from retinue.models.stepwise.phrasing import asks_about_own_data, has_condition, orders_in, unanswered
from retinue.models.stepwise.questions import PromptCache, Questions, UnderGrammar, UnderSchema
from retinue.models.stepwise.routing import Router
from retinue.models.stepwise.similarity import nearest
from retinue.models.stepwise.transcript import (
    CHANGES,
    DECLINE,
    DECLINING,
    NEEDS,
    NONE,
    READS,
    REPLY,
    TO_CHANGE,
)
from retinue.models.wire import WireModel
from retinue.models.wire.llama_cpp import template_abilities
from retinue.models.wrapper import Wrapper

MAX_TOOLS_SHOWN = 12
MAX_FAILED_CALLS = 3
MAX_DRAFTS = 2
LEANING = 1
"""Log-odds for "change" over "read". A request that orders a look and then a change starts as a read."""
MAX_KINDS_KEPT = 4096

GIVING_UP = f"{DECLINING} find that out with my tools."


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
            kind = READS if await ask.is_likelier(listed + line, READS, CHANGES) else CHANGES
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
        self._conversation, self._today, self._listed = (
            conversation,
            today,
            transcript.with_tools(tools, kinds),
        )
        self._grounding = Grounding(conversation, tools, today)
        for exchange in conversation.exchanges:
            exchange.steps = [self._grounding.labelled(step) for step in exchange.steps]
        self._head = self._head_for(self._current.request)
        self._has_results = bool(conversation.steps)
        self._verdicts: dict[str, str] = {}
        self.reply: Reply | None = None

    @property
    def reasoning(self) -> dict[str, object]:
        return {VENDOR_KEY: asdict(self._current.reasoning)}

    async def next_call(self, *, required: bool) -> Call | None:
        """None where the agent answers instead: with `reply`, or freely if that is None too."""
        if required:
            return await self._required_call()
        if not await self._plan():
            return None
        await self._check_conditions()
        tools = self._legal_tools()
        # A tool may have an ending's name.
        endings = {f"{ending}_" if ending in tools else ending: ending for ending in self._legal_endings()}
        self._current.reasoning.hint = self._missing_ids()
        drafts = 0
        while drafts < MAX_DRAFTS:
            prompt, move = await self._choose([*tools, *endings])
            if move in tools:
                tool = tools.pop(move)
                call = Call(move, await self._arguments(prompt, tool))
                if self._is_sound(call, tool, tools.values()):
                    return call
            elif self._ask.request.output_schema:
                return None
            elif reply := await self._draft(prompt, endings[move], is_first=not drafts):
                self.reply = reply
                return None
            else:
                drafts += 1
        self.reply = Reply(GIVING_UP)
        return None

    def _missing_ids(self) -> str:
        made = {step.tool for step in self._current.steps if not step.failed}
        waiting = (tool for tool in self._tools if tool.name in self._current.reasoning.changes.keys() - made)
        missing = dict.fromkeys(name for tool in waiting for name in self._grounding.missing_ids(tool))
        return f"missing: {', '.join(missing)}" if missing else ""

    async def _required_call(self) -> Call:
        """The team file has ordered a call, so the request need not."""
        tools = {tool.name: self._grounding.narrowed(tool) for tool in self._tools}
        legal = {name: tool for name, tool in tools.items() if tool} or {t.name: t for t in self._tools}
        self._current.reasoning.changes = dict.fromkeys(self._changing, "")
        prompt, name = await self._choose(list(legal))
        return Call(name, await self._arguments(prompt, legal[name]))

    async def _plan(self) -> bool:
        """Whether the request needs tools. No result is in sight, so none can order a change."""
        current, ask = self._current, self._ask
        latest = current.steps[-1].reasoning if current.steps else Reasoning()
        reasoning = current.reasoning = Reasoning(weighed=self._changing)
        if latest.weighed == self._changing:
            reasoning.changes = latest.changes
            return True
        if not asks_about_own_data(current.request) and await ask.is_likelier(
            self._head + NEEDS, "no", "tools"
        ):
            return False
        ordered = await self._ordered_changes()
        reasoning.changes = dict.fromkeys(ordered, "")
        for name in ordered if has_condition(current.request) else ():
            condition = await ask.line(f"{self._head}{transcript.plan(reasoning)}Condition for {name}:")
            reasoning.changes[name] = "" if condition.lower().startswith(NONE) else condition.rstrip(".?")
        return True

    async def _ordered_changes(self) -> list[str]:
        if not self._changing or not (orders := orders_in(self._current.request)):
            return []
        prompt = self._head_for(orders) + NEEDS
        if not await self._ask.is_likelier(f"{prompt} tools to", "change", "read", LEANING):
            return []
        return await self._ask.subset(f"{prompt} {TO_CHANGE}\nChanges:", self._changing)

    def _head_for(self, request: str) -> str:
        conversation = replace(self._conversation, current=Exchange(request))
        return transcript.with_conversation(self._listed, conversation, self._today)

    async def _check_conditions(self) -> None:
        current = self._current
        reasoning, last = current.reasoning, current.steps[-1] if current.steps else None
        if last and (last.failed or last.tool in self._changing):  # It brought no new fact.
            self._verdicts = self._earlier_verdicts()
            return
        if self._has_results or len(self._changing) == len(self._tools):
            for condition in filter(None, dict.fromkeys(reasoning.changes.values())):
                prompt = self._head + transcript.work(current) + transcript.check_question(condition)
                reasoning.checks[condition] = await self._ask.verdict(prompt, _VERDICTS)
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
        """While an ordered change is still to be made, or all calls have failed, it can only admit that."""
        steps = self._current.steps
        if steps and all(step.failed for step in steps):
            return [DECLINE]
        changed = any(step.tool in self._changing and not step.failed for step in steps)
        verdicts = {self._verdict(tool) for tool in self._changing}
        if not changed and verdicts & {"yes", "unknown"}:
            return [DECLINE]
        return [REPLY, DECLINE]

    async def _choose(self, moves: Sequence[str]) -> tuple[str, str]:
        """The transcript up to where the move's arguments go, and the move."""
        prompt = f"{self._head}{transcript.work(self._current)}{transcript.PROMPT}"
        move = await self._ask.move(prompt, moves) if len(moves) > 1 else moves[0]
        return f"{prompt} {move}", move

    def _is_sound(self, call: Call, tool: ToolSpec, others: Iterable[ToolSpec]) -> bool:
        texts = (value for value in call.arguments.values() if isinstance(value, str))
        if self._was_made(call) or any(map(transcript.SCAFFOLDING.search, texts)):
            return False
        changes = tool.name in self._changing
        if made_up := self._grounding.made_up_argument(tool, call.arguments, changes=changes):
            self._current.reasoning.hint = f"{made_up} would be a guess"
        return not made_up and (changes or not self._grounding.is_needless_lookup(call.arguments, others))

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

    async def _draft(self, prompt: str, ending: str, *, is_first: bool) -> Reply | None:
        """The reply, unless it holds something made up."""
        start = f"{DECLINING} " if ending == DECLINE else ""
        reply = await self._ask.text(f'{prompt}("{start}'.rstrip())
        text = transcript.SCAFFOLDING.split(reply.text)[0].strip()
        # A new name may be general knowledge, so the model may insist on it.
        text, made_up = self._grounding.supported(text, checks_names=is_first)
        if not text:
            self._current.reasoning.hint = f"no result shows {made_up}" if made_up else "say something"
            return None
        if is_first and ending == REPLY and (wanted := unanswered(self._current.request, self._found(text))):
            self._current.reasoning.hint = f"missing: the {wanted}"
            return None
        return replace(reply, text=text if text.startswith(start) else start + text)

    def _found(self, reply: str) -> str:
        steps = self._conversation.steps
        used = (
            f"{t.name} {t.description}" for t in self._tools if any(step.tool == t.name for step in steps)
        )
        return paragraphs(reply, *used, *(step.result for step in steps))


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
    reply = await ask.chat(conversation.as_chat())
    return replace(reply, text=reply.text.lstrip("\n"))
