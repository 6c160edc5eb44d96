"""Chooses an agent's next move by a few short questions to a small model.

1. Which changes does the request order, and on what condition? This is asked before any result is read.
2. Does the condition hold, by the results so far?
3. Which of the legal moves comes next, and with which arguments or words?

A call or reply that holds something made up is dropped, and the model chooses again. Nor may it stop
while an id that it has been shown still leads somewhere.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from datetime import date

from retinue.models.base import Call, Reply, ToolSpec
from retinue.models.stepwise import transcript
from retinue.models.stepwise.conversation import VENDOR_KEY, Conversation, Exchange, Reasoning, paragraphs
from retinue.models.stepwise.dates import with_named_days
from retinue.models.stepwise.grounding import Grounding, numbers_in
from retinue.models.stepwise.ids import CODE, Ids
from retinue.models.stepwise.lookups import Lookups, covered_by
from retinue.models.stepwise.phrasing import (
    asks_about_own_data,
    asks_to_compare,
    comparison,
    has_condition,
    later_clauses,
    may_order_several,
    orders_in,
    unanswered,
)
from retinue.models.stepwise.questions import Questions
from retinue.models.stepwise.transcript import (
    CHANGES,
    DECLINE,
    DECLINING,
    NEEDS,
    NONE,
    REPLY,
    TO_CHANGE,
)

MAX_FAILED_CALLS = 3
MAX_DRAFTS = 2
LEAST_CHANCE_OF_AN_ORDER = 0.35
"""Of "change" as the next word. For creative work, the model spreads its odds over other verbs."""

GIVING_UP = f"{DECLINING} find that out with my tools."


class MoveSearch:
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
        self._grounding = Grounding(conversation, today)
        self._ids = Ids(conversation, tools, [tool for tool in tools if tool.name not in self._changing])
        for exchange in conversation.exchanges:
            exchange.steps = [self._ids.labelled(step) for step in exchange.steps]
        self._lookups = Lookups(conversation, self._ids, self._grounding, self._changing)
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
        if not tools and self._is_free_work():
            return None
        # A tool may have an ending's name.
        endings = {f"{ending}_" if ending in tools else ending: ending for ending in self._legal_endings()}
        self._current.reasoning.hint = self._hint()
        drafts = 0
        while drafts < MAX_DRAFTS:
            prompt, move = await self._choose_or_press(tools, endings, lacks_a_fact=drafts > 0)
            if move in tools:
                tool = tools.pop(move)
                call = Call(move, await self._arguments(prompt, tool))
                if self._is_sound(call, tool, tools.values()):
                    return call
            elif self._ask.request.output_schema:
                return None
            elif reply := await self._draft(prompt, endings[move], is_first=not drafts):
                if lookup := self._lookups.of_bare_id(reply.text, tools.values()):
                    return Call(lookup.name, await self._arguments(self._prompt(lookup.name), lookup))
                self.reply = reply
                return None
            else:
                drafts += 1
        self.reply = Reply(GIVING_UP)
        return None

    def _is_free_work(self) -> bool:
        """Whether the request is for something to write, with at most a guide that the team had it read."""
        current = self._current
        has_data = any(
            step.arguments or step.reasoning.weighed is not None for step in self._conversation.steps
        )
        can_look_up = any(
            tool.parameters.get("required") for tool in self._tools if tool.name not in self._changing
        )
        return bool(orders_in(current.request)) and not (current.reasoning.changes or has_data or can_look_up)

    async def _choose_or_press(
        self, tools: dict[str, ToolSpec], endings: dict[str, str], *, lacks_a_fact: bool
    ) -> tuple[str, str]:
        """The model's own choice, unless it would stop while there is more to look up."""
        if lacks_a_fact and (leads := self._lookups.for_missing_fact(tools.values())):
            self._current.reasoning.was_pressed = True
            return await self._choose([tool.name for tool in leads])
        prompt, move = await self._choose([*tools, *endings])
        if move not in endings or self._current.reasoning.is_impossible:
            return prompt, move
        steps = self._current.steps
        leads = self._lookups.speaking_of(self._current.request, self._tools)
        if not (leads := [tool for tool in leads if tool.name in tools]) and (
            endings[move] == DECLINE or (steps and steps[-1].failed)
        ):
            leads = self._lookups.before_giving_up(tools.values())
        return await self._choose([tool.name for tool in leads]) if leads else (prompt, move)

    def _hint(self) -> str:
        if self._lookups.has_unmended_miss():
            return ""
        if len(self._current.steps) > 1 and asks_to_compare(self._current.request):
            return "give each figure, then compare them"
        made = {step.tool for step in self._current.steps if not step.failed}
        waiting = (tool for tool in self._tools if tool.name in self._current.reasoning.changes.keys() - made)
        missing = dict.fromkeys(name for tool in waiting for name in self._ids.missing(tool))
        return f"missing: {', '.join(missing)}" if missing else ""

    async def _required_call(self) -> Call:
        """The team file has ordered a call, so the request need not."""
        tools = {tool.name: self._ids.narrowed(tool) for tool in self._tools}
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
        # The model judges a request by its start, so "Look it up and tell her" is also judged by its end.
        for text in (orders, *later_clauses(orders)):
            change, read = await self._ask.log_chances(f"{self._head_for(text)}{NEEDS} tools to", _PURPOSES)
            if change > max(read, math.log(LEAST_CHANCE_OF_AN_ORDER)):
                named = await self._ask.subset(f"{prompt} {TO_CHANGE}\nChanges:", self._changing)
                self._current.reasoning.is_impossible = (
                    not named and text == orders and not later_clauses(orders)
                )
                return named if may_order_several(orders) else named[:1]
        return []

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
                if self._lookups.speaking_of(condition, self._tools):
                    continue  # Asked now, the model would guess.
                prompt = self._head + transcript.work(current) + transcript.check_question(condition)
                reason, verdict = await self._ask.verdict(prompt, _VERDICTS)
                reasoning.checks[condition] = self._compared(condition, reason) or [reason, verdict]
        self._verdicts = {condition: verdict for condition, (_, verdict) in reasoning.checks.items()}

    def _compared(self, condition: str, reason: str) -> list[str] | None:
        """The model finds the figure for "over 500" well, and compares it badly. So that is done here."""
        if not (wanted := comparison(condition)):
            return None
        holds, limit = wanted
        shown = {
            number for step in self._conversation.steps for number in numbers_in(CODE.sub(" ", step.result))
        }
        figures = [number for number in numbers_in(CODE.sub(" ", reason)) if number in shown - {limit}]
        if len(set(figures)) != 1:
            return None
        relation = "more" if figures[0] > limit else "less"
        return [
            f"{figures[0]:.15g} is {relation} than {limit:.15g}",
            "yes" if holds(figures[0], limit) else "no",
        ]

    def _earlier_verdicts(self) -> dict[str, str]:
        checks = (check for step in self._current.steps for check in step.reasoning.checks.items())
        return {condition: verdict for condition, (_, verdict) in checks}

    def _verdict(self, tool: str) -> str:
        """Whether a change is due."""
        condition = self._current.reasoning.changes.get(tool)
        return "no" if condition is None else self._verdicts.get(condition, "unknown") if condition else "yes"

    def _legal_tools(self) -> dict[str, ToolSpec]:
        current = self._current
        if current.reasoning.is_impossible or sum(step.failed for step in current.steps) >= MAX_FAILED_CALLS:
            return {}
        due = (t for t in self._tools if t.name not in self._changing or self._may_change(t))
        fresh = (
            tool for tool in due if tool.parameters.get("properties") or not self._was_made(Call(tool.name))
        )
        return {tool.name: tool for tool in map(self._ids.narrowed, fresh) if tool}

    def _may_change(self, tool: ToolSpec) -> bool:
        """Once a named thing has not been found, any id at hand may be another thing's."""
        if self._verdict(tool.name) != "yes":
            return False
        is_conditional = self._current.reasoning.changes[tool.name]  # "if there is none, then ..."
        return bool(is_conditional or not (self._ids.parameters(tool) and self._lookups.has_unmended_miss()))

    def _legal_endings(self) -> list[str]:
        """While an ordered change is still to be made, or all calls have failed, it can only admit that."""
        steps = self._current.steps
        if self._current.reasoning.is_impossible or (steps and all(step.failed for step in steps)):
            return [DECLINE]
        changed = any(step.tool in self._changing and not step.failed for step in steps)
        verdicts = {self._verdict(tool) for tool in self._changing}
        if not changed and verdicts & {"yes", "unknown"}:
            return [DECLINE]
        return [REPLY, DECLINE]

    async def _choose(self, moves: Sequence[str]) -> tuple[str, str]:
        """The transcript up to where the move's arguments go, and the move."""
        move = await self._ask.move(self._prompt(), moves) if len(moves) > 1 else moves[0]
        return self._prompt(move), move

    def _prompt(self, move: str = "") -> str:
        return f"{self._head}{transcript.work(self._current)}{transcript.PROMPT} {move}".rstrip()

    def _is_sound(self, call: Call, tool: ToolSpec, others: Iterable[ToolSpec]) -> bool:
        texts = (value for value in call.arguments.values() if isinstance(value, str))
        if self._was_made(call) or any(map(transcript.SCAFFOLDING.search, texts)):
            return False
        changes = tool.name in self._changing
        if made_up := self._grounding.made_up_argument(tool, call.arguments, changes=changes):
            self._current.reasoning.hint = f"{made_up} would be a guess"
        return not made_up and (changes or not self._lookups.is_needless(call, others))

    async def _arguments(self, prompt: str, tool: ToolSpec) -> dict[str, object]:
        tool = with_named_days(tool, self._current.request, self._today)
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
            if step.is_final and not any(
                s.tool in self._changing and not s.failed for s in steps[index + 1 :]
            ):
                return True
        return False

    async def _draft(self, prompt: str, ending: str, *, is_first: bool) -> Reply | None:
        """The reply, unless it holds something made up."""
        start = f"{DECLINING} " if ending == DECLINE else ""
        reply = await self._ask.text(f'{prompt}("{start}'.rstrip(), brief=ending == DECLINE)
        text = transcript.SCAFFOLDING.split(reply.text)[0].strip()
        # A new name may be general knowledge, so the model may insist on it.
        text, made_up = self._grounding.supported(text, checks_names=is_first)
        if not text:
            self._current.reasoning.hint = f"no result shows {made_up}" if made_up else "say something"
            return None
        found = paragraphs(text, covered_by(self._conversation.steps, self._tools))
        if is_first and ending == REPLY and (wanted := unanswered(self._current.request, found)):
            self._current.reasoning.hint = f"missing: the {wanted}"
            return None
        text = re.sub(r":$", ".", text.rstrip())  # what it announced is cut off or never came
        return replace(reply, text=text if text.startswith(start) else start + text)


_PURPOSES = ("change", "read")
_VERDICTS = ("yes", "no", "unknown")


def _has_one_value(schema: object) -> bool:
    return isinstance(schema, dict) and len(schema.get("enum", ())) == 1
