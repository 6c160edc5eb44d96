"""Asks the person at the terminal what a run waits for."""

import sys

from retinue.cli.progress import wait_in_words
from retinue.cli.terminal import say
from retinue.journal.store import Store
from retinue.run.core.approval import decide
from retinue.run.core.result import Result
from retinue.tools.functions import call_function

PROMPTS = {"approval": "Allow it? [y/n] ", "unknown_outcome": "Run it again? [y/n] ", "question": "> "}
ANSWERS = {"y": True, "yes": True, "n": False, "no": False}


async def read_line(prompt: str) -> str | None:
    """None at the end of input. It reads in a thread, so that Ctrl-C and the team's services still work."""
    if sys.stdin.isatty():
        print(prompt, end="", file=sys.stderr, flush=True)
    # Unbuffered, since a thread that holds the buffer's lock would hang the interpreter's exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        line: bytes = await call_function(stdin.readline)
    return line.decode(errors="replace").rstrip("\r\n") if line else None


async def ask_at_terminal(store: Store, result: Result) -> bool:
    """Whether the person decided everything, so that the run can go on."""
    for asked in result.pending:
        say(wait_in_words(asked), "yellow")
        is_question = asked.reason == "question"
        while (line := await read_line(PROMPTS[asked.reason])) is not None:
            if is_question or line.strip().lower() in ANSWERS:
                break
        else:
            return False
        approved = is_question or ANSWERS[line.strip().lower()]
        await decide(
            store, result.run_id, approved=approved, call=asked.call, result=line if is_question else None
        )
    return bool(result.pending)
