from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from retinue import Context, Team
from retinue.errors import InputError
from retinue.net import http
from retinue.run.capabilities.services import tokens_for
from retinue.testing import call
from tests.support import free_port
from tests.support.serving import Client, echo, payments, shop

CLIENTS = {"north": {"oauth_scopes": ["team:run"]}, "south": {"oauth_scopes": ["team:run"]}}


def with_tokens(**serve):
    oauth = {"port": free_port(), "clients": CLIENTS}
    return {"serve": {"authentication": True} | serve, "oauth_service": oauth}


async def users_of(api):
    return [run["user"] for run in reversed((await api.get("/v1/runs")).value["runs"])]


async def test_every_protocol_can_name_the_user(serve, model_server):
    model_server.otherwise = echo
    api = await serve()
    chat = {"model": "shop", "messages": [{"role": "user", "content": "Hi"}]}
    mcp, accept = {"name": "ask_shop", "arguments": {"input": "Hi"}}, "application/json, text/event-stream"
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hi"}]}

    async def rpc(path, method, params, headers):
        headers = {"Accept": accept, "A2A-Version": "1.0"} | headers
        async with (await http()).post(
            api.url + path,
            headers=headers,
            json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
        ) as response:
            assert "heard Hi" in await response.text()

    await api.run(user=17, context={"user": "eve"})
    await api.post("/v1/chat/completions", **chat, user="chat")
    await api.post("/v1/chat/completions", {"Retinue-User": "zo%C3%AB"}, **chat)
    await rpc("/mcp", "tools/call", mcp | {"_meta": {"user": "mcp"}}, {})
    await rpc("/mcp", "tools/call", mcp, {"Retinue-User": "mcp header"})
    await rpc("/a2a", "SendMessage", {"message": message, "metadata": {"user": "a2a"}}, {})
    await rpc("/a2a", "SendMessage", {"message": message}, {"Retinue-User": "a2a header"})

    assert await users_of(api) == ["17", "chat", "zoë", "mcp", "mcp header", "a2a", "a2a header"]


async def test_users_share_no_sessions_keys_or_runs(serve, model_server):
    model_server.otherwise = echo
    api, key, bob = await serve(), {"Idempotency-Key": "same"}, {"Retinue-User": "bob"}
    hers = (await api.post("/v1/runs", key, input="a", session="s", user="ada", wait=True)).value
    his = (await api.post("/v1/runs", key | bob, input="b", session="s", wait=True)).value

    assert (hers["output"], his["output"]) == ("heard a", "heard b")
    assert (await api.run("c", session="s", user="ada"))["output"] == "heard a | c"
    assert (await api.get(f"/v1/runs/{hers['run_id']}", headers=bob)).status == 404
    assert (await api.get("/v1/runs?user=ada", headers=bob)).status == 403
    assert (await api.post("/v1/runs", user="")).status == 400


async def test_each_caller_has_its_own_users(serve, model_server, tmp_path):
    model_server.otherwise = echo
    (tmp_path / "app.py").write_text(
        "def deps_for(user, caller):\n    with open('seen', 'a') as seen: print(caller, user, file=seen)"
    )
    api = await serve(**with_tokens(), deps=f"{tmp_path}/app.py:deps_for")
    north, south = await api.as_caller("north"), await api.as_caller("south")
    await north.run("a", user="ada", session="s")

    assert (await south.run("b", user="ada", session="s"))["output"] == "heard b"
    assert Path("seen").read_text() == "north ada\nsouth ada\n"


async def test_the_tokens_subject_can_be_the_user(serve, model_server):
    model_server.otherwise = echo
    north = await (await serve(**with_tokens(users="token"))).as_caller("north")
    await north.run()

    assert await users_of(north) == ["north"]
    assert (await north.post("/v1/runs", user="south")).status == 403
    with pytest.raises(InputError, match="needs `authentication: true`"):
        Team.load(shop(model_server.llm, serve={"users": "token"}))


async def test_an_agents_token_carries_its_user(serve, model_server):
    model_server.otherwise = echo
    api = await serve(**with_tokens(), agent={"oauth_scopes": ["team:run"]})
    tokens = tokens_for(api.server.gateway.config)

    async def clerk_for(user, caller):
        context = Context(agent="clerk", scopes=frozenset(["team:run"]), user=user, caller=caller)
        return Client(api.url, await tokens.bearer(context, "urn:retinue:team:shop", context.scopes))

    ada, bob, other_ada = [await clerk_for(*who) for who in (("ada", "n"), ("bob", "n"), ("ada", "s"))]
    await ada.run()

    assert [await users_of(each) for each in (ada, bob, other_ada)] == [["ada"], [], []]


def test_the_app_around_says_who_is_signed_in_and_who_approves(model_server):
    model_server.otherwise = lambda body: "ok" if len(body["messages"]) > 2 else call("pay", amount=5)

    async def manager(request):
        return request.headers.get("manager")

    app, team = Starlette(), Team.load(shop(model_server.llm, serve={"requests_per_minute": 8}))
    app.mount("/agents", team.asgi(user=lambda request: request.headers.get("customer"), approver=manager))
    ada, bob, boss = {"customer": "ada"}, {"customer": "bob"}, {"manager": "Grace"}
    with TestClient(app, "http://testserver/agents") as web:
        run = web.post("/v1/runs", json={"input": "Pay", "wait": True}, headers=ada).json()
        path = f"/v1/runs/{run['run_id']}"

        assert web.post("/v1/runs", headers={"Retinue-User": "ada"}).status_code == 401
        assert web.post("/v1/runs", json={"user": "ada"}, headers=bob).status_code == 403
        assert web.post("/v1/runs", headers=boss).status_code == 403
        assert [web.post(f"{path}/approve", headers=who).status_code for who in (ada, bob)] == [403, 404]
        assert [web.get(path, headers=bob).status_code for _ in range(20)][::19] == [404, 429]
        assert web.get("/v1/approvals", headers=boss).json()["approvals"][0]["user"] == "ada"
        assert payments() == []
        assert web.post(f"{path}/approve", headers=boss).status_code == 200
        assert '"by":"Grace"' in web.get(f"{path}/events", headers=ada).text
        assert payments() == ["5"]
