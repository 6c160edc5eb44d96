"""The parts of a run's life that do not depend on the front end."""

import asyncio
import base64
import contextvars
import os
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.testclient import TestClient

from retinue import Agent, Context, InputError, Team, events
from retinue.run.core.edits import edited, edits_between
from retinue.run.core.redaction import Redactor
from retinue.run.core.sessions import read_state
from retinue.testing import ScriptedModel, call
from tests.support import retinue
from tests.support.serving import Held, echo, payments, shop

SECRET = "pa$$ w/ord-ü-12345"
JSON = st.recursive(
    st.none() | st.integers(2, 5) | st.text("ab", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=8,
)


def team_of(model, *tools, **keys):
    return Team(llm=model, agents=[Agent(name="a", tools=list(tools))], **keys)


def said(request):
    return [message["content"] for message in request.messages if message["role"] == "user"]


@given(JSON, JSON)
def test_edits_turn_the_old_value_into_the_new(old, new):
    before = {"value": old}
    assert edited(before, edits_between(before, {"value": new})) == {"value": new}
    assert before == {"value": old}


@given(st.binary(max_size=5), st.binary(max_size=5))
def test_a_secret_is_found_in_base64_wherever_it_stands(before, after):
    assert "[secret]" in Redactor([SECRET]).text(base64.b64encode(before + SECRET.encode() + after).decode())


async def test_a_run_is_started_followed_and_listed():
    team = team_of(ScriptedModel("one", "two"))
    run_id = await team.start("Hi", user=(user := uuid4()), history=[{"role": "user", "content": "Before"}])
    seen = [event async for event in team.follow(run_id)]
    assert isinstance(seen[0], events.RunStarted) and seen[-1].output == "one"
    assert (await team.result(run_id)).status == "completed"
    await team.run("Other")
    assert [run.run_id for run in await team.runs(user=user, agent="a", tool_failed=False)] == [run_id]
    assert not await team.runs(since=datetime.now() + timedelta(1))
    with pytest.raises(InputError, match="no status 'done'"):
        await team.runs(status="done")


async def test_a_session_belongs_to_its_user():
    team = team_of(model := ScriptedModel(*["ok"] * 3))
    for user, text in (("ada", "mine"), ("bob", "yours"), ("ada", "again")):
        await team.run(text, session="s", user=user)
    assert list(map(said, model.requests)) == [["mine"], ["yours"], ["mine", "again"]]


async def test_a_finished_run_keeps_its_history_when_an_earlier_turn_ends_later(model_server):
    model_server.script(call("pay", amount=5), "second", "first", "third")
    team = Team.load(shop(model_server.llm))
    first, second = [await team.run(text, session="s") for text in "12"]
    before = (await read_state(team._runner.store, second.run_id)).history
    await team.approve(first.run_id)
    await team.resume(first.run_id)
    await team.run("3", session="s")
    assert (await read_state(team._runner.store, second.run_id)).history == before
    last = [message["content"] for message in model_server.requests[-1]["messages"][1:] if message["content"]]
    assert last == ["2", "second", "1", "paid", "first", "3"]


async def test_a_growing_context_is_stored_once():
    def note(number: int, context: Context) -> int:
        context["notes"] = [*context.get("notes", []), "x" * 500]
        return len(context["notes"])

    script = [step for number in range(30) for step in (call("note", number=number), "ok")]
    team = team_of(ScriptedModel(*script), note)
    results = [await team.run("go", session="s") for _ in range(30)]
    sizes = [len(str(await team._runner.store.events(result.run_id))) for result in results]
    assert sizes[-1] < sizes[5] + 200
    assert len((await team_of(ScriptedModel()).result(results[-1].run_id)).context["notes"]) == 30


async def test_a_pause_reaches_a_delegate_and_twice_is_once(model_server):
    held = Held(call("look_up", word="tea"))
    model_server.script(call("ask_helper", request="Look."), held, "found", "done")
    agents = [{"name": "clerk", "delegates": ["helper"]}, {"name": "helper", "tools": ["look_up"]}]
    team = Team.load(shop(model_server.llm, agents=[each | {"system_prompt": "Help."} for each in agents]))
    run_id = await team.start("go")
    await held.reached()
    for _ in range(2):
        await team._service.pause(run_id)
    held.release()
    assert ((await team.result(run_id)).status, len(model_server.requests)) == ("paused", 2)
    await team._service.pause(run_id)
    assert [event async for event in team.stream(resume=run_id)][-1].output == "done"


async def test_an_old_approval_does_not_answer_a_later_question():
    started = asyncio.Event()

    async def pay() -> None:
        started.set()
        await asyncio.Future()

    team = team_of(ScriptedModel(call("pay")), "pay", tools={"pay": {"function": pay, "approval": True}})
    waiting = await team.run("go")
    await team.approve(waiting.run_id, waiting.pending[0].call)
    resuming = asyncio.create_task(team.resume(waiting.run_id))
    await started.wait()
    resuming.cancel()
    await asyncio.wait([resuming])
    [asked] = (await team.resume(waiting.run_id)).pending
    with pytest.raises(InputError, match=asked.call):
        await team.approve(waiting.run_id, waiting.pending[0].call)
    await team.approve(waiting.run_id, asked.call, result="It was paid.")


async def test_a_resume_is_told_what_is_not_as_it_was(model_server):
    model_server.script(call("pay", amount=5), "done")
    team, home = Team.load(shop(model_server.llm)), Path.cwd()
    run_id = (await team.run("go", deps=object())).run_id
    Path("tools.py").write_text(Path("tools.py").read_text() + "\n# edited")
    with pytest.warns(match="tools.py changed after this run began"):
        await team.approve(run_id)
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    with pytest.raises(InputError, match=f"began in {home}"):
        await team.resume(run_id)
    done = await asyncio.to_thread(retinue, "resume", run_id)
    assert (done.stdout, "goes on without them" in done.stderr) == ("done\n", True)
    os.chdir(home)
    assert payments() == ["5"]


async def test_secrets_and_hooks_have_no_way_around_them(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    given = []

    def fetch(token: str = "") -> str:
        given.append(token)
        raise ValueError("card 4111 is unknown")

    def mask(*arguments):
        return arguments[-2].replace("4111", "****") if isinstance(arguments[-2], str) else None

    hooks = {"tool_call": [lambda *_: {"token": SECRET}], "tool_result": [mask], "input": [mask]}
    team = team_of(model := ScriptedModel(call("fetch"), "ok"), fetch, hooks=hooks)
    picture = {"type": "image_url", "image_url": {"url": f"https://example.com/a.png?key={quote(SECRET)}"}}
    result = await team.run([picture], history=[{"role": "assistant", "content": "Your card is 4111."}])
    stored = str(await team._runner.store.events(result.run_id)) + str(model.requests[-1].messages)
    assert given == [SECRET] and "card **** is unknown" in stored
    assert not any(text in stored for text in ("card 4111", "is 4111", SECRET, quote(SECRET)))


async def test_a_value_that_could_not_be_read_back_is_refused():
    def count(context: Context) -> None:
        context["huge"] = 2**20000

    result = await team_of(ScriptedModel(call("count"), "ok"), count).run("go")
    assert "cannot keep this value" in result.messages[2]["content"] and result.context == {}


async def test_a_locked_journal_does_not_stall_the_event_loop():
    team = team_of(ScriptedModel("one", "two"), database={"path": "runs.db"})
    await team.run("go")
    with closing(sqlite3.connect("runs.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        running, began = asyncio.create_task(team.run("go")), time.monotonic()
        await asyncio.sleep(0.2)
        assert not running.done() and time.monotonic() - began < 20
    assert (await running).output == "two"


def test_run_sync_keeps_its_loop_and_the_callers_context_variables():
    tenant, seen = contextvars.ContextVar("tenant"), []

    async def look() -> None:
        seen.append((asyncio.get_running_loop(), tenant.get()))

    async def in_a_notebook():
        team.run_sync("go")

    team = team_of(ScriptedModel(*[call("look"), "ok"] * 2), look)
    tenant.set("acme")
    team.run_sync("go")
    asyncio.run(in_a_notebook())
    assert seen[0] == seen[1] and seen[0][1] == "acme"


def test_a_team_is_mounted_in_another_app(model_server):
    model_server.otherwise = echo
    app = Starlette()
    app.mount("/agents", Team.load(shop(model_server.llm)).asgi())
    with TestClient(app) as client:
        run = client.post("/agents/v1/runs", json={"input": "Hi", "wait": True}).json()
        assert run["output"] == "heard Hi"
        assert client.get("/agents/openapi.json").json()["servers"] == [{"url": "http://testserver/agents"}]
        foreign = {"origin": "https://example.com"}
        assert client.post("/agents/v1/runs", json={"input": "Hi"}, headers=foreign).status_code == 403
