"""Leaves runs to `retinue worker` processes."""

from retinue.journal.events import Status
from retinue.run.core.run import Run
from retinue.run.dispatch import Dispatcher
from retinue.run.runner import Runner
from retinue.serve.versions import Versions


class QueueEngine(Dispatcher):
    """This process holds no runs, so it has none to interrupt or wait for."""

    def __init__(self, versions: Versions) -> None:
        super().__init__(versions.config, versions.store)
        self._versions = versions

    async def accept(self, run: Run, runner: Runner) -> None:
        await self.submit(run)

    def is_queued(self, run_id: str) -> bool:
        return False

    async def halt(self, run_id: str, status: Status) -> bool:
        return status == "cancelled" and await self.cancel(run_id, self._versions.current.runner.team)

    async def drain(self) -> None:
        pass

    async def interrupt(self) -> None:
        pass
