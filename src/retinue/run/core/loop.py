"""The loop. Each pass reads the turn's state and does the one thing that it calls for.

All progress is recorded as events, so the same code starts a turn and resumes one.
"""

from functools import partial

from retinue.errors import Retry
from retinue.journal.events import Answered, HandedOff, MessageAdded, SignalHeeded
from retinue.models.base import Message
from retinue.run.core.asking import ask_model
from retinue.run.core.capability import Capability
from retinue.run.core.executor import Executor
from retinue.run.core.gate import next_calls, pass_gate
from retinue.run.core.halt import Failure, Waiting
from retinue.run.core.hooks import apply_hooks, call_user_code
from retinue.run.core.limits import check_limits
from retinue.run.core.nudges import schema_nudge, send_back
from retinue.run.core.run import Run
from retinue.run.core.state import Turn


async def take_turn(run: Run, turn: Turn, executor: Executor | None = None) -> Answered:
    """Work until the turn has its answer. `executor` orders this turn's calls in place of the run's own."""
    while turn.answer is None:
        if turn.calls:
            calls = await next_calls(run, turn)
            await (executor or run.executor).run_all([partial(pass_gate, run, turn, call) for call in calls])
        elif turn.handoff:
            run.record(HandedOff(turn=turn.id, agent=turn.agent, to=turn.handoff))
        elif (text := run.message_for(turn)) is not None:
            run.record(SignalHeeded(turn=turn.id, signal="message"))
            run.record(MessageAdded(turn=turn.id, message={"role": "user", "content": text}, source="person"))
        elif run.is_pause_asked:
            raise Waiting
        elif turn.draft:
            try:
                await _accept(run, turn, turn.draft)
            except Retry as retry:
                run.record_variables()
                send_back(run, turn, retry)
        else:
            check_limits(run, turn)
            await ask_model(run, turn)
    for capability in run.team.having(Capability.answered):
        await capability.answered(run, turn)
    return turn.answer


async def _accept(run: Run, turn: Turn, draft: Message) -> None:
    text = draft["content"]
    if hooks := run.team.hooks.output:
        text = await apply_hooks(hooks, text, run.context(turn))
        if not isinstance(text, str):
            raise Failure(f"An output hook returned {text!r:.50}. Return text or None, or raise Refusal.")
        run.record_variables()
    for capability in run.team.having(Capability.check_answer):
        await capability.check_answer(run, turn, text)
    try:
        answer = run.answers.validated(turn, text)
    except ValueError as fault:
        raise schema_nudge(fault) from None
    for hook in run.team.hooks.answered:
        await call_user_code(hook, text, run.context(turn))
        run.record_variables()
    answer.truncated = "truncated" in draft
    for capability in run.team.having(Capability.revise_answer):
        capability.revise_answer(run, turn, answer)
    run.record(answer)
