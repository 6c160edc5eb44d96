"""Holds any flow to the output type that the caller asked for."""

from contextlib import suppress

from retinue.journal.events import Answered, TurnBegan
from retinue.run.core.answers import MAIN_TURN, OUTPUT_TURN
from retinue.run.core.loop import take_turn
from retinue.run.core.run import Run


async def in_asked_type(run: Run, answer: Answered) -> Answered:
    """A flow's answer in the type that the caller asked for with `output=`, if any.

    Only a conversation knows beforehand which turn is its last. After another flow, an answer that does
    not fit as it is goes back to the agent who gave it, to be restated.
    """
    if run.answers.asked is None or answer.turn == MAIN_TURN:
        return answer
    if OUTPUT_TURN not in run.state.turns:
        agent = answer.agent if answer.agent in run.team.agents else next(iter(run.team.agents))
        request = {"role": "user", "content": f"Restate this as your final answer:\n\n{answer.text}"}
        run.record(TurnBegan(turn=OUTPUT_TURN, agent=agent, messages=[request]))
        with suppress(ValueError):
            run.record(run.answers.adopted(run.state.turns[OUTPUT_TURN], answer))
    turn = run.state.turns[OUTPUT_TURN]
    return turn.answer or await take_turn(run, turn)
