"""Sends a model back to try again, and fails the run with the cause when that does not help.

A nudge is a message to the model, journaled as `MessageAdded` with its cause.
"""

import re

from retinue.errors import Retry
from retinue.journal.events import CallEnded, MessageAdded
from retinue.models.base import Request
from retinue.models.history import text_of
from retinue.run.core.capability import Capability
from retinue.run.core.halt import Failure
from retinue.run.core.run import Run
from retinue.run.core.state import Turn

REPEATS_BEFORE_A_NUDGE = 2
"""One repeat is often meant, as when tests are run again after an edit."""
WAITING_SECONDS = 1
"""A call that takes this long may be a wait."""

_POLLING_TOOL = re.compile(r"poll|wait|sleep|status|progress|ready|until|pending|done|finish", re.IGNORECASE)
_UNFINISHED = re.compile(
    r"pending|running|queue|wait|progress|processing|working|building|starting|busy|\bstill\b|\byet\b|later"
    r"|not.(ready|done|finished|complete)|\bfalse\b|^\W*(no|none|null|\d+ ?%)\W*$",
    re.IGNORECASE,
)


class Nudge(Retry):
    """A `Retry` that Retinue raises itself, with other words for the user than for the model."""

    def __init__(self, message: str, *, cause: str, failure: str) -> None:
        """`cause` is a word for the journal. `failure` says, after the agent's name, what it did wrong."""
        super().__init__(message)
        self.cause = cause
        self.failure = failure


def send_back(run: Run, turn: Turn, retry: Retry) -> None:
    """Rejects the turn's draft answer, and tells the model why."""
    if turn.corrections >= run.team.config.limits.retries:
        failure = retry.failure if isinstance(retry, Nudge) else f"gave no answer that was accepted: {retry}"
        raise _given_up(run, turn, failure)
    _nudge(run, turn, str(retry) or "Try again.", retry.cause if isinstance(retry, Nudge) else "retry")


def schema_nudge(fault: ValueError) -> Nudge:
    return Nudge(
        f"That answer does not fit the schema: {fault}. Answer again, with the JSON alone.",
        cause="schema",
        failure=f"gave no answer that fits its output schema: {fault}",
    )


class Nudges(Capability):
    """Notices an empty reply, an answer before a required call, and calls that get nowhere."""

    async def check_answer(self, run: Run, turn: Turn, text: str) -> None:
        if choice := _unmet_choice(run, turn):
            wanted = "one of your tools" if choice == "required" else choice
            raise Nudge(
                f"Do not answer yet. First call {wanted}.",
                cause="required_tool",
                failure=f"answered without the call that `function_call: {choice}` requires",
            )
        if not text.strip() and turn.draft and not turn.draft["content"].strip():  # A hook may blank one.
            raise Nudge(
                "Your reply was empty. Give your answer to the request.",
                cause="empty",
                failure="gave an empty reply",
            )

    async def before_request(self, run: Run, turn: Turn) -> None:
        if turn.messages and turn.messages[-1]["role"] == "tool":
            _check_retries(run, turn)
            _check_repeats(run, turn)

    async def revise_request(self, run: Run, turn: Turn, request: Request) -> None:
        if turn.messages and turn.messages[-1].get("nudge") == "required_tool":
            request.tool_choice = _unmet_choice(run, turn)


def _unmet_choice(run: Run, turn: Turn) -> str | None:
    """The agent's forced choice, if it could have made that call and has not. Some servers ignore it."""
    choice = run.agent(turn).llm.function_call
    if not isinstance(choice, str) or choice in ("auto", "none"):
        return None
    offered = [tool["name"] for tool in turn.tools or () if choice in ("required", tool["name"])]
    called = {tool for agent, tool in turn.progress.called if agent == turn.agent}
    is_met = bool(called) if choice == "required" else choice in called
    return choice if offered and not is_met else None


def _check_retries(run: Run, turn: Turn) -> None:
    for result in turn.progress.last_results:
        if result.retry and turn.progress.retries[result.tool] > run.team.config.limits.retries:
            why = text_of(result.content).partition(": ")[2]
            raise _given_up(run, turn, f"made no call to {result.tool} that was accepted: {why}")


def _check_repeats(run: Run, turn: Turn) -> None:
    repeats = turn.progress.repeats
    if (nudges := len(repeats) - REPEATS_BEFORE_A_NUDGE) < 0:
        return
    results = [result for reply in repeats[-REPEATS_BEFORE_A_NUDGE:] for result in reply]
    names = " and ".join(dict.fromkeys(result.tool for result in results))
    said = f"You have called {names} again with the same arguments, and got the same result."
    if any(_may_be_polling(turn, result) for result in results):
        if nudges == 0:
            _nudge(run, turn, f"{said} Call again only if you are waiting for it to change.", "repeat")
    elif nudges < run.team.config.limits.retries:
        _nudge(run, turn, f"{said} Use that result, try something else, or say what stops you.", "repeat")
    else:
        failure = f"keeps calling {names} with the same arguments and getting the same result"
        raise _given_up(run, turn, failure, "If the tool is meant to be polled, say so in its description.")


def _may_be_polling(turn: Turn, result: CallEnded) -> bool:
    """Errs towards yes: a loop that is taken for polling still ends at `limits.steps`."""
    if _UNFINISHED.search(text_of(result.content)[:2000]):
        return True
    described = (tool["description"] for tool in turn.tools or () if tool["name"] == result.tool)
    sounds_so = _POLLING_TOOL.search(f"{result.tool} {next(described, '')}")
    return result.outcome == "ok" and (bool(sounds_so) or result.seconds >= WAITING_SECONDS)


def _nudge(run: Run, turn: Turn, text: str, cause: str) -> None:
    message = {"role": "user", "content": run.team.scrub(text), "nudge": cause}
    run.record(MessageAdded(turn=turn.id, message=message))


def _given_up(run: Run, turn: Turn, failure: str, advice: str = "") -> Failure:
    limit = f"It has had the {run.team.config.limits.retries} more tries that limits.retries allows."
    return Failure(run.team.scrub(f"{turn.agent} {failure.rstrip('.')}. {limit} {advice}".strip()))
