"""The three things that a call may need a person for, and recording what the person decides."""

import time
from dataclasses import replace
from typing import Any

from retinue.errors import InputError, Refusal
from retinue.journal.events import CallDecided, CallWaiting, WaitReason
from retinue.journal.store import Store
from retinue.run.core.halt import Waiting
from retinue.run.core.run import Run
from retinue.run.core.state import CallState, Turn, fold
from retinue.tools.base import Context, Tool

_DENIALS: dict[WaitReason, str] = {
    "approval": "A person denied this call, so it did not run.",
    "unknown_outcome": "This call was interrupted. Its outcome is unknown: it may have had its effect.",
    "question": "The person chose not to answer.",
}


class Denial(Refusal):
    """A person said no."""


async def _never_runs(arguments: dict[str, Any], context: Context) -> str:
    raise AssertionError("the person's answer takes the place of this tool's result")


person_tool = Tool(
    name="ask_person",
    description="Ask the person a question and wait for the answer.",
    parameters={"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
    run=_never_runs,
)


def await_approval(
    run: Run, turn: Turn, call: CallState, tool: Tool, arguments: dict[str, Any]
) -> str | None:
    """Returns the result that a person supplied, or None when the tool may run."""
    asked, decision = call.waiting, call.decision
    if asked and decision:
        if not decision.approved:
            raise Denial(f"{_DENIALS[asked.reason]} {decision.reason}".strip())
        if decision.result is not None:
            return decision.result
        if (asked.arguments, asked.version) == (arguments, tool.version):
            return None
    if (reason := _reason_to_wait(call, tool)) is None:
        return None
    if asked is None or decision:
        run.record(
            CallWaiting(
                turn=turn.id,
                call=call.id,
                agent=turn.agent,
                tool=tool.name,
                arguments=arguments,
                reason=reason,
                note=tool.approval_note,
                version=tool.version,
            )
        )
    raise Waiting


def _reason_to_wait(call: CallState, tool: Tool) -> WaitReason | None:
    if tool is person_tool:
        return "question"
    if call.started and not tool.idempotent:
        return "unknown_outcome"
    return "approval" if tool.approval else None


async def decide(
    store: Store,
    run_id: str,
    *,
    approved: bool,
    call: str | None = None,
    result: str | None = None,
    reason: str = "",
    by: str | None = None,
) -> list[CallWaiting]:
    """Decide one call that a stopped run waits for, or else each of them. Returns those decided."""
    lease = await store.claim(run_id)
    try:
        state = fold(await store.events(run_id))
        chosen = _choose(state.pending, run_id, call, only_one=result is not None)
        for asked in chosen:
            if asked.reason == "question" and approved and result is None:
                question = asked.arguments["question"]
                raise InputError(f"{asked.agent} asked: {question}\nGive your answer with --result.")
        decision = CallDecided(
            at=time.time(), call="", approved=approved, result=result, reason=reason, by=by
        )
        decisions = [
            replace(decision, seq=seq, turn=asked.turn, step=asked.step, call=asked.call)
            for seq, asked in enumerate(chosen, start=state.seq + 1)
        ]
        await store.append(lease, decisions, sync=True)
    finally:
        await store.release(lease)
    return chosen


def _choose(pending: list[CallWaiting], run_id: str, call: str | None, only_one: bool) -> list[CallWaiting]:
    if not pending:
        raise InputError(
            f"Run {run_id} is not waiting for a decision. `retinue resume {run_id}` continues it."
        )
    matching = [asked for asked in pending if call in (None, asked.call)]
    if len(matching) == 1 or (matching and not only_one):
        return matching
    choices = "".join(f"\n  --call {asked.call}  {asked.tool} {asked.arguments}" for asked in pending)
    cause = f"has no waiting call '{call}'" if call else f"waits on {len(pending)} calls"
    raise InputError(f"Run {run_id} {cause}. Choose one:{choices}")
