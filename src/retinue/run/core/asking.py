"""One model call: build the prompt, journal it, ask, and journal the reply."""

import re
from functools import partial
from typing import Any

from pydantic_core import to_json

from retinue.errors import ModelError, PromptTooLong
from retinue.journal.events import ModelAsked, ModelReplied, Noted
from retinue.models.base import Message, Reply, Request
from retinue.models.failures import billed_for
from retinue.run.core.answers import MAIN_TURN
from retinue.run.core.billing import record_billed
from retinue.run.core.capability import Capability
from retinue.run.core.gate import offered_tools
from retinue.run.core.halt import Failure
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.core.window import (
    TRIM_MARK,
    assemble,
    ranges_before,
    ranges_to_leave_out,
    tokens_in,
    tokens_in_text,
)

_USABLE_ID = re.compile(r"\w[\w-]{0,39}", re.ASCII)


async def ask_model(run: Run, turn: Turn) -> None:
    """Returns with no reply when there is reason to look at the turn again first."""
    agent = run.agent(turn)
    for capability in run.team.having(Capability.before_request):
        await capability.before_request(run, turn)
    request, left_out = await _journaled_request(run, turn)
    if run.is_pause_asked or run.message_for(turn) is not None:
        return
    started = run.clock()
    try:
        reply = await agent.model.complete(request)
    except ModelError as error:
        record_billed(run, turn, billed_for(error))
        shortest = ranges_to_leave_out(turn.conversation, turn.last_request, budget=0)
        if isinstance(error, PromptTooLong) and left_out != shortest:
            agent.refused_window = int(sum(map(tokens_in, request.messages)) * 0.75)
            return
        raise Failure(f"{agent.name}: {error}") from error
    record_billed(run, turn, reply.also_billed)
    for capability in run.team.having(Capability.revise_reply):
        await capability.revise_reply(run, turn, reply)
    is_unpriced = reply.cost is None and not reply.is_free
    if is_unpriced and run.team.config.limits.counts_cost and agent.name not in turn.has_replied:
        limit = "limits.cost" if run.team.config.limits.cost else "limits.per_user.cost_per_day"
        reply.notes.append(f"The price of {agent.name}'s model is not known, so {limit} cannot count it.")
    for note in reply.notes:
        run.record(Noted(turn=turn.id, text=run.team.scrub(note)))
    run.record(
        ModelReplied(
            turn=turn.id,
            agent=agent.name,
            message=_as_message(run, turn, reply),
            model=reply.model,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost=reply.cost,
            is_free=reply.is_free,
            seconds=run.clock() - started,
        )
    )
    if reply.calls:
        return
    # A signal sent meanwhile must be heard before this becomes the answer.
    if _ends_the_run(run, turn):
        await run.hear_signals()
    else:
        await run.commit()


def _ends_the_run(run: Run, turn: Turn) -> bool:
    """Whether the run's last commit follows at once, with nothing slow and no user's code before it."""
    hooks = run.team.hooks
    has_more_to_do = hooks.output or hooks.answered or run.team.having(Capability.answered)
    return turn.id == MAIN_TURN and not has_more_to_do and not run.answers.shape(turn)


async def _journaled_request(run: Run, turn: Turn) -> tuple[Request, list[list[int]]]:
    """The request, and the ranges of history that it leaves out."""
    agent, shape = run.agent(turn), run.answers.shape(turn)
    specs = [tool.spec for tool in await offered_tools(run, turn)]
    tools = [{"name": s.name, "description": s.description, "parameters": s.parameters} for s in specs]
    preamble = [{"role": "system", "content": run.team.scrub(await agent.instructions(run.variables, shape))}]
    for capability in run.team.having(Capability.preamble):
        preamble += await capability.preamble(run, turn)

    window = agent.window
    room_for_reply = min(agent.llm.max_tokens or window // 8, window // 2)
    budget = window - room_for_reply - sum(map(tokens_in, preamble)) - tokens_in_text(to_json(tools).decode())
    for capability in run.team.having(Capability.make_room):
        await capability.make_room(run, turn, budget)
    messages = turn.shown
    left_out, stand_ins = _trim(run, turn, messages, budget)
    preamble += stand_ins
    preamble.sort(key=lambda message: message["role"] != "system")
    run.record(
        ModelAsked(
            turn=turn.id,
            agent=agent.name,
            preamble=None if preamble == turn.preamble else preamble,
            tools=None if tools == turn.tools else tools,
            left_out=left_out,
        )
    )
    await run.commit()
    tool_choice = _tool_choice(agent.llm.function_call, agent.name in turn.has_replied)
    request = Request(
        messages=assemble(preamble, messages, left_out),
        tools=specs,
        tool_choice=tool_choice if specs else None,
        output_schema=shape.schema if shape else None,
        agent=agent.name,
        seconds_left=run.team.config.limits.seconds - run.state.seconds,
        on_text=run.text_listener(turn),
        on_wait=partial(_note_wait, run, turn),
    )
    for capability in run.team.having(Capability.revise_request):
        await capability.revise_request(run, turn, request)
    return request, left_out


def _trim(
    run: Run, turn: Turn, messages: list[Message], budget: float
) -> tuple[list[list[int]], list[Message]]:
    """The ranges to leave out, and the messages in their place, which take room in their turn."""
    having, request = run.team.having, turn.last_request
    earliest = max([0, *(each.history_replaced(run, turn) for each in having(Capability.history_replaced))])
    replaced, taken = _count(ranges_before(earliest, request)) if earliest else 0, 0.0
    while True:
        left_out = ranges_to_leave_out(messages, request, budget - taken, earliest)
        stand_ins = [
            message for each in having(Capability.stand_in) for message in each.stand_in(run, turn, left_out)
        ]
        if (count := _count(left_out) - replaced) > 0:
            stand_ins.append(TRIM_MARK)
        if (needed := sum(map(tokens_in, stand_ins))) <= taken:
            break
        taken = needed
    if count > 0 and TRIM_MARK not in (turn.preamble or ()):
        agent = run.agent(turn)
        remedy = " `history: summarise` would keep what matters." if agent.config.history == "trim" else ""
        text = f"{agent.name}'s window is full, so {count} older messages are left out of the prompt.{remedy}"
        run.record(Noted(turn=turn.id, text=text))
    return left_out, stand_ins


def _count(ranges: list[list[int]]) -> int:
    return sum(end - first for first, end in ranges)


async def _note_wait(run: Run, turn: Turn, text: str) -> None:
    run.record(Noted(turn=turn.id, text=run.team.scrub(text)))
    await run.commit()


def _tool_choice(function_call: str | dict[str, Any] | None, has_replied: bool) -> str | None:
    """A forced choice lasts one call, or the agent could never answer."""
    assert not isinstance(function_call, dict)  # the schema has reduced it to a name
    return None if has_replied and function_call not in ("auto", "none") else function_call


def _as_message(run: Run, turn: Turn, reply: Reply) -> Message:
    message: Message = {"role": "assistant", "content": run.team.scrub(reply.text), "sender": turn.agent}
    if reply.truncated:
        message["truncated"] = True
    if reply.vendor:
        message["vendor"] = reply.vendor
    taken = {earlier.get("tool_call_id") for earlier in turn.history} if reply.calls else set()
    for call in reply.calls:
        usable = _USABLE_ID.fullmatch(call.id) and call.id not in taken and call.id not in run.state.calls
        call_id = call.id if usable else f"call_{run.new_id()}"
        taken.add(call_id)
        arguments = to_json(call.arguments, inf_nan_mode="null").decode()
        entry = {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(entry | {"vendor": call.vendor} if call.vendor else entry)
    return message
