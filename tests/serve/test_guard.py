import asyncio
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import urlopen

import openai
import pytest

from retinue import Team
from retinue.net import http
from retinue.run.capabilities.services import tokens_for
from retinue.serve.guard import Rates
from retinue.testing import call
from tests.support import free_port
from tests.support.services import ask
from tests.support.serving import Client, Held, echo, payments, serving, shop, until

CLIENTS = {
    "ada": {"oauth_scopes": ["team:run"]},
    "bob": {"oauth_scopes": ["team:run"]},
    "boss": {"oauth_scopes": ["team:approve"]},
    "guest": {"oauth_scopes": ["other"]},
}


@pytest.fixture
def guarded(serve):
    async def start(settings=None, **keys):
        oauth = {"port": free_port(), "clients": CLIENTS}
        api = await serve(serve={"authentication": True} | (settings or {}), oauth_service=oauth, **keys)
        return api, *[await api.as_caller(name) for name in ("ada", "bob", "boss")]

    return start


async def test_everything_but_health_and_descriptions_needs_a_token(guarded):
    api, *_ = await guarded()
    guest = await api.as_caller("guest")
    for_others = await tokens_for(api.server.gateway.config).own("ada", "http://localhost:1/elsewhere")

    for path in ("/v1/runs", "/v1/chat/completions", "/mcp", "/a2a"):
        for client, status in (
            (api, 401),
            (Client(api.url, "junk"), 401),
            (Client(api.url, for_others), 401),
            (guest, 403),
        ):
            response = await client.post(path)
            assert response.status == status and response.headers["WWW-Authenticate"].startswith("Bearer")
    for path in ("/health", "/ready", "/openapi.json", "/.well-known/oauth-protected-resource/mcp"):
        assert (await api.get(path)).status == 200


async def test_a_token_is_the_openai_clients_key(guarded, model_server):
    model_server.otherwise = echo
    api, ada, *_ = await guarded()
    request = {"model": "shop", "messages": [{"role": "user", "content": "Hi"}]}

    async with openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=ada.token) as client:
        assert (await client.chat.completions.create(**request)).choices[0].message.content == "heard Hi"
        with pytest.raises(openai.AuthenticationError):
            await client.with_options(api_key="sk-guess").chat.completions.create(**request)


async def test_callers_share_no_runs_sessions_or_keys(guarded, model_server):
    model_server.otherwise = echo
    _, ada, bob, _ = await guarded()
    key = {"Idempotency-Key": "same"}
    hers = (await ada.post("/v1/runs", key, input="a", session="s", wait=True)).value
    his = (await bob.post("/v1/runs", key, input="b", session="s", wait=True)).value
    path = f"/v1/runs/{hers['run_id']}"

    refusals = [await bob.get(path + end) for end in ("", "/events")]
    refusals += [await bob.post(path + end) for end in ("/cancel", "/resume", "/approve", "/deny")]

    assert (hers["output"], his["output"]) == ("heard a", "heard b")
    assert [run["run_id"] for run in (await bob.get("/v1/runs")).value["runs"]] == [his["run_id"]]
    absent = await bob.get("/v1/runs/none")
    assert all((refusal.status, refusal.value) == (404, absent.value) for refusal in refusals)


async def test_runs_with_and_without_a_token_stay_apart(guarded, serve, model_server):
    model_server.otherwise = call("pay", amount=5)
    _, ada, _, boss = await guarded()
    hers, local = await ada.run(), await Team.load("team.yaml").run("Hi")

    assert [each["run_id"] for each in (await boss.get("/v1/approvals")).value["approvals"]] == [
        hers["run_id"]
    ]
    assert (await boss.post(f"/v1/runs/{local.run_id}/approve")).status == 404
    anyone = await serve()
    assert [run["run_id"] for run in (await anyone.get("/v1/runs")).value["runs"]] == [local.run_id]
    assert (await anyone.post(f"/v1/runs/{hers['run_id']}/approve")).status == 404


async def test_approving_takes_its_own_scope_and_gives_nothing_else(guarded, model_server):
    model_server.script(call("pay", amount=5), "Paid.")
    _, ada, _, boss = await guarded()
    run = await ada.run()
    path = f"/v1/runs/{run['run_id']}"

    refused = [
        await ada.post(f"{path}/approve"),
        await ada.post(f"{path}/deny"),
        await ada.get("/v1/approvals"),
    ]
    refused += [await boss.get(path), await boss.post("/v1/runs")]
    [waiting] = (await boss.get("/v1/approvals")).value["approvals"]

    assert {response.status for response in refused} == {403} and payments() == []
    assert (waiting["caller"], waiting["call"]["arguments"]) == ("ada", {"amount": 5})
    assert (await boss.post(f"{path}/approve")).status == 200
    assert (await ada.ended(run))["output"] == "Paid."
    assert [event["by"] for event in await ada.events(run) if event["type"] == "call_decided"] == ["boss"]


async def test_a_question_is_for_the_runs_own_caller(guarded, model_server):
    model_server.script(
        call("ask_person", question="Which tea?"), lambda body: body["messages"][-1]["content"]
    )
    _, ada, _, boss = await guarded(agent={"ask_person": True})
    run = await ada.run()
    path = f"/v1/runs/{run['run_id']}/approve"

    assert (await boss.get("/v1/approvals")).value["approvals"] == []
    assert (await boss.post(path, result="Black")).status == 409
    assert (await ada.post(path)).value["error"]["code"] == "answer_needed"
    await ada.post(path, result="Green")
    assert (await ada.ended(run))["output"] == "Green"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "team.test"}, 200),
        ({"Host": "rebound.test:8000"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Origin": "http://localhost:3001"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_only_named_hosts_and_pages_can_drive_an_open_server(serve, model_server, headers, status):
    model_server.otherwise = echo
    api = await serve(serve={"url": "http://team.test", "origins": ["http://localhost:3000"]})

    response = await api.post("/v1/runs", headers, wait=True)

    assert (response.status, len(model_server.requests)) == (status, status == 200)
    allowed = headers.get("Origin") if status == 200 else None
    assert response.headers.get("Access-Control-Allow-Origin") == allowed


async def test_a_named_page_passes_the_preflight_without_a_token(guarded):
    api, *_ = await guarded({"origins": ["http://localhost:3000"]})
    headers = {
        "Origin": "http://localhost:3000",
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }

    async with (await http()).options(f"{api.url}/v1/runs", headers=headers) as response:
        assert response.ok and response.headers["Access-Control-Allow-Headers"] == "authorization"


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/chat/completions", "/mcp", "/a2a"])
async def test_a_large_body_is_refused_announced_or_not(serve, path):
    api = await serve(serve={"body_bytes": 1000})

    async def in_chunks():
        for _ in range(3):
            yield b" " * 400

    assert (await ask("POST", api.url + path, data=b" " * 1001)).status == 413
    assert (await ask("POST", api.url + path, data=in_chunks())).status == 413


async def test_a_caller_that_reads_only_after_sending_still_hears_why(serve):
    api = await serve()

    with pytest.raises(HTTPError, match="413"):
        await asyncio.to_thread(urlopen, f"{api.url}/v1/runs", b" " * 30_000_000)


async def test_a_full_queue_says_when_to_come_back(serve, model_server):
    model_server.otherwise = held = Held()
    api = await serve(serve={"concurrency": 2, "queue": 3})

    replies = await asyncio.gather(*(api.post("/v1/runs") for _ in range(12)))
    await held.reached(2)

    accepted = [reply.value for reply in replies if reply.status == 202]
    assert sorted([await api.status(run) for run in accepted]) == ["queued"] * 3 + ["running"] * 2
    assert [reply.headers["Retry-After"] for reply in replies if reply.status == 429] == ["1"] * 7
    held.release()
    assert {(await api.ended(run))["status"] for run in accepted} == {"completed"}
    assert (await api.run())["status"] == "completed"


async def test_requests_past_the_open_ones_allowed_are_told_to_come_back(serve, monkeypatch):
    api = await serve()
    monkeypatch.setattr("retinue.serve.guard.MAX_OPEN_REQUESTS", 1)
    assert [(await api.get("/v1/models")).status for _ in range(2)] == [200, 200]

    monkeypatch.setattr("retinue.serve.guard.MAX_OPEN_REQUESTS", 0)
    reply = await api.get("/v1/models")
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")


async def test_each_caller_has_its_own_rate(guarded):
    _, ada, bob, _ = await guarded({"requests_per_minute": 2})

    replies = [await ada.get("/v1/models") for _ in range(3)]

    assert [reply.status for reply in replies] == [200, 200, 429]
    assert 0 < int(replies[-1].headers["Retry-After"]) <= 30
    assert (await bob.get("/v1/models")).status == (await ada.get("/health")).status == 200


def test_an_allowance_comes_back_when_it_was_said_to(monkeypatch):
    now = 1000.0
    monkeypatch.setattr("retinue.serve.guard.monotonic", lambda: now)
    rates = Rates()

    assert [rates.spend("ada", 7) for _ in range(7)] == [0] * 7
    now += rates.spend("ada", 7) + 0.001
    assert rates.spend("ada", 7) == 0 < rates.spend("ada", 7)


async def test_a_server_takes_over_the_token_service_of_one_that_has_gone(serve, model_server):
    keys = {
        "serve": {"authentication": True},
        "oauth_service": {"port": (port := free_port()), "clients": CLIENTS},
    }

    async def is_back():
        with suppress(OSError):
            return (await ask("GET", f"http://127.0.0.1:{port}/.well-known/jwks.json")).ok

    with serving(shop(model_server.llm, **keys)) as (first, _):
        await serve(**keys)
        first.kill()
        first.wait()
    await until(is_back)
