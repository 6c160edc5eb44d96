"""A journal that release 0.1 wrote opens and goes on. `write_journals.py` says what it holds."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from retinue import Team
from tests.release.write_journals import FOLDER, HERE
from tests.support import retinue


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, model_server, monkeypatch):
    shutil.copytree(HERE / "shop", ".", dirs_exist_ok=True)
    monkeypatch.setenv("MODEL_URL", model_server.url)
    dump = (HERE / f"{request.param}-0.1.sql").read_text(encoding="utf-8").replace(FOLDER, str(Path.cwd()))
    if request.param == "sqlite":
        with closing(sqlite3.connect("runs.db")) as db:
            db.executescript(dump)
        return {"path": "runs.db"}
    url = request.getfixturevalue("postgres_url")
    request.getfixturevalue("postgres").execute(dump, url)
    return {"url": url}


def command(database, *arguments):
    done = retinue(*arguments, "--database", *database.values())
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def last_prompt(model_server):
    return json.dumps(model_server.requests[-1]["messages"], ensure_ascii=False)


async def test_the_waiting_run_is_approved_and_its_session_goes_on(database, model_server):
    team = Team.load(".", [{"database": database}])
    (waiting,) = await team.runs(status="waiting")
    model_server.script("That makes 12.", "You have paid 12.")

    await team.approve(waiting.run_id)
    resumed = json.loads(command(database, "resume", waiting.run_id, "--json"))
    assert (resumed["output"], resumed["context"]) == ("That makes 12.", {"paid": 12})

    result = await team.run("How much was it?", session="visit")
    assert (result.agent, result.context) == ("clerk", {"paid": 12})
    said = [message["content"] for message in model_server.requests[-1]["messages"][1:]]
    in_order = ["Pay 5 to the café.", "Paid 5.", "That makes 5.", "And 7 more.", "Paid 7.", "That makes 12."]
    assert [text for text in said if text in in_order] == in_order


async def test_a_finished_run_is_whole_and_replays(database):
    team = Team.load(".", [{"database": database}])
    first = (await team.runs())[-1]
    result = await team.result(first.run_id)
    assert (result.output, result.context, result.usage.output_tokens) == ("That makes 5.", {"paid": 5}, 15)
    command(database, "replay", first.run_id)


async def test_the_agent_remembers_and_goes_on_remembering(database, model_server):
    model_server.otherwise = "Noted."
    team = Team.load("concierge.yaml", [{"database": database}])
    await team.run("Which locker is mine?")
    prompts = json.dumps(model_server.requests)
    assert "The locker is 31." in prompts and "My bicycle is red." in prompts
    await team.run("What did I ask?")
    assert "Which locker is mine?" in last_prompt(model_server)


def test_the_experiment_runs_only_its_new_case(database, model_server):
    model_server.otherwise = "It is 15."
    with Path("cases.csv").open("a") as cases:
        cases.write("What do 9 and 6 make?,15\n")
    findings = json.loads(command(database, "experiment", "experiment.yaml", "--json"))
    asked = [body["messages"][-1]["content"] for body in model_server.requests]
    assert asked == ["What do 9 and 6 make?"] * 2
    assert [variant["means"]["contains"]["mean"] for variant in findings["variants"]] == [
        pytest.approx(2 / 3)
    ] * 2
