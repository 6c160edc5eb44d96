"""Runs whose workers keep dying.

A dying worker takes all of its runs with it, so a count of deaths cannot tell which was to blame.
A suspect is therefore driven in a process of its own, and set aside only if that dies too.
"""

import asyncio
import json
import math
import signal
import sys
from contextlib import aclosing, suppress
from typing import Any

from retinue.config.load import restore_team
from retinue.errors import RetinueError
from retinue.journal.events import CallEnded, Event, ModelReplied, RunResumed, RunStopped
from retinue.journal.postgres import PostgresStore
from retinue.journal.store import Lease
from retinue.run.blocking import run_until_signalled
from retinue.run.core.run import Run
from retinue.run.core.sessions import read_state
from retinue.run.core.state import RunState
from retinue.run.runner import Runner
from retinue.run.service import RunService

DEATHS_OF_A_SUSPECT = 2
MAX_DEATHS = 5
"""Reached by a run that brings down more than its own process, such as the whole container."""
MAX_ALONE_AT_ONCE = 4


def count_deaths(events: list[Event]) -> int:
    """How many workers in a row have died with this run at the same step."""
    deaths = 0
    for event in events:
        match event:
            case RunResumed():
                deaths += 1
            case ModelReplied() | CallEnded():
                deaths = 1
            case RunStopped():
                deaths = 0
    return deaths


def cause_of_death(state: RunState, deaths: int, exit_status: int | None = None) -> str:
    tools = sorted({call.tool for call in state.calls.values() if call.started and not call.ended})
    place = f"in the tool {', '.join(tools)}" if tools else f"outside any tool, after {state.steps} steps"
    cause = f"The run was set aside: {deaths} workers died while it was {place}."
    if exit_status is not None:
        ending = f"exit status {exit_status}"
        if exit_status < 0:
            ending = f"signal {-exit_status} ({signal.strsignal(-exit_status)})"
        cause += f" Run in a process of its own, it ended that with {ending}."
    return f"{cause} Fix the cause, then resume it."


async def drive_alone(url: str, definition: dict[str, Any], lease: Lease) -> int:
    """Drive a run in a child process, under this process's lease. Returns the child's exit status."""
    command = [sys.executable, "-P", "-X", "faulthandler", "-m", __name__]
    child = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.PIPE, start_new_session=True
    )
    try:
        await child.communicate(json.dumps([url, definition, lease.run_id, lease.epoch]).encode())
    finally:
        if child.returncode is None:
            child.terminate()
        exit_status = await child.wait()
    return exit_status


async def _drive(url: str, definition: dict[str, Any], run_id: str, epoch: int) -> None:
    async with aclosing(PostgresStore(url, reconnect_timeout=math.inf)) as store:
        runner = Runner(restore_team(definition), store)
        run = Run(runner.team, store, Lease(run_id, epoch), await read_state(store, run_id))
        await RunService(store).local.drive(runner, run, if_cancelled="queued")


def _main() -> None:
    try:
        with suppress(KeyboardInterrupt):
            run_until_signalled(_drive(*json.load(sys.stdin)))
    except RetinueError as error:  # no death, so the run is tried again unless it has failed
        print(error, file=sys.stderr)


if __name__ == "__main__":
    _main()
