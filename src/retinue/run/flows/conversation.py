"""A conversation: one agent answers, or hands off to one who does."""

from retinue.journal.events import Answered, TurnBegan
from retinue.run.core.answers import MAIN_TURN
from retinue.run.core.loop import take_turn
from retinue.run.core.run import Run


async def converse(run: Run) -> Answered:
    if MAIN_TURN not in run.state.turns:
        state, agents = run.state, run.team.agents
        agent = state.last_agent if state.last_agent and state.last_agent in agents else next(iter(agents))
        request = {"role": "user", "content": state.started.input or "Begin."}
        messages = [request] if state.started.input or not state.started.history else []
        run.record(TurnBegan(turn=MAIN_TURN, agent=agent, messages=messages, sees_history=True))
    return await take_turn(run, run.state.turns[MAIN_TURN])
