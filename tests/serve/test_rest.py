import asyncio
import json
from pathlib import Path

import jsonschema_rs
import openapi_spec_validator
import pytest

from retinue import Team
from retinue.net import http
from retinue.testing import call
from tests.support.services import ask
from tests.support.serving import Held, echo, payments


async def test_a_run_is_started_then_read(serve, model_server):
    model_server.script(held := Held("Hello, Ada."))
    api = await serve(agent={"system_prompt": "Help {{ user }}."})

    started = await api.post("/v1/runs", input="Hi", context={"user": "Ada"})
    assert (started.status, started.value["status"]) == (202, "running")
    held.release()
    run = (await api.get(started.headers["Location"] + "?wait=true")).value

    assert (run["status"], run["output"], run["agent"]) == ("completed", "Hello, Ada.", "clerk")
    assert run["usage"]["output_tokens"] == 5
    assert model_server.requests[0]["messages"][0]["content"] == "Help Ada."
    assert (await api.get(started.headers["Location"])).value == run


async def test_one_key_is_one_run_however_often_it_is_sent(serve, model_server):
    model_server.otherwise = echo
    api, key = await serve(), {"Idempotency-Key": "order-17"}

    replies = await asyncio.gather(*(api.post("/v1/runs", key, input="Hi", wait=True) for _ in range(10)))
    restarted = await serve()
    replies.append(await restarted.post("/v1/runs", key, input="Hi"))
    conflict = await api.post("/v1/runs", key, input="Something else")

    assert len({(reply.value["run_id"], reply.value["output"]) for reply in replies}) == 1
    assert len(model_server.requests) == 1
    assert (conflict.status, conflict.value["error"]["code"]) == (409, "idempotency_key_reused")


async def test_events_are_followed_live_and_picked_up_again(serve, model_server):
    model_server.script(call("look_up", word="tea"), held := Held("Tea is in stock."))
    api = await serve()
    run = await api.start(stream_text=True)

    first = []
    async for event in api.follow(run):
        first.append(event)
        if event["type"] == "call_ended":
            break
    rest = asyncio.create_task(api.events(run, after=first[-1]["id"]))
    await asyncio.sleep(0.2)
    held.release()
    events = first + await rest

    stored = [event for event in events if event["id"]]
    assert [event["id"] for event in stored] == [str(seq) for seq in range(1, len(stored) + 1)]
    assert stored == await api.events(run)
    assert stored[-1]["output"] == "Tea is in stock."
    assert [event["text"] for event in events if not event["id"]] == ["Tea is in stock."]
    past_the_end = {"Last-Event-ID": stored[-1]["id"]}
    async with (await http()).get(f"{api.url}/v1/runs/{run['run_id']}/events", headers=past_the_end) as again:
        assert again.status == 204


@pytest.mark.parametrize("transcripts", [False, True])
async def test_instructions_drafts_and_tool_results_are_shown_only_on_request(
    serve, model_server, transcripts
):
    Path("hooks.py").write_text("def redact(text, context):\n    return text.replace('4242', '****')\n")
    model_server.script(call("look_up", word="tea"), "Card 4242.")
    api = await serve(
        serve={"transcripts": transcripts}, hooks={"output": "hooks.py:redact"}, agent={"is_saboteur": True}
    )

    run = await api.run(stream_text=True)
    shown = json.dumps([run, [event | {"at": 0, "seconds": 0} for event in await api.events(run)]])

    assert run["output"] == "Card ****."
    for private in ("Secret instructions", "saboteur", "internal note", "Card 4242"):
        assert (private in shown) == transcripts


async def test_cancelling_does_not_wait_for_the_model(serve, model_server):
    model_server.script(held := Held(call("look_up", word="tea")))
    api = await serve()
    run = await api.start()
    following = asyncio.create_task(api.events(run))
    await held.reached()

    cancelled = await api.post(f"/v1/runs/{run['run_id']}/cancel")

    assert cancelled.value["status"] == (await following)[-1]["status"] == "cancelled"
    assert (await api.post(f"/v1/runs/{run['run_id']}/resume")).value["status"] == "cancelled"


async def test_a_cancelled_run_cannot_be_approved_and_a_completed_one_not_cancelled(serve, model_server):
    model_server.script(call("pay", amount=5), "Hello.")
    api = await serve()
    waiting, done = await api.run(), await api.run()

    cancelled = (await api.post(f"/v1/runs/{waiting['run_id']}/cancel")).value

    assert (cancelled["status"], cancelled["pending"]) == ("cancelled", [])
    assert (await api.post(f"/v1/runs/{waiting['run_id']}/approve")).status == 409
    assert (await api.post(f"/v1/runs/{done['run_id']}/cancel")).value == done
    assert payments() == []


async def test_the_run_goes_on_once_every_call_is_decided(serve, model_server):
    model_server.script([call("pay", amount=5), call("pay", amount=500)], "Paid one.")
    api = await serve()
    run = await api.run()
    small, large = (pending["id"] for pending in run["pending"])
    path = f"/v1/runs/{run['run_id']}"

    assert (await api.post(f"{path}/approve")).value["error"]["code"] == "call_needed"
    decisions = await asyncio.gather(
        api.post(f"{path}/approve", call=small), api.post(f"{path}/deny", call=large, reason="Too much.")
    )

    assert [decision.status for decision in decisions] == [200, 200]
    assert (await api.ended(run))["output"] == "Paid one."
    assert payments() == ["5"]
    assert "Too much." in model_server.requests[-1]["messages"][-1]["content"]


async def test_a_failed_run_can_be_resumed(serve, model_server):
    api = await serve()
    run = await api.run()
    assert run["status"] == "failed" and "script has run out" in run["error"]

    model_server.script("Better now.")
    await api.post(f"/v1/runs/{run['run_id']}/resume")

    assert (await api.ended(run))["output"] == "Better now."


async def test_turns_of_a_session_wait_for_each_other_and_others_do_not(serve, model_server):
    model_server.script(held := Held(echo))
    model_server.otherwise = echo
    api = await serve()
    one, two, three, four = [await api.start(text, session="ada") for text in ("1", "2", "3", "4")]
    await held.reached()

    assert (await api.run("x", session="bob"))["output"] == "heard x"
    assert [await api.status(run) for run in (one, two)] == ["running", "queued"]
    assert (await api.post(f"/v1/runs/{three['run_id']}/cancel")).value["status"] == "cancelled"
    held.release()

    assert (await api.ended(four))["output"] == "heard 1 | 2 | 4"


async def test_the_wait_for_a_turn_does_not_count_as_working_time(serve, model_server):
    model_server.script(held := Held(), "second")
    api = await serve(serve={"concurrency": 1})
    first, second = await api.start(), await api.start()
    await asyncio.sleep(1)
    held.release()

    assert (await api.ended(second))["usage"]["seconds"] < (await api.ended(first))["usage"]["seconds"]


async def test_a_run_of_another_process_is_waited_for(serve, model_server):
    model_server.script(held := Held("From elsewhere."))
    api = await serve()
    elsewhere = asyncio.create_task(Team.load("team.yaml").run("Hi"))
    await held.reached()
    [run] = (await api.get("/v1/runs")).value["runs"]

    waiting = asyncio.gather(api.ended(run), api.events(run), elsewhere)
    await asyncio.sleep(0.1)
    held.release()
    ended, events, _ = await waiting

    assert ended["output"] == events[-1]["output"] == "From elsewhere."


async def test_runs_are_listed_in_pages(serve, model_server):
    model_server.otherwise = echo
    api = await serve()
    for text in "abc":
        await api.run(text)

    first = (await api.get("/v1/runs?limit=2")).value
    second = (await api.get(f"/v1/runs?limit=2&before={first['next']}")).value

    assert [run["input"] for run in first["runs"] + second["runs"]] == ["c", "b", "a"]
    assert second["next"] is None


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "/v1/runs", b"{oops", 400, "Invalid JSON"),
        ("POST", "/v1/runs", b"\xff\xfe", 400, "Invalid JSON"),
        ("POST", "/v1/runs", b"[]", 400, "object"),
        ("POST", "/v1/runs", b'{"inptu": "x"}', 400, "inptu"),
        ("POST", "/v1/runs", b'{"input": 5}', 400, "string"),
        ("POST", "/v1/runs", b'{"input": [{"type": "audio"}]}', 400, "audio"),
        ("POST", "/v1/runs", b'{"session": "a\\u0000"}', 400, "printable"),
        ("POST", "/v1/runs", b'{"context": {"a": ' + b"[" * 5000, 400, "recursion"),
        ("GET", "/v1/runs?limit=0", None, 400, "limit"),
        ("GET", "/v1/runs/%00", None, 404, "no run"),
        ("POST", "/v1/runs/none/approve", None, 404, "no run"),
        ("GET", "/nowhere", None, 404, "openapi.json"),
        ("DELETE", "/v1/runs", None, 405, "Not Allowed"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_bad_requests_are_told_why(serve, method, path, body, status, words):
    api = await serve()

    response = await ask(method, api.url + path, data=body)

    assert response.status == status and words in response.value["error"]["message"]
    assert (await api.get("/v1/runs")).value["runs"] == []


async def test_feedback_is_stored_and_runs_are_found_by_it(serve, model_server):
    model_server.otherwise = echo
    api = await serve()
    rated, other = (await api.run())["run_id"], (await api.run())["run_id"]

    given = await api.post(f"/v1/runs/{rated}/feedback", good=False, note="Too short.", expected={"a": 1})

    assert (given.status, given.value["feedback"]) == (200, "bad")
    for query, found in (("feedback=bad", [rated]), ("since=2020-01-01", [other, rated]), ("tool=pay", [])):
        assert [run["run_id"] for run in (await api.get(f"/v1/runs?{query}")).value["runs"]] == found
    assert (await api.post(f"/v1/runs/{other}/feedback", note="No verdict.")).status == 400
    assert (await api.post(f"/v1/runs/{other}/feedback", good=True, expected="x" * 100_001)).status == 400
    assert (await api.post("/v1/runs/unknown/feedback", good=True)).status == 404


async def test_the_openapi_document_is_valid_and_true(serve, model_server):
    model_server.script(call("pay", amount=5))
    api = await serve()
    document = (await api.get("/openapi.json")).value
    openapi_spec_validator.validate(document)
    run_id = (await api.run())["run_id"]

    for path in ("/v1/runs", "/v1/runs/{run_id}", "/v1/approvals", "/health", "/ready"):
        schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        value = (await api.get(path.format(run_id=run_id))).value
        jsonschema_rs.validate(schema | {"components": document["components"]}, value)
