import asyncio
from pathlib import Path

import pytest

from retinue.testing import call
from tests.support import free_port
from tests.support.services import ask
from tests.support.serving import Held, shop, until


def instructions(body):
    return body["messages"][0]["content"]


def last_result(body):
    return body["messages"][-1]["content"]


def replace(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


async def reloaded(api, edit, *arguments):
    before = (await api.get("/ready")).value["loaded_at"]

    async def is_newer():
        return (await api.get("/ready")).value["loaded_at"] > before

    edit(*arguments)
    await until(is_newer)


async def rejected(api):
    return (await api.get("/ready")).value["edit_rejected"]


async def test_the_team_file_its_overlays_and_folders_are_followed(serve, model_server):
    model_server.otherwise = lambda body: f"{instructions(body)} {body.get('temperature')} {body['model']}"
    Path("clerk").mkdir()
    Path("clerk/instructions.md").write_text("One.")
    Path("extra.yaml").write_text("llm: {model: small}")
    api = await serve(agents=[{"name": "clerk", "folder": "clerk"}], overlays=[Path("extra.yaml")])

    await reloaded(api, replace, "clerk/instructions.md", "One", "Two")
    await reloaded(api, Path("clerk/clerk_configuration.json").write_text, '{"temperature": 0.5}')
    await reloaded(api, replace, "extra.yaml", "small", "large")
    run = await api.run()
    await reloaded(api, replace, "team.yaml", '"shop"', '"store"')

    assert run["output"] == "Two. 0.5 large"
    assert (await api.get("/v1/models")).value["data"][0]["id"] == "store"
    assert await api.status(run) == "completed"


async def test_runs_in_flight_keep_their_prompt_and_code(serve, model_server):
    Path("notes.py").write_text("NOTE = 'old'")
    Path("tools.py").write_text(
        "from notes import NOTE\n"
        "def look_up():\n    return NOTE\n"
        "def pay():\n    return NOTE\n"
        "def prompt(variables):\n    return NOTE\n"
    )
    model_server.script(call("pay"), held := Held(call("look_up")), call("look_up"))
    model_server.otherwise = lambda body: f"{instructions(body)} {last_result(body)}"
    api = await serve(agent={"system_prompt": "", "prompt_function": "tools.py:prompt"})
    waiting, running = await api.run(), await api.start()
    await held.reached()

    await reloaded(api, replace, "notes.py", "old", "new")
    assert (await api.run())["output"] == "new new"
    held.release()
    await api.post(f"/v1/runs/{waiting['run_id']}/approve")

    assert (await api.ended(running))["output"] == (await api.ended(waiting))["output"] == "old old"


async def test_a_waiting_run_keeps_its_team_across_a_restart(serve, model_server):
    model_server.script(call("pay", amount=1), instructions)
    run = await (await serve()).run()

    restarted = await serve(agent={"system_prompt": "Other instructions."})
    await restarted.post(f"/v1/runs/{run['run_id']}/approve")

    assert (await restarted.ended(run))["output"] == "Secret instructions."


@pytest.mark.parametrize(
    ("file", "old", "new", "reported"),
    [
        ("team.yaml", '"system_prompt"', '"system_promt"', "team.yaml:"),
        ("tools.py", "from pathlib", "from nowhere", "tools.py:2"),
        ("team.yaml", '"name": "shop"', '"database": {"path": "x.db"}', "needs a restart"),
    ],
)
async def test_a_broken_edit_is_reported_and_the_old_team_serves(
    serve, model_server, caplog, file, old, new, reported
):
    model_server.script(call("look_up", word="tea"), last_result)
    api = await serve()

    replace(file, old, new)
    await until(lambda: rejected(api))

    assert reported in caplog.text
    assert (await api.run())["output"] == "internal note on tea"
    await reloaded(api, replace, file, new, old)
    assert not await rejected(api)


async def test_an_edit_that_names_a_missing_file_takes_effect_when_the_file_comes(serve, model_server):
    model_server.otherwise = instructions
    api = await serve()
    shop(model_server.llm, agents=[{"name": "clerk", "folder": "clerk"}])
    await until(lambda: rejected(api))

    Path("clerk").mkdir()
    await reloaded(api, Path("clerk/instructions.md").write_text, "At last.")

    assert (await api.run())["output"] == "At last."


async def test_the_token_service_keeps_its_port_and_learns_of_new_callers(serve):
    port, secret = free_port(), "a-long-enough-secret"
    clients = {"ada": {"oauth_scopes": ["team:run"], "client_secret": secret}}
    api = await serve(serve={"authentication": True}, oauth_service={"port": port, "clients": clients})

    await reloaded(api, replace, "team.yaml", '"ada"', '"eve"')
    await asyncio.sleep(0.3)
    form = {"grant_type": "client_credentials", "client_id": "eve", "client_secret": secret}
    api.token = (await ask("POST", f"http://localhost:{port}/token", data=form)).value["access_token"]

    assert (await api.get("/v1/models")).status == 200


async def test_a_broken_edit_reaches_no_workflow_and_no_condition_for_approval(serve):
    Path("flows.py").write_text(
        "async def main(flow):\n    return await flow.tool('pay', {'amount': 1})\n"
        "def is_large(amount):\n    return amount > 100\n"
    )
    tools = {
        "look_up": "tools.py:look_up",
        "pay": {"function": "tools.py:pay", "approval": "flows.py:is_large"},
    }
    api = await serve(workflow="flows.py:main", tools=tools)

    replace("flows.py", "async def", "async deaf")
    replace("tools.py", "from pathlib", "from nowhere")
    await until(lambda: rejected(api))

    assert (await api.run())["output"] == "paid"
