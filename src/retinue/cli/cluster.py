"""`worker`."""

import asyncio
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli import options
from retinue.cli.shutdown import SaidLog, StopSignals
from retinue.cli.terminal import say

if TYPE_CHECKING:
    from retinue.config.load import LoadedTeam


def worker(
    team: options.TeamArgument,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    grace: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long runs in hand may go on after SIGTERM.")
    ] = 25,
) -> None:
    """Work on a team's queued runs until SIGTERM or Ctrl-C. Start as many workers as you need."""
    logger = logging.getLogger("retinue")
    logger.addHandler(SaidLog())
    logger.setLevel(logging.INFO)
    asyncio.run(_work(options.load(team, overlays, settings), grace))


async def _work(loaded: "LoadedTeam", grace: float) -> None:
    from retinue.run.workers.worker import Worker

    async with Worker(loaded) as worker:
        signals = StopSignals()
        say(
            f"Working for {loaded.config.name}, up to {worker.concurrency} runs at once. "
            f"Journal: {worker.store.link.place}. Queue: {worker.queue.stream} at {worker.queue.place}."
        )
        await signals.next()
        say(f"Stopping. Runs in hand have {grace:g} s; a second signal hands them back at once.")
        await signals.allow(worker.drain, grace)
