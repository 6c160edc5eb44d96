"""`Team`, the Python face of Retinue."""

import asyncio
import os
import warnings
from collections.abc import AsyncIterator, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar

from retinue.config.load import LoadedTeam, build_team, load_team
from retinue.journal.events import Event
from retinue.run.core.approval import decide
from retinue.run.core.result import Result, RunFailed
from retinue.run.core.run import Run
from retinue.run.runner import Runner
from retinue.tools.base import Content

T = TypeVar("T")


class Team:
    """Agents that work together. The keywords are the keys of a team file.

    A run starts the services and servers that it needs and stops them after.
    Inside `async with team:` they stay up between runs.
    """

    def __init__(self, **keys: Any) -> None:
        self._set_up(build_team(**keys))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], overlays: Iterable[Any] = (), settings: Iterable[str] = ()
    ) -> Self:
        """The team in a file. Overlays are paths or mappings; settings are `a.b=value`, as with --set."""
        team = cls.__new__(cls)
        team._set_up(load_team(path, overlays, settings))
        return team

    def _set_up(self, loaded: LoadedTeam) -> None:
        for warning in loaded.warnings:
            warnings.warn(warning, stacklevel=3)
        self._runner = Runner(loaded)
        self._held_open = AsyncExitStack()

    @property
    def name(self) -> str:
        return self._runner.config.name

    async def run(
        self,
        input: Content = "",
        *,
        session: str | None = None,
        context: dict[str, Any] | None = None,
        deps: Any = None,
        output: Any = None,
    ) -> Result:
        """Work until there is an answer or a person is needed. Raises `RunFailed` otherwise."""
        return await self._finish(
            await self._runner.begin(input, session=session, context=context, deps=deps, output=output)
        )

    def run_sync(
        self,
        input: Content = "",
        *,
        session: str | None = None,
        context: dict[str, Any] | None = None,
        deps: Any = None,
        output: Any = None,
    ) -> Result:
        return run_blocking(self.run(input, session=session, context=context, deps=deps, output=output))

    async def stream(
        self,
        input: Content = "",
        *,
        session: str | None = None,
        context: dict[str, Any] | None = None,
        deps: Any = None,
        output: Any = None,
    ) -> AsyncIterator[Event]:
        """Each event as it happens, ending in `RunStopped`. Closing the stream early interrupts the run."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        run = await self._runner.begin(input, session=session, context=context, deps=deps, output=output)
        run.listener, run.streams_text = events.put_nowait, True
        working = asyncio.create_task(self._finish(run))
        working.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await working
        finally:
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)

    async def resume(self, run_id: str, *, deps: Any = None, output: Any = None) -> Result:
        """Continue a run that waits, failed or was interrupted. No finished call is repeated."""
        return await self._finish(await self._runner.reopen(run_id, deps=deps, output=output))

    async def approve(self, run_id: str, call: str | None = None, *, result: str | None = None) -> None:
        """Let a waiting call run at the next `resume`. `result` takes its place, or answers a question."""
        await decide(self._runner.store, run_id, approved=True, call=call, result=result)

    async def deny(self, run_id: str, call: str | None = None, *, reason: str = "") -> None:
        """Refuse a waiting call. The model is told, with the reason, at the next `resume`."""
        await decide(self._runner.store, run_id, approved=False, call=call, reason=reason)

    async def _finish(self, run: Run) -> Result:
        result = await self._runner.drive(run)
        if result.status not in ("completed", "waiting"):
            raise RunFailed(result)
        return result

    async def __aenter__(self) -> Self:
        await self._held_open.enter_async_context(self._runner.team.at_work())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._held_open.aclose()


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but also where a loop is already running, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
