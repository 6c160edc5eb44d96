"""`Team`, the Python face of Retinue."""

import asyncio
import os
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack
from uuid import UUID

from retinue.config.load import LoadedTeam, build_team, load_team
from retinue.config.schema.team import TeamKeywords
from retinue.errors import InputError
from retinue.journal.events import CallWaiting, Event, Noted, RunStopped, Status
from retinue.journal.store import Rating, RunFilter, RunSummary
from retinue.models.base import Message
from retinue.run.blocking import run_blocking
from retinue.run.core.admission import as_name
from retinue.run.core.result import Output, OutputType, Result, RunFailed
from retinue.run.runner import DEPS_MISSING, Runner
from retinue.run.service import RunService
from retinue.run.statuses import CAN_BE
from retinue.run.stored import CODE_CHANGED
from retinue.tools.base import Content

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from retinue.serve.identity import Identify


class RunKeys(TypedDict, total=False):
    """What `run`, `run_sync`, `stream` and `start` take beside the input."""

    session: str | int | UUID | None
    """Names a conversation. Its runs take turns, and each sees the ones before."""
    user: str | int | UUID | None
    """The end user. Sessions and memory are separate for each."""
    context: dict[str, Any] | None
    """Context variables, as JSON."""
    history: Sequence[Message]
    """Earlier messages, for a conversation that the caller keeps itself."""
    deps: Any
    """Live objects for tools and hooks, in place of what the team's `deps` would make. Never stored."""


class Team:
    """Agents that work together. The keywords are the keys of a team file.

    A run starts the services and servers that it needs and stops them after.
    Inside `async with team:` they stay up between runs.
    """

    def __init__(self, **keys: Unpack[TeamKeywords]) -> None:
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
        self._service = RunService(self._runner.store, self._runner)
        self._held_open = AsyncExitStack()

    @property
    def name(self) -> str:
        return self._runner.config.name

    async def run(
        self, input: Content = "", *, output: OutputType[Output] = None, **keys: Unpack[RunKeys]
    ) -> Result[Output]:
        """Work until there is an answer or a person is needed. Raises `RunFailed` otherwise.

        `output` is the type that the answer must have: a pydantic model, or any type that pydantic knows.
        """
        return _unless_failed(await self._service.run(input, output=output, **_checked(keys)))

    def run_sync(
        self, input: Content = "", *, output: OutputType[Output] = None, **keys: Unpack[RunKeys]
    ) -> Result[Output]:
        """As `run`, from code that is not async."""
        return run_blocking(self.run(input, output=output, **keys))

    def stream(
        self,
        input: Content = "",
        *,
        output: OutputType[Any] = None,
        resume: str | None = None,
        **keys: Unpack[RunKeys],
    ) -> AsyncIterator[Event]:
        """Each event as it happens, ending in a `RunStopped` whose `result` has the typed answer.

        Closing the stream early interrupts the run.
        With `resume`, a run's id, that run goes on, and only `deps` and `output` apply.
        """
        if resume is None:
            return _streamed(partial(self._service.run, input, output=output, **_checked(keys)))
        if input or keys.keys() - {"deps"}:
            raise InputError("A resumed run has its input already. Give `resume` only `deps` and `output`.")
        return _streamed(partial(self._service.resume, resume, deps=keys.get("deps"), output=output))

    async def start(
        self, input: Content = "", *, output: OutputType[Any] = None, **keys: Unpack[RunKeys]
    ) -> str:
        """Store a new run and return its id. It works in this event loop, or on workers with a `broker`."""
        return await self._service.start(input, output=output, streams_text=True, **_checked(keys))

    async def follow(self, run_id: str, after: int = 0) -> AsyncIterator[Event]:
        """A run's events with `seq` above `after`, as they happen, until it stops."""
        async with aclosing(self._service.follow(run_id, after)) as events:
            async for event in events:
                yield event

    async def result(self, run_id: str, *, output: OutputType[Output] = None) -> Result[Output]:
        """Wait until a run stops, and return it with whatever status it has."""
        self._runner.team.ask_for_type(run_id, output)
        return await self._service.result(run_id, typed=True)

    async def resume(
        self, run_id: str, *, deps: Any = None, output: OutputType[Output] = None
    ) -> Result[Output]:
        """Continue a run that waits, failed or was interrupted. No finished call is repeated."""
        resumed = await self._service.resume(run_id, deps=deps, output=output, listener=_warn_of_differences)
        return _unless_failed(resumed)

    async def approve(
        self,
        run_id: str,
        call: str | None = None,
        *,
        result: str | None = None,
        arguments: dict[str, Any] | None = None,
        by: str | None = None,
    ) -> None:
        """Let a waiting call run at the next `resume`.

        Args:
            run_id: The run that waits.
            call: Which of its calls. Without it, each one that waits.
            result: Takes the place of running the tool, or answers a question.
            arguments: Take the place of all of the call's own, and pass the same checks and hooks.
            by: Who decided, for the journal.
        """
        decided = await self._service.decide(
            run_id, approved=True, call=call, result=result, arguments=arguments, by=as_name("by", by)
        )
        _warn_of_changed_code(decided)

    async def deny(
        self, run_id: str, call: str | None = None, *, reason: str = "", by: str | None = None
    ) -> None:
        """Refuse a waiting call. The model is told, with the reason, at the next `resume`."""
        await self._service.decide(run_id, approved=False, call=call, reason=reason, by=as_name("by", by))

    async def cancel(self, run_id: str) -> None:
        """End a run for good, wherever it is at work. No tool starts after this. A finished run stays."""
        await self._service.cancel(run_id)

    async def feedback(self, run_id: str, *, good: bool, note: str = "", expected: Any = None) -> None:
        """Store a judgement of a run, in place of any before. `retinue cases` turns such runs into cases.

        Args:
            run_id: The run that is judged.
            good: Whether its answer was good.
            note: What was right or wrong, which judges and `retinue improve` read.
            expected: What a right answer holds, as text or JSON.
        """
        await self._service.feedback(run_id, good=good, note=note, expected=expected)

    async def forget(
        self, *, user: str | int | UUID | None = None, session: str | int | UUID | None = None
    ) -> int:
        """Erase what this team has stored of a user, or of one session. Returns how many runs went.

        That is runs and their forks, feedback, memory, copies in experiments, and a user's sign-ins.
        """
        from retinue.forgetting import forget

        user, session = as_name("user", user), as_name("session", session)
        return await forget(self._service, user=user, session=session, team=self.name)

    async def runs(
        self,
        *,
        status: Status | None = None,
        user: str | int | UUID | None = None,
        session: str | int | UUID | None = None,
        agent: str | None = None,
        tool: str | None = None,
        tool_failed: bool | None = None,
        feedback: Rating | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        search: str | None = None,
        limit: int = 100,
    ) -> list[RunSummary]:
        """The team's runs that match all that is given, newest first."""
        if status not in (None, *CAN_BE):
            raise InputError(f"There is no status '{status}'. The statuses are {', '.join(CAN_BE)}.")
        where = RunFilter(
            kind="run",
            team=self.name,
            status=status,
            user=as_name("user", user),
            session=as_name("session", session),
            agent=agent,
            tool=tool,
            tool_failed=tool_failed,
            feedback=feedback,
            since=since.timestamp() if since else None,
            until=until.timestamp() if until else None,
            text=search,
        )
        return await self._service.runs(where, limit)

    def asgi(self, *, user: "Identify | None" = None, approver: "Identify | None" = None) -> "ASGIApp":
        """What `retinue serve` offers, as an app to mount in your own.

        Args:
            user: Given the Starlette request, returns who is signed in, or None to refuse it.
                A user reaches only their own runs, and cannot approve.
            approver: Likewise, returns the name of someone who may approve anyone's calls, or None.
        """
        from retinue.serve.identity import HostApp
        from retinue.serve.mounted import MountedApp

        return MountedApp(self._runner.loaded, HostApp(user, approver))

    async def __aenter__(self) -> Self:
        await self._held_open.enter_async_context(self._runner.team.at_work())
        self._held_open.push_async_callback(self._service.aclose)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._held_open.aclose()


def _checked(keys: RunKeys) -> dict[str, Any]:
    if unknown := keys.keys() - RunKeys.__annotations__.keys():
        known = ", ".join(RunKeys.__annotations__)
        raise TypeError(f"A run takes no '{min(unknown)}'. It takes {known} and output.")
    return dict(keys)


def _unless_failed(result: Result) -> Result:
    if result.status not in ("completed", "waiting", "paused"):
        raise RunFailed(result)
    return result


async def _streamed(work: Callable[..., Awaitable[Result]]) -> AsyncIterator[Event]:
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    working = asyncio.ensure_future(work(listener=events.put_nowait, streams_text=True))
    working.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while event := await events.get():
            _warn_of_differences(event)
            if isinstance(event, RunStopped) and event.status != "queued":
                await asyncio.wait([working])
                event.result = None if working.exception() else working.result()
            yield event
        _unless_failed(await working)
    finally:
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)


def _warn_of_differences(event: Event) -> None:
    if isinstance(event, Noted) and event.text == DEPS_MISSING:
        warnings.warn(event.text, stacklevel=1)


def _warn_of_changed_code(decided: list[CallWaiting]) -> None:
    if decided[0].note.endswith(CODE_CHANGED):
        warnings.warn(decided[0].note.splitlines()[-1], stacklevel=3)
