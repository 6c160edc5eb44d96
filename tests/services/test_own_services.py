"""Tools that users serve themselves: with any web framework, or with `serve_tool`."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from retinue import InputError, Team
from retinue.journal.events import CallEnded, Noted
from retinue.run.capabilities import services
from retinue.services import remote_tools, serve_tool
from retinue.testing import ScriptedModel, call
from retinue.tools import http
from tests.support import free_port, write_team
from tests.support.services import ask, claims_of, ports, silent_port, wait_until_up

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
AGENT = {"name": "guide", "tools": ["weather:use"], "oauth_scopes": ["weather:use", "other:use"]}


@pytest.fixture
async def peer():
    """A service that gives `replies` in order, and keeps what it was sent."""
    peer = SimpleNamespace(replies=[], headers=[], bodies=[], document=None)

    async def weather(request):
        peer.headers.append(request.headers)
        peer.bodies.append(await request.json())
        reply = peer.replies.pop(0)
        return reply(request) if callable(reply) else reply

    async def describe(_):
        return web.json_response(peer.document, status=200 if peer.document else 404)

    app = web.Application()
    app.add_routes([web.post("/forecast", weather), web.get("/openapi.json", describe)])
    async with TestServer(app) as server:
        peer.entry = {"host": "127.0.0.1", "port": server.port, "endpoint": "/forecast"}
        yield peer


async def events_of_one_call(entry, **keys):
    model = ScriptedModel(call("weather", city="Oslo"), "Done.")
    team = Team(agents=[AGENT], tool_services={"weather": entry}, llm=model, **keys)
    events = [event async for event in team.stream("Weather?")]
    return events, next(event for event in events if isinstance(event, CallEnded)), model.requests[0].tools[0]


async def test_a_call_carries_the_arguments_a_narrow_token_and_an_idempotency_key(peer):
    peer.replies = [web.json_response("mild")]
    events, ended, _ = await events_of_one_call(peer.entry | {"parameters": CITY})
    token = peer.headers[0]["Authorization"].removeprefix("Bearer ")
    assert peer.bodies == [{"city": "Oslo"}]
    assert claims_of(token)["scope"] == "weather:use"
    assert claims_of(token)["aud"] == f"http://127.0.0.1:{peer.entry['port']}"
    assert peer.headers[0]["Idempotency-Key"] == f"{events[0].run_id}:{ended.call}"


@pytest.mark.parametrize(
    ("status", "body", "outcome", "told"),
    [
        (200, '{"success": true, "result": "mild", "error": null}', "ok", "mild"),
        (200, '{"success": true, "sky": "clear"}', "ok", "clear"),
        (200, "[7]", "ok", "[7]"),
        (201, "plain words", "ok", "plain words"),
        (200, '{"success": false, "error": "no such city"}', "error", "no such city"),
        (422, '{"detail": [{"msg": "too cold"}]}', "error", "too cold"),
        (500, "", "error", "500"),
        (307, "", "error", "307"),
        (403, '{"error": "not yours"}', "refused", "not yours"),
    ],
)
async def test_answers(peer, status, body, outcome, told):
    peer.replies = [web.Response(status=status, text=body, headers={"Location": "/forecast"})]
    _, ended, _ = await events_of_one_call(peer.entry | {"parameters": CITY})
    assert (ended.outcome, told in ended.content, len(peer.bodies)) == (outcome, True, 1)


async def test_a_401_is_tried_once_more_with_a_new_token(peer):
    peer.replies = [web.Response(status=401), web.json_response("mild")]
    _, ended, _ = await events_of_one_call(peer.entry | {"parameters": CITY})
    first, second = peer.headers
    assert ended.content == "mild"
    assert first["Authorization"] != second["Authorization"]
    assert first["Idempotency-Key"] == second["Idempotency-Key"]


async def test_a_second_401_is_a_refusal_that_does_not_show_the_token(peer):
    peer.replies = [lambda request: web.Response(status=401, text=request.headers["Authorization"])] * 3
    _, ended, _ = await events_of_one_call(peer.entry | {"parameters": CITY})
    assert (ended.outcome, len(peer.bodies)) == ("refused", 2)
    assert ended.content.endswith("Bearer [token]")


async def test_a_tool_with_no_scopes_is_sent_no_token(peer):
    peer.replies = [web.json_response("mild")]
    await events_of_one_call(peer.entry | {"parameters": CITY, "oauth_scopes": []})
    assert "Authorization" not in peer.headers[0]


async def test_a_huge_answer_and_a_dead_service_are_tool_errors(peer):
    peer.replies = [web.Response(text="x" * (http.MAX_ANSWER_BYTES + 1))]
    for entry, told in ((peer.entry, "over 10,000,000 bytes"), ({"port": free_port()}, "Cannot reach")):
        _, ended, _ = await events_of_one_call(entry | {"parameters": CITY})
        assert (ended.outcome, told in ended.content) == ("error", True)


async def test_parameters_come_from_openapi_json(peer):
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Ask"}}}}
    peer.document = {
        "paths": {"/forecast": {"post": {"summary": "Tomorrow's weather", "requestBody": body}}},
        "components": {"schemas": {"Ask": CITY}},
    }
    peer.replies = [web.json_response("mild")]
    _, _, offered = await events_of_one_call(peer.entry)
    assert (offered.description, offered.parameters) == ("Tomorrow's weather", CITY)


def publishing(schema):
    body = {"content": {"application/json": {"schema": schema}}}
    return {"openapi": "3.0.3", "paths": {"/forecast": {"post": {"requestBody": body}}}}


async def test_a_service_may_publish_openapi_3_0(peer):
    days = {"type": "integer", "minimum": 0, "exclusiveMinimum": True, "nullable": True}
    peer.document = publishing({"type": "object", "nullable": True, "properties": {"days": days}})
    peer.replies = [web.json_response("mild")]
    _, ended, offered = await events_of_one_call(peer.entry)
    assert ended.content == "mild"
    assert offered.parameters == {
        "type": "object",
        "properties": {"days": {"type": ["integer", "null"], "exclusiveMinimum": 0}},
    }


async def test_references_in_the_team_files_parameters_are_written_out(peer):
    parameters = {"properties": {"city": {"$ref": "#/$defs/Name"}}, "$defs": {"Name": {"type": "string"}}}
    peer.replies = [web.json_response("mild")]
    _, _, offered = await events_of_one_call(peer.entry | {"parameters": parameters})
    assert offered.parameters == {"type": "object", "properties": CITY["properties"]}


@pytest.mark.parametrize(
    "document", [None, publishing({"type": "array"}), publishing({"properties": {"city": {"type": "str"}}})]
)
async def test_without_usable_parameters_the_user_is_told_and_the_call_still_goes(peer, document):
    peer.document, peer.replies = document, [web.json_response("mild")]
    events, ended, _ = await events_of_one_call(peer.entry)
    (note,) = [event.text for event in events if isinstance(event, Noted)]
    assert "tool_services.weather.parameters" in note
    assert ended.content == "mild"


async def test_a_silent_service_does_not_hold_up_the_run(monkeypatch):
    monkeypatch.setattr(remote_tools, "DESCRIBE_SECONDS", 0.05)
    with silent_port() as port:
        events, ended, _ = await events_of_one_call({"port": port, "timeout": 0.05})
    assert any("parameters are unknown" in event.text for event in events if isinstance(event, Noted))
    assert ended.outcome == "error"


@pytest.mark.parametrize(("seconds", "known"), [(600, []), (-1, ["city"])])
async def test_published_parameters_are_read_again_when_they_are_old(peer, monkeypatch, seconds, known):
    def redeploy(_):
        peer.document = publishing(CITY)
        return web.json_response("mild")

    monkeypatch.setattr(services, "DESCRIPTION_SECONDS", seconds)
    peer.document, peer.replies = publishing({}), [redeploy]
    model = ScriptedModel(call("weather"), "Done.")
    await Team(agents=[AGENT], tool_services={"weather": peer.entry}, llm=model).run("Weather?")
    assert list(model.requests[1].tools[0].parameters["properties"]) == known


SERVICE = '''
from retinue import Context
from retinue.services import serve_tool

def weather(city: str, context: Context) -> str:
    """Tomorrow's weather."""
    return f"Mild in {city}, {context.agent}."

serve_tool(weather, "team.yaml")
'''


@pytest.mark.parametrize("has_token_service", [True, False])
async def test_serve_tool(has_token_service):
    port, token_port = ports(2)
    keys = {"oauth_service": {"port": token_port}} if has_token_service else {}
    write_team(agents=[AGENT], tool_services={"weather": {"port": port}}, **keys)
    Path("weather.py").write_text(SERVICE)
    with subprocess.Popen([sys.executable, "weather.py"]) as process:
        try:
            wait_until_up(f"http://127.0.0.1:{port}/health", process)
            _, ended, offered = await events_of_one_call({"port": port}, **keys)
            bare = await ask("POST", f"http://127.0.0.1:{port}/tools/weather", json={"city": "Oslo"})
        finally:
            process.terminate()
    assert (offered.description, offered.parameters["required"]) == ("Tomorrow's weather.", ["city"])
    assert (ended.content, bare.status, process.returncode) == ("Mild in Oslo, guide.", 401, 0)


def test_serve_tool_needs_an_entry():
    def wether(): ...

    with pytest.raises(InputError, match="Did you mean 'weather'"):
        serve_tool(wether, write_team(agents=[AGENT], tool_services={"weather": {"port": 1}}))
