import asyncio
import json
from contextlib import aclosing
from pathlib import Path

import pytest

from retinue import InputError, Team
from retinue.journal.open import open_journal
from retinue.run.archive import prune
from retinue.testing import call
from tests.support import free_port, in_journal_files, retinue
from tests.support.services import ask
from tests.support.serving import Held, echo, serve, shop

__all__ = ["serve"]

MEMORY = {"session": {"enable_memory": True}}


async def test_a_users_text_leaves_the_file_and_its_log_and_others_stay(model_server):
    def answer(body):
        if (last := body["messages"][-1])["role"] == "tool":
            return "noted"
        return (
            call("pay", amount=1) if "Pay" in last["content"] else call("look_up", word=last["content"] * 30)
        )

    model_server.otherwise = answer
    team = Team.load(shop(model_server.llm, **MEMORY, limits={"result_characters": 100}))
    await team.run("quokka one", user="ada")
    assert await prune(team._runner.store, 1e12, None, dry_run=False) == 1
    run = await team.run("quokka two", user="ada", session="s")
    await team.run("Pay the quokka", user="ada")
    await team.run("wombat", user="bob", session="s")
    await team.feedback(run.run_id, good=False, note="No quokka.")
    await team.result(await team._service.fork(run.run_id, 3))
    assert in_journal_files("quokka")

    assert await team.forget(user="ada") == 3
    assert not in_journal_files("quokka") and in_journal_files("wombat")
    await team.run("Again", user="bob", session="s")
    assert "wombat" in json.dumps(model_server.requests[-1])


async def test_a_session_goes_with_its_forks_and_only_for_one_user(model_server):
    model_server.otherwise = echo
    team = Team.load(shop(model_server.llm, **MEMORY))
    await team.run("wombat", user="ada", session="other")
    await team.run("numbat", user="bob", session="s")
    run_id = (await team.run("quokka", user="ada", session="s")).run_id
    for _ in range(2):
        run_id = (await team.result(await team._service.fork(run_id, 2))).run_id

    with pytest.raises(InputError, match="2 users have a session"):
        await team.forget(session="s")
    with pytest.raises(InputError, match="Name the user or the session"):
        await team.forget(user="")
    assert await team.forget(user="ada", session="s") == 3
    assert [in_journal_files(word) for word in ("quokka", "wombat", "numbat")] == [False, True, True]
    assert "quokka" not in (await team.run("Hi", user="ada", session="s")).output


async def test_copies_in_experiments_go_and_the_scores_stay(model_server):
    model_server.otherwise = echo
    team = Team.load(shop(model_server.llm))
    for word in ("quokka", "wombat"):
        await team.feedback((await team.run(word, session=word)).run_id, good=True)
    Path("cases.jsonl").write_text((await asyncio.to_thread(retinue, "cases")).stdout)
    experiment = {
        "team": "team.yaml",
        "cases": "cases.jsonl",
        "variants": {"same": {}},
        "score": ["contains"],
    }
    Path("trial.yaml").write_text(json.dumps(experiment))
    done = await asyncio.to_thread(retinue, "experiment", "trial.yaml")
    assert done.returncode == 0, done.stderr

    done = await asyncio.to_thread(retinue, "database", "forget", "--session", "quokka")

    assert "Erased 2 runs" in done.stderr and not in_journal_files("quokka")
    async with aclosing(open_journal(None)) as store:
        [(_, findings)] = await store.scan("experiment_findings")
    assert [case["input"] for case in findings["cases"]] == ["(erased)", "wombat"]
    assert [trial["values"]["contains"] for trial in findings["trials"]] == [1, 1]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_caller_erases_its_own_user_even_mid_run(database, request, serve, model_server):
    model_server.otherwise = echo
    clients = {name: {"oauth_scopes": ["team:run"]} for name in ("north", "south")}
    keys = {"database": {"url": request.getfixturevalue("postgres_url")}} if database == "postgres" else {}
    oauth = {"port": free_port(), "clients": clients}
    api = await serve(serve={"authentication": True}, oauth_service=oauth, **keys)
    north, south = await api.as_caller("north"), await api.as_caller("south")
    theirs = await south.run("wombat", user="a/b", session="s")
    model_server.otherwise = held = Held()
    run = await north.start("quokka", user="a/b")
    await held.reached()

    assert (await ask("DELETE", f"{api.url}/v1/sessions/s", north.token)).value == {"runs": 0}
    assert (await ask("DELETE", f"{api.url}/v1/users/a%2Fb", north.token)).value == {"runs": 1}
    held.release()
    assert (await north.get(f"/v1/runs/{run['run_id']}")).status == 404
    assert await south.status(theirs) == "completed"
    assert database == "postgres" or not in_journal_files("quokka")
    assert (await ask("DELETE", f"{api.url}/v1/sessions/s?user=a/b", south.token)).value == {"runs": 1}
