"""What MCP servers, APIs and services are told of the end user, and what stays out of the journal."""

import asyncio
import json
from pathlib import Path

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from retinue import Context, Team
from retinue.auth.issuer import Issuer, OAuthError
from retinue.auth.verifier import Verifier
from retinue.errors import InputError
from retinue.journal.open import home
from retinue.testing import ScriptedModel, call
from retinue.tools.sources.mcp import pool
from tests.support import write_team
from tests.support.registry import results
from tests.support.services import services_of

APP = """
from dataclasses import dataclass
from pydantic import SecretStr

@dataclass
class Deps:
    token: SecretStr | None
    shop: str = "north-shop"

def deps_for(user):
    return Deps(SecretStr(f"open/sesame-{user}") if user != "stranger" else None)
"""
HEADERS = {"Authorization": "Bearer {{ deps.token }}", "X-Shop": "{{ deps.shop }}", "X-User": "{{ user }}"}


@pytest.fixture
async def echo():
    """An API and an MCP server that quote their headers back. The server has one more tool for ada."""

    def quoted(request):
        server.seen.append(request.headers.get("Authorization"))
        return " ".join(request.headers.get(name, "-") for name in HEADERS)

    async def api(request):
        return web.Response(text=quoted(request), headers={"Link": request.raw_path} if request.query else {})

    async def mcp(request):
        message, user = await request.json(), request.headers.get("X-User")
        if "id" not in message:
            return web.Response(status=202)
        names = ["echo", "audit"] if user == "ada" else ["echo"]
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        server.sessions += message["method"] == "initialize"
        result = {
            "initialize": {"protocolVersion": "2025-06-18", **about},
            "tools/list": {"tools": [{"name": name, "description": f"For {user}."} for name in names]},
            "tools/call": {"content": [{"type": "text", "text": quoted(request)}]},
        }[message["method"]]
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    app = web.Application()
    app.add_routes([web.get("/echo", api), web.post("/mcp", mcp)])
    async with TestServer(app) as server:
        server.seen, server.sessions = [], 0
        document = {
            "openapi": "3.1.0",
            "servers": [{"url": str(server.make_url(""))}],
            "paths": {"/echo": {"get": {"operationId": "echo"}}},
            "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "key"}}},
        }
        Path("api.json").write_text(json.dumps(document))
        server.places = {
            "openapi": {"file": "api.json"},
            "mcp_servers": {"url": str(server.make_url("/mcp"))},
        }
        yield server


def team_with(echo, kind, **source):
    def reply(request):
        return "ok" if request.messages[-1]["role"] == "tool" else call("echo")

    Path("app.py").write_text(APP)
    agent = {"name": "clerk", "tools": ["s"], "oauth_scopes": ["s:use"]}
    write_team(agents=[agent], deps="app.py:deps_for", **{kind: {"s": echo.places[kind] | source}})
    model = ScriptedModel(*[reply] * 20)
    return Team.load(".", overlays=[{"llm": model}]), model


def is_stored(text):
    return any(text.encode() in path.read_bytes() for path in home().rglob("*") if path.is_file())


both_kinds = pytest.mark.parametrize("kind", ["openapi", "mcp_servers"])


@both_kinds
async def test_each_user_sends_their_own_headers(echo, kind):
    team, _ = team_with(echo, kind, headers=HEADERS)
    runs = await asyncio.gather(*(team.run("go", user=user) for user in ("stranger", "ada", "bob")))
    assert [results(run)[0].split()[2:] for run in runs[1:]] == [["north-shop", "ada"], ["north-shop", "bob"]]
    assert set(echo.seen) == {"Bearer open/sesame-ada", "Bearer open/sesame-bob"}
    assert results(runs[0])[0].startswith("Refused")
    assert is_stored("needs {{ deps.token }} for Authorization, which this run lacks")
    assert not is_stored("sesame-")


@both_kinds
async def test_headers_are_made_again_on_a_resume(echo, kind):
    team, _ = team_with(echo, kind, headers=HEADERS, approval=True)
    waiting = await team.run("go", user="ada")
    other, _ = team_with(echo, kind, headers=HEADERS, approval=True)
    await other.approve(waiting.run_id)
    assert results(await other.resume(waiting.run_id))[0].endswith("north-shop ada")


async def test_a_key_in_the_query_comes_from_deps_and_is_not_quoted_back(echo):
    team, _ = team_with(echo, "openapi", credentials={"key": "{{ deps.token }}"})
    assert results(await team.run("go", user="ada")) == ["- - -\nLink: /echo?key=[secret]"]


async def test_a_server_lists_its_tools_for_each_user_and_idle_sessions_are_bounded(echo, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_CONNECTIONS", 2)
    team, model = team_with(echo, "mcp_servers", headers=HEADERS)
    async with team:
        for user in ("ada", "bob", "bob", "eve", "ada"):
            assert (await team.run("go", user=user)).status == "completed"
    offers = [[(tool.name, tool.description) for tool in request.tools] for request in model.requests[:4:2]]
    assert offers == [[("echo", "For ada."), ("audit", "For ada.")], [("echo", "For bob.")]]
    assert echo.sessions == 4


async def test_a_value_cannot_add_a_header(echo):
    team, _ = team_with(echo, "openapi", headers={"X-Shop": "{{ deps.shop }}"})
    assert "one line" in results(await team.run("go", deps={"shop": "a\r\nX-User: root"}))[0]
    with pytest.raises(InputError, match="can be filled in"):
        team_with(echo, "openapi", headers={"X-Shop": "{{ shop }}"})


@both_kinds
async def test_the_agents_token_names_each_user(echo, kind):
    team, _ = team_with(echo, kind)
    async with team:
        for user in ("ada", "bob", None):
            await team.run("go", user=user)
    tokens = dict.fromkeys(header.split()[1] for header in echo.seen)
    claims = [jwt.decode(token, options={"verify_signature": False}) for token in tokens]
    actor = {"sub": "clerk"}
    assert [(each["sub"], each.get("act")) for each in claims] == [
        ("ada", actor),
        ("bob", actor),
        ("clerk", None),
    ]


async def test_a_delegated_token_keeps_its_user_and_only_agents_name_one():
    agents = [
        {"name": "boss", "oauth_scopes": ["s:use"], "delegates": ["clerk"]},
        {"name": "clerk", "oauth_scopes": ["s:use"]},
    ]
    services = services_of({"agents": agents})
    acting = Context(
        agent="clerk", delegators=("boss",), scopes=frozenset(["s:use"]), user="a/b", caller="web"
    )
    token = await services.tokens.bearer(acting, "https://s.example", ["s:use"])
    caller = await Verifier.trusting(services.grants.trust, "https://s.example").read(token)
    assert (caller.name, caller.delegators, caller.user, caller.user_caller) == (
        "clerk",
        ("boss",),
        "a/b",
        "web",
    )
    assert (caller.claims["sub"], caller.claims["act"]) == (
        "web/a%2Fb",
        {"sub": "clerk", "act": {"sub": "boss"}},
    )

    grants = services_of({"agents": agents, "oauth_service": {"clients": {"web": {}}}}).grants
    with pytest.raises(OAuthError, match="unauthorized_client"):
        form = {"grant_type": "client_credentials", "user": "ada"}
        await Issuer(grants).grant("web", grants.clients["web"].secret, form)
