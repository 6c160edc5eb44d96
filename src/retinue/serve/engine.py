"""Where accepted runs are worked on: in this process, or by workers. The endpoints cannot tell which."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from retinue.journal.events import Event, Status
from retinue.run.core.result import Result
from retinue.run.core.run import Run
from retinue.run.runner import Runner
from retinue.serve.local import LocalEngine
from retinue.serve.versions import Versions


class Engine(Protocol):
    @property
    def is_connected(self) -> bool: ...

    async def backlog(self) -> int:
        """How many runs are at work or wait for their turn."""

    async def accept(self, run: Run, runner: Runner) -> None:
        """On return the run is stored. Raises `RunExists`."""

    async def resume(self, run_id: str) -> None:
        """Let a stopped run go on, with the team that it began with. Raises `RunHeld`."""

    async def result(self, run_id: str) -> Result:
        """Wait until the run has ended or needs a person."""

    def follow(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """The events with `seq` above `after`, as they happen, up to that same point."""

    async def halt(self, run_id: str, status: Status) -> bool:
        """Stop a run wherever it is. False if this engine did not have it."""

    # The rest is about the runs that this process holds.

    def is_queued(self, run_id: str) -> bool: ...

    async def drain(self) -> None: ...

    async def interrupt(self) -> None: ...


@asynccontextmanager
async def open_engine(versions: Versions) -> AsyncIterator[Engine]:
    if versions.config.broker is None:
        yield LocalEngine(versions)
        return
    from retinue.serve.queued import QueueEngine

    async with QueueEngine(versions) as engine:
        yield engine
