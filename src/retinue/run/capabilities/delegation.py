"""Delegation: an agent asks another, which works in a turn of its own, and gets the answer back."""

from functools import partial
from typing import Any

from retinue.config.schema.agent import DELEGATION_PREFIX
from retinue.errors import ToolError
from retinue.journal.events import DELEGATE_TURN, TurnBegan
from retinue.run.core.capability import Capability
from retinue.run.core.loop import take_turn
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Context, Tool

MAX_DEPTH = 16

REQUEST = {
    "type": "object",
    "properties": {"request": {"type": "string", "description": "All it needs: it sees nothing else."}},
    "required": ["request"],
}


class Delegation(Capability):
    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        delegates = [
            run.guests.get(name) or run.team.agents.get(name) for name in run.agent(turn).config.delegates
        ]
        return [
            Tool(
                name=DELEGATION_PREFIX + agent.name,
                description=f"Ask {agent.name} and get its answer. {agent.config.role}".strip(),
                parameters=REQUEST,
                run=partial(_ask, run, turn, agent.name),
                idempotent=True,  # running it again continues the delegate's turn from the journal
                timeout=None,
                examples=tuple(agent.config.examples),
            )
            for agent in delegates
            if agent
        ]


async def _ask(run: Run, asker: Turn, name: str, arguments: dict[str, Any], context: Context) -> str:
    if len(asker.delegators) >= MAX_DEPTH:
        raise ToolError(f"Delegation is already {MAX_DEPTH} agents deep. Answer with what you have.")
    turn_id = DELEGATE_TURN + context.call_id
    if turn_id not in run.state.turns:
        request = {"role": "user", "content": arguments["request"]}
        run.record(TurnBegan(turn=turn_id, agent=name, messages=[request], parent=asker.id))
    return (await take_turn(run, run.state.turns[turn_id])).text
