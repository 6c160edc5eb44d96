import asyncio
import socket

import pytest
import uvicorn
from a2a import types
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from starlette.applications import Starlette

from retinue import Team
from retinue.errors import InputError
from retinue.testing import ScriptedModel, call
from tests.support import free_port, retinue, write_team
from tests.support.serving import Held, echo, serve

__all__ = ["serve"]


def relay(request):
    return request.messages[-1]["content"]


def buyer(model, remote, scopes=(), **keys):
    agents = [{"name": "buyer", "delegates": ["shop"], "oauth_scopes": list(scopes)}]
    return Team(name="buyers", agents=agents, llm=model, remote_agents={"shop": remote}, **keys)


async def test_a_served_team_is_a_delegate(serve, model_server):
    model_server.otherwise = echo
    model = ScriptedModel(call("ask_shop", request="Any tea?"), relay)

    result = await buyer(model, {"url": (await serve()).url}).run("Go")

    assert result.output == "heard Any tea?"
    assert "clerk: Sells" in model.requests[0].tools[0].description


async def test_follow_ups_stay_in_the_remote_context_for_as_long_as_the_session(serve, model_server):
    model_server.otherwise = echo
    asks = [[call("ask_shop", request=letter) for letter in letters] for letters in ("ab", "c", "d")]
    team = buyer(
        ScriptedModel(*asks[0], relay, *asks[1], relay, *asks[2], relay), {"url": (await serve()).url}
    )

    outputs = [(await team.run("Go", session=session)).output for session in ("one", "one", "two")]

    assert outputs == ["heard a | b", "heard a | b | c", "heard d"]


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_text_message(context.get_user_input().upper()))

    async def cancel(self, context, event_queue):
        raise NotImplementedError


async def test_an_agent_on_the_sdk_is_a_delegate_and_its_card_cannot_send_requests_elsewhere():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_server(("127.0.0.1", 0)) as other:
        url, elsewhere = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in (listener, other))
        interface = types.AgentInterface(
            url=f"{elsewhere}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
        )
        card = types.AgentCard(name="shouter", supported_interfaces=[interface])
        handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), card)
        app = Starlette(routes=create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/rpc"))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        model = ScriptedModel(call("ask_shop", request="tea"), relay)

        result = await buyer(model, {"url": f"{url}/.well-known/agent-card.json", "timeout": 20}).run("Go")

        server.should_exit = True
        await serving
    assert result.output == "TEA"


async def test_its_question_is_answered_by_asking_again(serve, model_server):
    model_server.script(
        call("ask_person", question="Which tea?"), lambda body: body["messages"][-1]["content"]
    )
    api = await serve(agent={"ask_person": True})
    model = ScriptedModel(call("ask_shop", request="Tea"), call("ask_shop", request="Green"), relay)

    result = await buyer(model, {"url": api.url}).run("Go")

    assert "Which tea?" in relay(model.requests[1]) and result.output == "Green"
    assert len((await api.get("/v1/runs")).value["runs"]) == 1


async def test_a_failure_or_an_absent_agent_is_told_to_the_model(serve):
    for url, words in (
        ((await serve()).url, "ended as failed"),
        (f"http://127.0.0.1:{free_port()}", "Cannot reach"),
    ):
        result = await buyer(ScriptedModel(call("ask_shop", request="Hi"), relay), {"url": url}).run("Go")
        assert result.output.startswith("Error") and words in result.output


async def test_a_request_that_times_out_is_cancelled_there(serve, model_server):
    model_server.script(Held())
    api = await serve()
    model = ScriptedModel(call("ask_shop", request="Hi"), relay)

    result = await buyer(model, {"url": api.url, "timeout": 2}).run("Go")

    assert "timed out" in result.output
    assert [run["status"] for run in (await api.get("/v1/runs")).value["runs"]] == ["cancelled"]


async def test_it_is_asked_with_the_agents_own_token_and_only_within_its_scopes(serve, model_server):
    model_server.otherwise = echo
    port = free_port()
    api = await serve(serve={"authentication": True}, oauth_service={"issuer": f"http://localhost:{port}"})
    remote, keys = {"url": api.url, "oauth_scopes": ["team:run"]}, {"oauth_service": {"port": port}}

    def script():
        return ScriptedModel(call("ask_shop", request="Hi"), relay)

    with pytest.warns(UserWarning, match="without the scope team:run"):
        unscoped = buyer(script(), remote, **keys)

    assert (await buyer(script(), remote, ["team:run"], **keys).run("Go")).output == "heard Hi"
    assert "needs the scope" in (await unscoped.run("Go")).output
    assert "401" in (await buyer(script(), {"url": api.url}).run("Go")).output
    assert [run.caller for run in await api.server.gateway.versions.store.runs() if run.team == "shop"] == [
        "buyer"
    ]


def test_it_can_be_named_only_as_a_delegate():
    remote = {"shop": {"url": "http://localhost:1"}}
    with pytest.raises(InputError, match="Unknown agent 'shop'"):
        Team(agents=[{"name": "a", "handoffs": ["shop"]}], remote_agents=remote)
    with pytest.raises(InputError, match="Rename one"):
        Team(agents=[{"name": "shop"}], remote_agents=remote)

    team = write_team(agents=[{"name": "a", "delegates": ["shop"]}], remote_agents=remote)
    assert retinue("check", team).returncode == 0
    assert "shop" in retinue("graph", team).stdout
