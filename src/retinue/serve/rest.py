"""The REST API. Each function's docstring is its summary in the OpenAPI document."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from retinue.config.schema.serving import METRICS_SCOPE
from retinue.errors import RetinueError
from retinue.journal.events import RunStopped
from retinue.journal.store import RunFilter
from retinue.serve import shapes
from retinue.serve.gateway import Gateway, Order
from retinue.serve.problems import Problem, come_back
from retinue.serve.views import call_view, event_view, line_view, run_view
from retinue.serve.web import EventStream, body_as, frame, gateway_and_caller, query_as, reply, unless_hung_up

READY_SECONDS = 2


async def start_run(request: Request) -> Response:
    """Start a run. Sent again with the same Idempotency-Key, it gives the same run."""
    gateway, caller = gateway_and_caller(request)
    new = await body_as(shapes.NewRun, request)
    wait = query_as(shapes.Waiting, request).wait or new.wait
    order = Order(shapes.plain(new.input), new.session, new.context)
    key = request.headers.get("idempotency-key")
    run_id = await gateway.start(caller.acting_for(new.user), order, key=key, streams_text=new.stream_text)
    response = await _run_reply(request, run_id, wait=wait)
    response.status_code = 200 if wait else 202
    response.headers["Location"] = f"/v1/runs/{run_id}"
    return response


async def read_run(request: Request) -> Response:
    """Read a run."""
    gateway, caller = gateway_and_caller(request)
    summary = await gateway.own(caller, request.path_params["run_id"])
    return await _run_reply(request, summary.run_id, wait=query_as(shapes.Waiting, request).wait)


async def list_runs(request: Request) -> Response:
    """List your runs, newest first."""
    gateway, caller = gateway_and_caller(request)
    query = query_as(shapes.RunQuery, request)
    keys: dict[str, Any] = {
        key: _seconds(value) if isinstance(value, datetime) else value
        for key, value in query
        if key != "limit"
    }
    page, after = await gateway.runs(caller, RunFilter(**keys), query.limit)
    return reply(shapes.RunPage(runs=list(map(line_view, page)), next=after))


async def follow_run(request: Request) -> Response:
    """Follow a run's events until it stops. With Last-Event-ID, only those after that one."""
    gateway, caller = gateway_and_caller(request)
    summary = await gateway.own(caller, request.path_params["run_id"])
    last = request.headers.get("last-event-id") or "0"
    if not (last.isascii() and last.isdigit() and len(last) < 10):
        raise Problem(400, "invalid_request", "Last-Event-ID must be the id of an event, such as 4.")
    is_over = summary.status in ("completed", "cancelled")
    if is_over and not await gateway.versions.store.events(summary.run_id, int(last)):
        return Response(status_code=204)  # which tells an EventSource not to connect again
    return EventStream(_frames(gateway, summary.run_id, int(last)))


async def cancel_run(request: Request) -> Response:
    """Cancel a run. One that has completed stays as it is."""
    gateway, caller = gateway_and_caller(request)
    summary = await gateway.own(caller, request.path_params["run_id"])
    await gateway.cancel(summary.run_id)
    return await _run_reply(request, summary.run_id)


async def resume_run(request: Request) -> Response:
    """Continue a run that failed or was interrupted."""
    gateway, caller = gateway_and_caller(request)
    await gateway.resume(caller, request.path_params["run_id"])
    return await _run_reply(request, request.path_params["run_id"])


async def give_feedback(request: Request) -> Response:
    """Say whether a run's answer was good. This replaces any earlier feedback on it."""
    gateway, caller = gateway_and_caller(request)
    run_id = (await gateway.own(caller, request.path_params["run_id"])).run_id
    await gateway.service.feedback(run_id, **dict(await body_as(shapes.Feedback, request)))
    return reply(line_view(await gateway.own(caller, run_id)))


async def approve_call(request: Request) -> Response:
    """Approve a waiting call, or answer a question. The run goes on when no call is left waiting."""
    return await _decide(request, await body_as(shapes.Approval, request))


async def deny_call(request: Request) -> Response:
    """Refuse a waiting call. The run goes on when no call is left waiting."""
    return await _decide(request, await body_as(shapes.Denial, request))


async def list_approvals(request: Request) -> Response:
    """List the calls that wait for your decision, in any caller's run."""
    gateway, caller = gateway_and_caller(request)
    page, after = await gateway.approvals(caller, **dict(query_as(shapes.Paging, request)))
    calls = [
        shapes.OpenCall(run_id=run.run_id, caller=run.caller, user=run.user, call=call_view(asked))
        for run, asked in page
    ]
    return reply(shapes.ApprovalPage(approvals=calls, next=after))


async def forget_user(request: Request) -> Response:
    """Erase one of your users for good: runs, forks, feedback, memory, sign-ins and copies in reports."""
    gateway, caller = gateway_and_caller(request)
    return reply(shapes.Erased(runs=await gateway.forget(caller.acting_for(request.path_params["user"]))))


async def forget_session(request: Request) -> Response:
    """Erase one of your sessions for good."""
    gateway, caller = gateway_and_caller(request)
    caller = caller.acting_for(query_as(shapes.Whose, request).user)
    return reply(shapes.Erased(runs=await gateway.forget(caller, request.path_params["session"])))


async def read_metrics(request: Request) -> Response:
    """Runs, latency, cost, tool errors, queue depth and the age of the oldest approval, for Prometheus."""
    from retinue.serve.metrics import metrics_text

    gateway, caller = gateway_and_caller(request)
    caller.require(METRICS_SCOPE)
    text = await metrics_text(gateway.service, gateway.config.name)
    return Response(text, media_type="text/plain; version=0.0.4")


async def health(request: Request) -> Response:
    """Whether the process is alive."""
    return reply(shapes.Health())


async def readiness(request: Request) -> Response:
    """Whether it can take runs: the journal and any broker answer, and it is not stopping."""
    gateway: Gateway = request.app.state.gateway
    try:
        await asyncio.wait_for(gateway.versions.store.get("health", "probe"), READY_SECONDS)
    except (RetinueError, TimeoutError):
        raise come_back(503, "unavailable", "The journal does not answer.") from None
    if gateway.is_closing or not gateway.service.is_connected:
        cause = "The server is stopping." if gateway.is_closing else "The broker does not answer."
        raise come_back(503, "unavailable", cause)
    since, fault = gateway.versions.current.since, gateway.versions.fault
    return reply(shapes.Readiness(team=gateway.config.name, loaded_at=since, edit_rejected=fault is not None))


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


async def _run_reply(request: Request, run_id: str, *, wait: bool = False) -> Response:
    gateway, caller = gateway_and_caller(request)
    if wait:
        result = await unless_hung_up(request, gateway.service.result(run_id))
    else:
        result = await gateway.read(await gateway.own(caller, run_id))
    return reply(run_view(result, gateway.config.serve.transcripts))


async def _frames(gateway: Gateway, run_id: str, after: int) -> AsyncGenerator[bytes, None]:
    async with aclosing(gateway.service.follow(run_id, after)) as events:
        async for event in events:
            if isinstance(event, RunStopped) and event.status == "queued":
                continue  # it only waits for a worker, and a client would take this for its end
            yield frame(event_view(event, gateway.config.serve.transcripts), event.type, event.seq)


async def _decide(request: Request, decision: shapes.Approval | shapes.Denial) -> Response:
    gateway, caller = gateway_and_caller(request)
    run_id, approved = request.path_params["run_id"], isinstance(decision, shapes.Approval)
    asked = await gateway.decide(caller, run_id, approved=approved, **dict(decision))
    return reply(shapes.Decision(run_id=run_id, call=asked.call, approved=approved))
