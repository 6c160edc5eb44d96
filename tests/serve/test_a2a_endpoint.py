from contextlib import asynccontextmanager
from uuid import uuid4

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_message_text
from a2a.types import TaskState
from a2a.utils import errors

from retinue.testing import call
from tests.support import free_port
from tests.support.serving import Held, echo, payments


@asynccontextmanager
async def connected(api, **config):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {api.token}"}, timeout=60) as http:
        yield await create_client(api.url, ClientConfig(httpx_client=http, **{"streaming": False} | config))


async def send(client, text="Hi", parts=None, **fields):
    parts = parts or [types.Part(text=text)]
    message = types.Message(**{"message_id": str(uuid4()), "role": "ROLE_USER", "parts": parts} | fields)
    return [response async for response in client.send_message(types.SendMessageRequest(message=message))]


async def task_for(client, text="Hi", **fields):
    [response] = await send(client, text, **fields)
    return response.task


async def test_the_card_describes_the_team_but_not_its_instructions(serve):
    api = await serve()

    async with httpx.AsyncClient(timeout=60) as http:
        card = await A2ACardResolver(http, api.url).get_agent_card()

    assert (card.name, card.skills[0].description) == ("shop", "Sells")
    assert card.supported_interfaces[0].url == f"{api.url}/a2a"
    assert "Secret" not in str(card)


async def test_a_task_is_a_run_and_a_context_a_session(serve, model_server):
    model_server.otherwise = echo
    api = await serve()

    async with connected(api) as client:
        first, again = [await task_for(client, "a", message_id="m1") for _ in range(2)]
        second = await task_for(client, "b", context_id=first.context_id)
        await task_for(client, "elsewhere")
        listed = await client.list_tasks(types.ListTasksRequest(context_id=first.context_id))

    assert first == again and [task.id for task in listed.tasks] == [second.id, first.id]
    assert get_artifact_text(second.artifacts[0]) == "heard a | b"
    async with connected(await serve()) as restarted:
        assert await restarted.get_task(types.GetTaskRequest(id=second.id)) == second


async def test_a_streamed_task_adds_up_to_its_answer(serve, model_server):
    model_server.script("Good day.")

    async with connected(await serve(agent={"tools": []}), streaming=True) as client:
        first, *pieces, last = await send(client)

    assert first.task.status.state == TaskState.TASK_STATE_WORKING
    assert "".join(get_artifact_text(piece.artifact_update.artifact) for piece in pieces) == "Good day."
    assert pieces[-1].artifact_update.last_chunk
    assert last.status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_a_message_answers_a_question_but_approves_nothing(serve, model_server):
    model_server.script(call("ask_person", question="How much?"), call("pay", amount=5))

    async with connected(await serve(agent={"ask_person": True})) as client:
        asked = await task_for(client)
        waiting = await task_for(client, "5", task_id=asked.id)
        with pytest.raises(errors.UnsupportedOperationError):
            await task_for(client, "yes", task_id=asked.id)

    assert asked.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert get_message_text(asked.status.message) == "How much?"
    assert "needs approval" in get_message_text(waiting.status.message) and payments() == []


async def test_a_task_is_cancelled_and_a_full_queue_is_a_429(serve, model_server):
    model_server.script(Held())
    api = await serve(serve={"concurrency": 1, "queue": 0})

    async with connected(api, polling=True) as client:
        task = await task_for(client)
        with pytest.raises(errors.A2AError, match="429"):
            await task_for(client)
        cancelled = await client.cancel_task(types.CancelTaskRequest(id=task.id))

    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED


async def test_failures_and_strangers_get_a2as_own_errors(serve):
    clients = {name: {"oauth_scopes": ["team:run"]} for name in ("ada", "bob")}
    api = await serve(serve={"authentication": True}, oauth_service={"port": free_port(), "clients": clients})

    async with connected(await api.as_caller("ada")) as ada, connected(await api.as_caller("bob")) as bob:
        task = await task_for(ada)
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await send(ada, parts=[types.Part(raw=b"%PDF", media_type="application/pdf")])
        with pytest.raises(errors.TaskNotFoundError):
            await bob.get_task(types.GetTaskRequest(id=task.id))
        with pytest.raises(errors.TaskNotFoundError):
            await bob.cancel_task(types.CancelTaskRequest(id=task.id))

    assert task.status.state == TaskState.TASK_STATE_FAILED


async def test_a_client_of_version_0_3_is_understood(serve, model_server):
    model_server.otherwise = echo
    message = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}

    reply = await (await serve()).post(
        "/a2a", jsonrpc="2.0", id=1, method="message/send", params={"message": message}
    )

    assert reply.value["result"]["artifacts"][0]["parts"][0]["text"] == "heard Hi"


async def test_the_card_can_be_cached_and_comes_in_the_version_asked_for(serve):
    url = f"{(await serve()).url}/.well-known/agent-card.json"

    async with httpx.AsyncClient(timeout=60) as http:
        both, new = await http.get(url), await http.get(url, headers={"A2A-Version": "1.0"})
        again = await http.get(url, headers={"If-None-Match": both.headers["etag"]})

    assert both.json().keys() - new.json().keys() == {"url", "preferredTransport", "protocolVersion"}
    assert both.headers["cache-control"] == "max-age=60" and both.headers["etag"] != new.headers["etag"]
    assert (again.status_code, again.content) == (304, b"")


async def test_a_closing_slash_is_no_redirect_and_only_json_is_taken(serve):
    url = f"{(await serve()).url}/a2a/"
    body = '{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "none"}}'

    async with httpx.AsyncClient(headers={"A2A-Version": "1.0", "Content-Type": "text/plain"}) as http:
        answers = [await http.post(url, content=each, timeout=60) for each in (body, "Hello")]

    assert [answer.json()["error"]["code"] for answer in answers] == [-32001, -32005]
