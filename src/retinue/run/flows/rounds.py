"""A discussion in rounds: agents speak in a fixed order, or as a policy chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from retinue.config.code import resolve
from retinue.config.schema import Session
from retinue.journal.events import Answered, FlowEnded, TurnBegan
from retinue.models.base import Message
from retinue.run.core.halt import Failure
from retinue.run.core.hooks import call_user_code
from retinue.run.core.loop import take_turn
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Content

DEFAULT_ROUNDS = 1
MAX_POLICY_ROUNDS = 100


@dataclass(frozen=True, slots=True)
class Contribution:
    """What one speaker said."""

    agent: str
    text: str
    output: Any = None
    """The answer in the agent's `output_schema`, or else its text."""


@dataclass(frozen=True, slots=True)
class Discussion:
    """What a turn policy or stop condition is shown."""

    input: Content
    contributions: Sequence[Contribution]
    context: dict[str, Any]


def is_discussion(session: Session) -> bool:
    return bool(
        session.turn_order or session.max_turns or session.policy or session.stop_on or session.stop_when
    )


async def discuss(run: Run) -> Answered:
    """Returns the last contribution, or the last ones joined when several agents spoke at once."""
    by_round: dict[int | None, list[Turn]] = {}
    for turn in run.state.top_turns:
        by_round.setdefault(turn.began.round, []).append(turn)
    said: list[Contribution] = []
    answers: list[Answered] = []
    number = 1
    while turns := by_round.get(number) or await _begin_turns(run, said, len(answers), number):
        await run.executor.run_all([partial(_contribute, run, turn) for turn in turns])
        answers = [turn.answer for turn in turns if turn.answer]
        said += [
            Contribution(turn.answer.agent, turn.answer.text, run.answers.value(turn))
            for turn in turns
            if turn.answer
        ]
        number += 1
    if not answers:
        raise Failure("The turn policy chose nobody to speak. It must return an agent's name at least once.")
    if len(answers) == 1:
        return answers[0]
    return Answered(agent=answers[-1].agent, text=_transcript(said[-len(answers) :]))


async def _contribute(run: Run, turn: Turn) -> None:
    await take_turn(run, turn)
    await run.commit()


async def _begin_turns(run: Run, said: list[Contribution], just_said: int, number: int) -> list[Turn]:
    discussion = Discussion(run.state.started.input, said, run.variables)
    session = run.team.config.session
    reason = await _reason_to_stop(session, discussion, just_said) if said else None
    speakers = [] if reason else await _next_speakers(run, discussion, number)
    if not speakers:
        has_rounds_left = session.policy and number <= (session.max_turns or MAX_POLICY_ROUNDS)
        run.record(FlowEnded(reason=reason or ("policy" if has_rounds_left else "max_turns")))
    turns = []
    for index, name in enumerate(speakers):
        turn_id = f"turn-{len(said) + index + 1}"
        messages = [_briefing(run, said, run.team.agent(name).name)]
        run.record(TurnBegan(turn=turn_id, agent=name, messages=messages, round=number))
        turns.append(run.state.turns[turn_id])
    return turns


async def _reason_to_stop(session: Session, discussion: Discussion, just_said: int) -> str | None:
    if session.stop_on and any(
        session.stop_on in said.text for said in discussion.contributions[-just_said:]
    ):
        return "stop_on"
    if session.stop_when and await call_user_code(resolve(session.stop_when), discussion):
        return "stop_when"
    return None


async def _next_speakers(run: Run, discussion: Discussion, number: int) -> list[str]:
    session = run.team.config.session
    if session.policy is None:
        order = session.turn_order or list(run.team.agents)
        open_ended = session.stop_on or session.stop_when
        rounds = session.max_turns or (MAX_POLICY_ROUNDS if open_ended else DEFAULT_ROUNDS)
        return [order[(number - 1) % len(order)]] if number <= rounds * len(order) else []
    if number > (session.max_turns or MAX_POLICY_ROUNDS):
        return []
    chosen = await call_user_code(resolve(session.policy), discussion)
    if not isinstance(chosen, list | tuple):
        chosen = [chosen] if chosen else []
    return [str(getattr(speaker, "name", speaker)) for speaker in chosen]


def _briefing(run: Run, said: list[Contribution], speaker: str) -> Message:
    """The input, which always stays in view, and the latest contributions."""
    shown = run.team.config.session.context_messages
    recent = said[-shown:] if shown else []
    if len(recent) < shown:
        recent = (_earlier_contributions(run.state.history) + recent)[-shown:]
    request = run.state.started.input
    text = f"The discussion so far:\n\n{_transcript(recent)}\n\nIt is your turn, {speaker}." if recent else ""
    if isinstance(request, list):
        return {"role": "user", "content": [*request, {"type": "text", "text": text}] if text else [*request]}
    return {"role": "user", "content": "\n\n".join(filter(None, [request, text])) or f"Begin, {speaker}."}


def _earlier_contributions(history: list[Message]) -> list[Contribution]:
    return [
        Contribution(message.get("sender") or message["role"], message["content"])
        for message in history
        if message["role"] != "tool" and "tool_calls" not in message and isinstance(message["content"], str)
    ]


def _transcript(contributions: Sequence[Contribution]) -> str:
    # Indenting keeps a speaker from passing off a line as someone else's.
    return "\n\n".join(f"{said.agent}: " + said.text.replace("\n", "\n  ") for said in contributions)
