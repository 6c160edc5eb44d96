"""The team as an A2A agent. A task is a run and its context a session, so the journal is the task store."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from email.utils import formatdate
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events.event_queue import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.request_handlers.response_helpers import agent_card_to_dict, build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_page_size
from google.protobuf.json_format import MessageToDict
from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import request_response
from starlette.types import ASGIApp

from retinue.journal.store import RunFilter, RunSummary
from retinue.serve.a2a_shapes import STATES, agent_card, artifact_of, content_of, status_of, task_of
from retinue.serve.answers import AnswerStream, answer_text
from retinue.serve.gateway import Caller, Gateway, Order, digest
from retinue.serve.identity import user_in
from retinue.serve.problems import problem_of
from retinue.serve.web import public_url, reply

DEFAULT_PAGE = 50
CARD_FRESH_SECONDS = 60


@asynccontextmanager
async def open_endpoint(gateway: Gateway) -> AsyncIterator[ASGIApp]:
    dispatcher = JsonRpcDispatcher(_Tasks(gateway), enable_v0_3_compat=True)

    async def handle(request: Request) -> Response:
        if request.method != "POST":
            return _card(gateway, request)
        if await _is_of_another_type(request):
            wrong_type = errors.ContentTypeNotSupportedError("Send JSON, as application/json.")
            return reply(build_error_response(None, wrong_type))
        return await dispatcher.handle_requests(request)

    yield request_response(handle)


def _card(gateway: Gateway, request: Request) -> Response:
    """A client that names no version speaks 0.3, says the specification, so it gets those fields too."""
    card = agent_card(gateway.config, f"{public_url(request)}/a2a")
    asked = request.headers.get("a2a-version") or request.query_params.get("A2A-Version", "")
    fields = MessageToDict(card) if asked.startswith("1.") else agent_card_to_dict(card)
    headers = {
        "Cache-Control": f"max-age={CARD_FRESH_SECONDS}",
        "ETag": f'"{hashlib.sha256(to_json(fields)).hexdigest()[:32]}"',
        "Last-Modified": formatdate(gateway.versions.current.since, usegmt=True),
        "Vary": "A2A-Version",
    }
    is_cached = headers["ETag"] in request.headers.get("if-none-match", "")
    response = Response(status_code=304) if is_cached else reply(fields)
    response.headers.update(headers)
    return response


async def _is_of_another_type(request: Request) -> bool:
    """JSON is taken under any Content-Type, since `curl -d` calls everything a form."""
    if "json" in request.headers.get("content-type", "json"):
        return False
    try:
        from_json(await request.body())
    except ValueError:
        return True
    return False


@asynccontextmanager
async def _in_a2a_terms() -> AsyncIterator[None]:
    """What HTTP has a status for, such as a full queue, passes through the SDK and gets that status."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        problem = problem_of(error)
        kinds = {
            400: errors.InvalidParamsError,
            404: errors.TaskNotFoundError,
            409: errors.UnsupportedOperationError,
        }
        raise (
            kinds[problem.status_code](problem.detail) if problem.status_code in kinds else problem
        ) from None


class _Tasks(RequestHandler):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    @validate_request_params
    @_in_a2a_terms()
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        summary = await self._take(params, _caller(context), streams_text=False)
        if params.configuration.return_immediately:
            task = await self._task(summary)
        else:
            task = task_of(await self._gateway.service.result(summary.run_id), summary)
        return apply_history_length(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        async with _in_a2a_terms():
            summary = await self._take(params, _caller(context), streams_text=True)
            async with aclosing(self._updates(summary)) as updates:
                async for update in updates:
                    yield update

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        async with _in_a2a_terms():
            summary = await self._gateway.own(_caller(context), params.id)
            if summary.status not in ("queued", "running", "waiting", "paused"):
                raise errors.UnsupportedOperationError("The task has ended. GetTask has its outcome.")
            async with aclosing(self._updates(summary)) as updates:
                async for update in updates:
                    yield update

    @_in_a2a_terms()
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        return apply_history_length(
            await self._task(await self._gateway.own(_caller(context), params.id)), params
        )

    @_in_a2a_terms()
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        if (await self._gateway.own(_caller(context), params.id)).status in ("completed", "failed"):
            raise errors.TaskNotCancelableError
        await self._gateway.cancel(params.id)
        return await self._task(await self._gateway.own(_caller(context), params.id))

    @_in_a2a_terms()
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        size, token = params.page_size or DEFAULT_PAGE, params.page_token or "0"
        validate_page_size(size)
        if not (token.isascii() and token.isdigit() and len(token) < 18):
            raise errors.InvalidParamsError("pageToken must be the nextPageToken of an earlier page.")
        where = RunFilter(session=params.context_id or None, before=int(token) or None)
        page, after = await self._gateway.runs(_caller(context), where, size)
        since = params.status_timestamp_after.ToMilliseconds() / 1000
        tasks = [
            apply_history_length(await self._task(run), params)
            for run in page
            if params.status in (0, STATES[run.status]) and (run.stopped_at or run.started_at) >= since
        ]
        return types.ListTasksResponse(tasks=tasks, next_page_token=str(after or ""), page_size=size)

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is only the public card.")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _take(self, params: types.SendMessageRequest, caller: Caller, streams_text: bool) -> RunSummary:
        """Start a run, or answer the question of the one that the message names."""
        message, content = params.message, content_of(params.message)
        for metadata in (params.metadata, message.metadata):
            caller = caller.acting_for(user_in(MessageToDict(metadata)))
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if run_id := message.task_id:
            if not isinstance(content, str):
                raise errors.ContentTypeNotSupportedError("Answer a question in text.")
            await self._gateway.answer(caller, await self._gateway.own(caller, run_id), content)
        else:
            key = digest(message.message_id, message.context_id, content)  # the same message is the same task
            order = Order(content, message.context_id or key)
            run_id = await self._gateway.start(caller, order, key=key, streams_text=streams_text)
        return await self._gateway.own(caller, run_id)

    async def _task(self, summary: RunSummary) -> types.Task:
        return task_of(await self._gateway.read(summary), summary)

    async def _updates(self, summary: RunSummary) -> AsyncGenerator[Event, None]:
        """The task, its answer in pieces, and how it ended."""
        task = await self._task(summary)
        yield task
        if task.status.state not in (STATES["queued"], STATES["running"]):
            return
        ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
        answer, sent = AnswerStream(self._gateway.config), ""
        async with aclosing(answer.pieces(self._gateway, task.id)) as pieces:
            async for piece in pieces:
                yield types.TaskArtifactUpdateEvent(**ids, artifact=artifact_of(piece), append=bool(sent))
                sent += piece
        result = await self._gateway.service.result(task.id)
        if result.status == "completed":
            text = answer_text(result)
            adds = bool(sent) and text.startswith(sent)  # if not, the whole answer replaces the pieces
            artifact = artifact_of(text[len(sent) :] if adds else result.output)
            yield types.TaskArtifactUpdateEvent(**ids, artifact=artifact, append=adds, last_chunk=True)
        yield types.TaskStatusUpdateEvent(**ids, status=status_of(result, summary))


def _caller(context: ServerCallContext) -> Caller:
    caller: Caller = context.state["auth"]
    return caller
