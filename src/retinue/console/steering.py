"""What a person can do to a run from the console."""

import asyncio
import logging
import time
from contextlib import suppress

from retinue.config.faults import ConfigError, Fault, Place
from retinue.config.overlays import Overlay
from retinue.config.reader import parse
from retinue.errors import InputError, RetinueError
from retinue.journal.events import RunStopped
from retinue.journal.store import RunHeld, Signal, Store
from retinue.run.core.approval import decide
from retinue.run.core.run import Run
from retinue.run.fork import fork
from retinue.run.runner import Runner, read_state
from retinue.run.stored import stored_team

logger = logging.getLogger("retinue.console")


class Steering:
    """Resumed and forked runs work in this process, or with a broker on the team's workers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._at_work: set[asyncio.Task[None]] = set()

    async def decide(self, run_id: str, call: str, approved: bool, result: str | None, reason: str) -> None:
        """The last decision that a run waits for also resumes it, if its team came from a file."""
        await self._status_if_unfinished(run_id)
        await decide(
            self._store, run_id, approved=approved, call=call, result=result, reason=reason, by="console"
        )
        state = await read_state(self._store, run_id)
        if state.definition and not state.pending:
            try:
                with suppress(RunHeld):  # whoever started it has been quicker
                    await self.resume(run_id)
            except InputError as error:
                raise InputError(
                    f"The decision is recorded, but the run cannot go on here. {error}"
                ) from None

    async def pause(self, run_id: str) -> None:
        if (status := await self._status_if_unfinished(run_id)) not in ("running", "queued"):
            raise InputError(f"Run {run_id} is {status}, so there is nothing to pause.")
        await self._store.signal(run_id, Signal("pause"))

    async def add_message(self, run_id: str, text: str) -> None:
        await self._status_if_unfinished(run_id)
        await self._store.signal(run_id, Signal("message", text))

    async def cancel(self, run_id: str) -> None:
        if await self._status_if_unfinished(run_id) in ("running", "queued"):
            await self._store.signal(run_id, Signal("cancel"))
            return
        # Nobody is there to heed a signal, and resuming the run to that end could first run a tool.
        lease = await self._store.claim(run_id)
        try:
            state = await read_state(self._store, run_id)
            if not state.is_finished:
                cancelled = RunStopped(seq=state.seq + 1, at=time.time(), status="cancelled")
                for total in ("steps", "input_tokens", "output_tokens", "cost", "unpriced", "seconds"):
                    setattr(cancelled, total, getattr(state, total))
                await self._store.append(lease, [cancelled])
        finally:
            await self._store.release(lease)

    async def resume(self, run_id: str) -> None:
        await self._status_if_unfinished(run_id)
        runner = Runner(await stored_team(self._store, run_id), self._store)
        if runner.config.broker is None:
            self._drive(runner, await runner.reopen(run_id))
            return
        from retinue.run.dispatch import Dispatcher

        async with Dispatcher(runner.config, self._store) as workers:
            await workers.resume(run_id)

    async def fork(self, run_id: str, after: int, overlay: str) -> str:
        runner = Runner(await stored_team(self._store, run_id, _overlays(overlay)), self._store)
        if runner.config.broker is None:
            self._drive(runner, run := await fork(runner, run_id, after))
            return run.id
        from retinue.run.dispatch import Dispatcher

        async with Dispatcher(runner.config, self._store) as workers:
            await workers.submit(run := await fork(runner, run_id, after))
        return run.id

    async def aclose(self) -> None:
        """Runs that are still at work here are interrupted, and can be resumed."""
        for task in self._at_work:
            task.cancel()
        await asyncio.gather(*self._at_work, return_exceptions=True)

    async def _status_if_unfinished(self, run_id: str) -> str:
        summary = await self._store.summary(run_id)
        if summary.kind != "run":
            raise InputError(f"{run_id} is a {summary.kind} run: it can be shown, but not steered.")
        if summary.status in ("completed", "cancelled"):
            raise InputError(f"Run {run_id} is already {summary.status}. Fork it to go another way.")
        return summary.status

    def _drive(self, runner: Runner, run: Run) -> None:
        async def drive() -> None:
            try:
                await runner.drive(run)
            except Exception as error:
                logger.error("Run %s: %s", run.id, error, exc_info=not isinstance(error, RetinueError))

        task = asyncio.create_task(drive())
        self._at_work.add(task)
        task.add_done_callback(self._at_work.discard)


def _overlays(text: str) -> list[Overlay]:
    """What was typed into the fork form: nothing, an overlay's YAML, or the path of an overlay file."""
    faults: list[Fault] = []
    node = parse(text, Place(origin="overlay"), faults)
    if faults:
        raise ConfigError(faults)
    if node.value is None:
        return []
    return [node.value if isinstance(node.value, str) else node]
