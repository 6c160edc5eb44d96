"""Asks the person at the terminal what a run waits for."""

import asyncio
import sys
import time
from contextlib import suppress

from retinue.cli.progress import wait_in_words
from retinue.cli.terminal import login_name, say
from retinue.journal.events import CallWaiting
from retinue.journal.store import RunHeld
from retinue.run.core.approval import NotWaiting
from retinue.run.core.result import Result
from retinue.run.service import RunService
from retinue.tools.functions import call_function

PROMPTS = {"approval": "Allow it? [y/n] ", "unknown_outcome": "Run it again? [y/n] ", "question": "> "}
ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
POLL_SECONDS = 0.3

_reading: list[asyncio.Task[bytes]] = []
"""A read cannot be taken back, so one that nobody waits for any more serves the next prompt."""


async def read_line(prompt: str) -> str | None:
    """None at the end of input. It reads in a thread, so that Ctrl-C and the team's services still work."""
    if sys.stdin.isatty():
        print(prompt, end="", file=sys.stderr, flush=True)
    if not _reading or _reading[0].done():  # what was typed for an earlier prompt does not answer this one
        _reading[:] = [asyncio.create_task(call_function(_read_stdin))]
    line = await asyncio.shield(_reading[0])
    return line.decode(errors="replace").rstrip("\r\n") if line else None


async def ask_at_terminal(service: RunService, result: Result) -> bool:
    """Whether everything has been decided, here or elsewhere, so that the run can go on."""
    for asked in (await service.read(result.run_id)).pending:
        say(wait_in_words(asked), "yellow")
        answer = asyncio.create_task(_answer_to(asked))
        try:
            while not answer.done() and await _still_waits(service, result.run_id, asked):
                await asyncio.wait([answer], timeout=POLL_SECONDS)
            if answer.done() and answer.result() is None:
                return False
            with suppress(NotWaiting, RunHeld):
                if answer.done() and (line := answer.result()) is not None:
                    text = line if asked.reason == "question" else None
                    approved = text is not None or ANSWERS[line.strip().lower()]
                    await service.decide(
                        result.run_id, approved=approved, call=asked.call, result=text, by=login_name()
                    )
                    continue
            is_late = asked.has_expired(time.time())
            say(
                "\nThe time to decide is over." if is_late else "\nThat has been decided elsewhere.", "yellow"
            )
        finally:
            answer.cancel()
    return bool(result.pending)


async def _answer_to(asked: CallWaiting) -> str | None:
    while (line := await read_line(PROMPTS[asked.reason])) is not None:
        if asked.reason == "question" or line.strip().lower() in ANSWERS:
            break
    return line


async def _still_waits(service: RunService, run_id: str, asked: CallWaiting) -> bool:
    pending = (await service.read(run_id)).pending
    return any(each.call == asked.call for each in pending) and not asked.has_expired(time.time())


def _read_stdin() -> bytes:
    # Unbuffered, since a thread that holds the buffer's lock would hang the interpreter's exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        return stdin.readline()
