"""The three things that a call may need a person for, and recording what the person decides."""

from typing import Any

from pydantic_core import to_jsonable_python

from retinue.errors import InputError, Refusal, ToolError
from retinue.journal.events import CallDecided, CallWaiting, WaitReason
from retinue.run.core.approval_conditions import why_approval_is_needed
from retinue.run.core.halt import Waiting
from retinue.run.core.recorder import Recorder
from retinue.run.core.run import Run
from retinue.run.core.state import CallState, Turn
from retinue.tools.arguments import ArgumentChecker
from retinue.tools.base import Context, Tool

_DENIALS: dict[WaitReason, str] = {
    "approval": "A person denied this call, so it did not run.",
    "unknown_outcome": "This call was interrupted. Its outcome is unknown: it may have had its effect.",
    "question": "The person chose not to answer.",
}
_EXPIRIES: dict[WaitReason, str] = _DENIALS | {
    "approval": "Nobody approved this call in time, so it did not run.",
    "question": "The person did not answer in time.",
}


class Denial(Refusal):
    """A person said no."""


class NotWaiting(InputError):
    """The run is not waiting for this decision."""


async def _never_runs(arguments: dict[str, Any], context: Context) -> str:
    raise AssertionError("the person's answer takes the place of this tool's result")


person_tool = Tool(
    name="ask_person",
    description="Ask the person a question and wait for the answer.",
    parameters={"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
    run=_never_runs,
)


async def await_approval(
    run: Run, turn: Turn, call: CallState, tool: Tool, arguments: dict[str, Any]
) -> str | None:
    """Returns the result that a person supplied, or None when the tool may run. Raises `Waiting` to ask."""
    if (asked := call.waiting) and not call.decision and asked.has_expired(run.clock()):
        run.record(CallDecided(turn=turn.id, call=call.id, approved=False, expired=True))
    if asked and (decision := call.decision):
        if not decision.approved:
            denial = (_EXPIRIES if decision.expired else _DENIALS)[asked.reason]
            raise Denial(f"{denial} {decision.reason}".strip())
        if decision.result is not None:
            return decision.result
        approved = asked.arguments if decision.arguments is None else tool.check(decision.arguments)
        if (approved, asked.version) == (run.team.redactor.value(arguments), tool.version):
            return None
    if (reason := _reason_to_wait(call, tool)) is None:
        return None
    if asked and not call.decision:
        raise Waiting
    remark: str | None = ""
    if reason == "approval":
        remark = await why_approval_is_needed(tool, arguments, run.context(turn, call.id))
    if remark is None:
        return None
    seconds = run.team.config.limits.waiting_seconds
    run.record(
        CallWaiting(
            turn=turn.id,
            call=f"{call.id}~{call.times_asked + 1}" if call.times_asked else call.id,
            agent=turn.agent,
            tool=tool.name,
            arguments=arguments,
            reason=reason,
            note=f"{tool.approval_note}\n{remark}".strip(),
            version=tool.version,
            parameters=None if reason == "question" else tool.parameters,
            expires_at=seconds and run.clock() + seconds,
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
    arguments: dict[str, Any] | None = None,
) -> list[CallWaiting]:
    """Store a decision on one call that a stopped run waits for, or else on each. Returns those decided."""
    chosen = _choose(run.state.pending, run.id, call, only_one=result is not None or arguments is not None)
    if not (chosen := [asked for asked in chosen if not asked.has_expired(run.clock())]):
        raise NotWaiting(
            f"The time to decide is over, so it is denied. `retinue resume {run.id}` continues the run."
        )
    if arguments is not None:
        if result is not None or not approved:
            raise InputError("Edited arguments are for a call that is to run. Give no result with them.")
        arguments = _checked_edit(chosen[0], arguments)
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
                arguments=arguments,
            )
        )
    await run.commit(sync=True)
    return chosen


def _checked_edit(asked: CallWaiting, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The gate checks them again, but by then a slip would have used up the call. None if nothing changed."""
    if asked.reason == "question":
        raise InputError("This is a question, which has no arguments to edit. Answer it with a result.")
    if not isinstance(arguments, dict):
        raise InputError('The arguments must be a JSON object, such as {"amount": 50}.')
    try:
        arguments = ArgumentChecker(asked.parameters or {})(to_jsonable_python(arguments))
    except (ToolError, ValueError) as error:
        cause = str(error).removesuffix(" Correct them and call again.")
        raise InputError(
            f"{cause} Give all of the arguments of {asked.tool}. The call still waits."
        ) from None
    return None if arguments == asked.arguments else arguments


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
