"""What a caller can do with runs, whichever protocol it speaks, and whose runs it can do it to."""

import asyncio
import hashlib
import json
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from retinue.config.schema import TeamConfig
from retinue.config.schema.serving import APPROVE_SCOPE, METRICS_SCOPE, RUN_SCOPE
from retinue.journal.events import CallWaiting
from retinue.journal.store import RunExists, RunFilter, RunHeld, RunSummary, UnknownRun
from retinue.models.base import Message
from retinue.run.core.approval import NotWaiting
from retinue.run.core.result import Result
from retinue.run.statuses import CAN_BE
from retinue.serve.problems import Problem, come_back
from retinue.serve.versions import Versions
from retinue.tools.base import Content

MAX_NAME_CHARACTERS = 256
"""For a session, a user and an idempotency key."""
REQUEST_LABEL = "request"

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Caller:
    """Without authentication there is one caller, who has no name and may do everything."""

    name: str | None = None
    scopes: frozenset[str] = frozenset([RUN_SCOPE, APPROVE_SCOPE, METRICS_SCOPE])
    user: str | None = None
    """The one end user whom this request is for. With None, the caller may name any of its own."""
    approver: str | None = None
    """The name under which its decisions are recorded, if that is not `name`."""

    def acting_for(self, user: str | None) -> "Caller":
        """The caller, held to the user that its request names."""
        if user is None:
            return self
        check_name("user", user)
        if self.user not in (None, user):
            message = "This request is for one user already, and cannot name another."
            raise Problem(403, "wrong_user", message, param="user")
        return replace(self, user=user)

    def owns(self, run: RunSummary) -> bool:
        return RUN_SCOPE in self.scopes and run.caller == self.name and self.user in (None, run.user)

    def require(self, scope: str) -> None:
        if scope not in self.scopes:
            challenge = {"WWW-Authenticate": f'Bearer error="insufficient_scope", scope="{scope}"'}
            raise Problem(403, "insufficient_scope", f"You lack the scope {scope}.", headers=challenge)


@dataclass(frozen=True, slots=True)
class Order:
    """What a caller asks of the team."""

    input: Content
    session: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    history: list[Message] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        return digest(self.input, self.session, self.context, self.history)


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


class Gateway:
    """Authorises callers in front of the run service: each reaches only its own runs, and only so many."""

    def __init__(self, versions: Versions) -> None:
        self.versions = versions
        self.service = versions.service
        self.is_closing = False
        self._store = versions.store
        self._admitting = 0
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def config(self) -> TeamConfig:
        return self.versions.config

    async def start(
        self, caller: Caller, order: Order, *, key: str | None = None, streams_text: bool = False
    ) -> str:
        """Returns the run's id once it is stored. The same `key` and order give the same run."""
        caller.require(RUN_SCOPE)
        check_name("session", order.session)
        check_name("Idempotency-Key", key)
        run_id = key and digest(self.config.name, caller.name, key, *filter(None, [caller.user]))
        if run_id and await self._has_begun(run_id, order):
            return run_id
        try:
            return await asyncio.shield(self._in_own_task(self._admit(caller, order, run_id, streams_text)))
        except RunExists:  # a twin of this request was quicker
            if run_id and await self._has_begun(run_id, order):
                return run_id
            raise

    async def own(self, caller: Caller, run_id: str) -> RunSummary:
        """Someone else's run looks just like one that does not exist."""
        caller.require(RUN_SCOPE)
        summary = await self._find(run_id)
        if not caller.owns(summary):
            raise _no_such_run()
        return summary

    async def read(self, summary: RunSummary) -> Result:
        return await self.service.read(summary.run_id)

    async def runs(self, caller: Caller, where: RunFilter, limit: int) -> tuple[list[RunSummary], int | None]:
        """A page of the caller's runs, newest first, and the `before` of the next page."""
        caller.require(RUN_SCOPE)
        for what in ("session", "user", "agent", "tool"):
            check_name(what, getattr(where, what))
        user = caller.acting_for(where.user).user
        where = replace(where, kind="run", team=self.config.name, caller=caller.name, user=user)
        page, after = await self._page(where, limit)
        return list(filter(caller.owns, page)), after

    async def approvals(
        self, caller: Caller, *, before: int | None, limit: int
    ) -> tuple[list[tuple[RunSummary, CallWaiting]], int | None]:
        """The calls that the caller may decide, whoever started their runs."""
        caller.require(APPROVE_SCOPE)
        page, after = await self._page(RunFilter("run", self.config.name, "waiting", before=before), limit)
        calls = [(summary, asked) for summary in page for asked in (await self.read(summary)).pending]
        return [(summary, asked) for summary, asked in calls if _may_decide(caller, summary, asked)], after

    async def decide(
        self,
        caller: Caller,
        run_id: str,
        *,
        approved: bool,
        call: str | None = None,
        result: str | None = None,
        reason: str = "",
        arguments: dict[str, Any] | None = None,
    ) -> CallWaiting:
        """Decide one waiting call. The run goes on when none is left."""
        summary = await self._find(run_id)
        if not caller.owns(summary) and not _is_approver(caller, summary):
            raise _no_such_run()
        asked = _chosen(caller, summary, (await self.read(summary)).pending, call)
        if asked.reason == "question" and approved and result is None:
            raise Problem(400, "answer_needed", "This is a question. Answer it in `result`.", param="result")
        deciding = self.service.decide(
            run_id,
            approved=approved,
            call=asked.call,
            result=result,
            reason=reason,
            arguments=arguments,
            by=caller.approver or caller.name,
            then_restart=True,
        )
        try:
            await asyncio.shield(self._in_own_task(deciding))
        except NotWaiting:  # someone else has been quicker
            raise _not_waiting() from None
        return asked

    async def answer(self, caller: Caller, summary: RunSummary, text: str) -> None:
        """Answer the run's first question. Text alone never approves a call."""
        pending = (await self.read(summary)).pending
        if not (question := next((asked for asked in pending if asked.reason == "question"), None)):
            raise Problem(409, "not_waiting", "The run has no open question.")
        await self.decide(caller, summary.run_id, approved=True, call=question.call, result=text)

    async def resume(self, caller: Caller, run_id: str) -> None:
        if "resumed" in CAN_BE[(await self.own(caller, run_id)).status]:
            self._check_room(await self.service.backlog())
            with suppress(RunHeld):  # someone else has just resumed it
                await self.service.restart(run_id)

    async def cancel(self, run_id: str) -> None:
        """A run that has finished stays as it is."""
        await asyncio.shield(self._in_own_task(self.service.cancel(run_id)))

    async def forget(self, caller: Caller, session: str | None = None) -> int:
        """Erase the caller's user, or one session of it."""
        from retinue.forgetting import forget

        caller.require(RUN_SCOPE)
        check_name("session", session)

        async def under_each_name() -> int:
            keys = {"user": caller.user, "session": session, "caller": caller.name}
            return sum([await forget(self.service, team=name, **keys) for name in list(self.versions.names)])

        return await asyncio.shield(self._in_own_task(under_each_name()))

    def abandon(self, run_id: str) -> None:
        """Its caller has hung up, and nobody would read the answer."""
        if not self.is_closing:
            self._in_own_task(self.service.cancel(run_id))

    async def _admit(self, caller: Caller, order: Order, run_id: str | None, streams_text: bool) -> str:
        self._check_room(await self.service.backlog())
        self._admitting += 1
        try:
            return await self.service.start(
                order.input,
                session=order.session,
                context=order.context,
                history=order.history,
                run_id=run_id,
                caller=caller.name,
                user=caller.user,
                labels={REQUEST_LABEL: order.fingerprint} if run_id else {},
                streams_text=streams_text,
            )
        finally:
            self._admitting -= 1

    def _check_room(self, backlog: int) -> None:
        if backlog + self._admitting >= self.config.serve.concurrency + self.config.serve.queue:
            raise come_back(429, "queue_full", "The team has as many runs as it can take.")

    async def _has_begun(self, run_id: str, order: Order) -> bool:
        try:
            summary = await self._store.summary(run_id)
        except UnknownRun:
            return False
        if summary.labels.get(REQUEST_LABEL) != order.fingerprint:
            message = "This Idempotency-Key was used for another request. Give each request its own."
            raise Problem(409, "idempotency_key_reused", message, headers={"X-Should-Retry": "false"})
        return True

    async def _find(self, run_id: str) -> RunSummary:
        with suppress(UnknownRun):
            summary = await self._store.summary(run_id) if _is_name(run_id) else None
            if summary and summary.kind == "run" and summary.team in self.versions.names:
                return summary
        raise _no_such_run()

    async def _page(self, where: RunFilter, limit: int) -> tuple[list[RunSummary], int | None]:
        found = await self.service.runs(where, limit + 1)
        return found[:limit], found[limit - 1].number if len(found) > limit else None

    def _in_own_task(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that must not be left half done if the request is cancelled."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def check_name(what: str, name: str | None) -> None:
    if name is not None and not _is_name(name):
        message = f"{what} must be 1 to {MAX_NAME_CHARACTERS} printable characters."
        raise Problem(400, "invalid_request", message, param=what)


def _is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME_CHARACTERS and text.isprintable()


def _no_such_run() -> Problem:
    return Problem(404, "run_not_found", "You have no run with this id.")


def _not_waiting() -> Problem:
    return Problem(409, "not_waiting", "The run is not waiting for that decision.")


def _is_approver(caller: Caller, summary: RunSummary) -> bool:
    """Runs that were started with a token and runs that were started without are kept apart."""
    return APPROVE_SCOPE in caller.scopes and (caller.name is None) == (summary.caller is None)


def _may_decide(caller: Caller, summary: RunSummary, asked: CallWaiting) -> bool:
    """A question is for whoever started the run, and all else is for approvers."""
    if asked.reason == "question":
        return caller.owns(summary)
    return _is_approver(caller, summary)


def _chosen(caller: Caller, summary: RunSummary, pending: list[CallWaiting], call: str | None) -> CallWaiting:
    named = [asked for asked in pending if call in (None, asked.call)]
    allowed = [asked for asked in named if _may_decide(caller, summary, asked)]
    if named and not allowed:
        caller.require(APPROVE_SCOPE)
    if not allowed:
        raise _not_waiting()
    if len(allowed) > 1:
        choices = ", ".join(asked.call for asked in allowed)
        raise Problem(400, "call_needed", f"Several calls wait. Name one in `call`: {choices}.", param="call")
    return allowed[0]
