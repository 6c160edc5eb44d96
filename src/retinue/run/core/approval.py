"""The three things that a call may need a person for, and recording what the person decides."""

from typing import Any

from retinue.errors import InputError, Refusal
from retinue.journal.events import CallDecided, CallWaiting, WaitReason
from retinue.run.core.halt import Waiting
from retinue.run.core.recorder import Recorder
from retinue.run.core.run import Run
from retinue.run.core.state import CallState, Turn
from retinue.tools.base import Context, Tool

_DENIALS: dict[WaitReason, str] = {
    "approval": "A person denied this call, so it did not run.",
    "unknown_outcome": "This call was interrupted. Its outcome is unknown: it may have had its effect.",
    "question": "The person chose not to answer.",
}


class Denial(Refusal):
    """A person said no."""


class NotWaiting(InputError):
    """The run does not, or does no longer, wait for this decision."""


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
        if (asked.arguments, asked.version) == (run.team.redactor.value(arguments), tool.version):
            return None
    if (reason := _reason_to_wait(call, tool)) is None:
        return None
    if asked is None or decision:
        run.record(
            CallWaiting(
                turn=turn.id,
                call=f"{call.id}~{call.times_asked + 1}" if call.times_asked else call.id,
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
    run: Recorder,
    *,
    approved: bool,
    call: str | None = None,
    result: str | None = None,
    reason: str = "",
    by: str | None = None,
) -> list[CallWaiting]:
    """Store a decision on one call that a stopped run waits for, or else on each. Returns those decided."""
    chosen = _choose(run.state.pending, run.id, call, only_one=result is not None)
    for asked in chosen:
        if asked.reason == "question" and approved and result is None:
            question = asked.arguments["question"]
            raise InputError(f"{asked.agent} asked: {question}\nGive your answer with --result.")
    for asked in chosen:
        run.record(
            CallDecided(
                turn=asked.turn,
                step=asked.step,
                call=asked.call_id,
                approved=approved,
                result=result,
                reason=reason,
                by=by,
            )
        )
    await run.commit(sync=True)
    return chosen


def _choose(pending: list[CallWaiting], run_id: str, call: str | None, only_one: bool) -> list[CallWaiting]:
    if not pending:
        raise NotWaiting(
            f"Run {run_id} is not waiting for a decision. `retinue resume {run_id}` continues it."
        )
    matching = [asked for asked in pending if call in (None, asked.call)]
    if len(matching) == 1 or (matching and not only_one):
        return matching
    choices = "".join(f"\n  --call {asked.call}  {asked.tool} {asked.arguments}" for asked in pending)
    cause = f"has no waiting call '{call}'" if call else f"waits on {len(pending)} calls"
    raise NotWaiting(f"Run {run_id} {cause}. Choose one:{choices}")
