import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from retinue.cli.app import COMMANDS
from retinue.testing import call
from tests.support import RETINUE, free_port, retinue, write_team

TOOLS = """
import os

def pay(amount: int, context_variables):
    context_variables["paid"] = amount
    with open("paid", "a") as file:
        print(amount, file=file)
    return "paid with " + os.environ["SHOP_KEY"]
"""
KEY = "key-0123456789abcdef"


@pytest.fixture
def team(model_server, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    Path("tools.py").write_text(TOOLS)
    return write_team(
        name="shop",
        llm=model_server.llm | {"api_key": "${SHOP_KEY}"},
        tools={"pay": {"function": "tools.py:pay", "approval": True}},
        agents=[
            {"name": "router", "system_prompt": "Route.", "handoffs": ["clerk"]},
            {"name": "clerk", "system_prompt": "Help {{ user | default('all') }}.", "tools": ["pay"]},
        ],
    )


@pytest.fixture
def paid_run(team, model_server):
    model_server.script(call("transfer_to_clerk"), call("pay", amount=5), "Paid.")
    waiting = retinue("run", team, "Pay 5", "--json", "--var", "user=them", "--set", "llm.temperature=0.1")
    result = json.loads(waiting.stdout)
    assert (waiting.returncode, result["status"]) == (3, "waiting")
    assert result["pending"][0]["arguments"] == {"amount": 5}
    assert retinue("approve", result["run_id"], "--call", result["pending"][0]["id"]).returncode == 0
    resumed = retinue("resume", result["run_id"])
    assert (resumed.returncode, resumed.stdout) == (0, "Paid.\n")
    return result["run_id"]


def test_a_run_waits_is_approved_and_keeps_its_secret(paid_run, model_server):
    assert model_server.requests[2]["messages"][0]["content"] == "Help them."
    assert model_server.requests[2]["messages"][-1]["content"] == "paid with [secret]"
    assert not any(
        KEY.encode() in file.read_bytes() for file in Path(".retinue").glob("runs.db*") if file.is_file()
    )
    assert [(run["run_id"], run["status"]) for run in json.loads(retinue("runs", "--json").stdout)] == [
        (paid_run, "completed")
    ]
    shown = retinue("show", paid_run).stdout
    assert "router hands off to clerk" in shown and "clerk calls pay(amount=5)" in shown


def test_replay_calls_nothing_and_says_where_a_changed_team_departs(paid_run, team, model_server):
    same = retinue("replay", paid_run)
    assert (same.returncode, same.stdout) == (0, "Paid.\n")

    team.write_text(team.read_text().replace("Help ", "Serve "))
    reworded = retinue("replay", paid_run)
    assert reworded.returncode == 1
    assert "Step 2, clerk: its instructions changed.\n  -Help them.\n  +Serve them." in reworded.stdout

    rerouted = retinue("replay", paid_run, "--set", "agents.router.handoffs=[]")
    assert "router speaks at step 2, where clerk did" in rerouted.stdout
    assert len(model_server.requests) == 3 and Path("paid").read_text() == "5\n"


SETTERS = """
import asyncio
from retinue import Context

async def put(name: str, value: float, context: Context):
    await asyncio.sleep(value)
    context[name] = value

async def nest(context: Context):
    await context.call("put", {"name": "inner", "value": 0})

def fail(context: Context):
    context["tried"] = True
    raise ValueError
"""


def test_replay_restores_variables_from_racing_nested_and_failed_calls(model_server):
    Path("setters.py").write_text(SETTERS)
    tools = {name: f"setters.py:{name}" for name in ("put", "nest", "fail")}
    team = write_team(llm=model_server.llm, tools=tools, agents=[{"name": "clerk", "tools": [*tools]}])
    racing = [call("put", name="last", value=0.2), call("put", name="last", value=0)]
    model_server.script(racing, call("nest"), call("fail"), "Done.")
    result = json.loads(retinue("run", team, "Go", "--json").stdout)
    replayed = json.loads(retinue("replay", result["run_id"], "--json").stdout)
    assert result["context"] == replayed["context"] == {"last": 0.2, "inner": 0, "tried": True}


def test_at_a_terminal_it_just_asks(team, model_server):
    model_server.script(call("transfer_to_clerk"), call("pay", amount=5), "Paid.")
    ours, theirs = pty.openpty()
    os.write(ours, b"perhaps\nY\n")
    done = subprocess.run(
        [*RETINUE, "run", team, "Pay"], stdin=theirs, stdout=theirs, stderr=theirs, check=False
    )
    shown = os.read(ours, 10_000).decode()
    assert done.returncode == 0 and Path("paid").exists()
    assert "[router -> clerk]" in shown and shown.count("Paid.") == 1
    assert model_server.requests[2]["stream"]


def test_chat_keeps_a_session_and_shows_control_codes_as_text(team, model_server):
    model_server.script(call("transfer_to_clerk"), "One \x1b[2J", "Two")
    assert retinue("chat", team, input="a\n\nb\n").stdout == "One \\x1b[2J\nTwo\n"
    assert [m["content"] for m in model_server.requests[2]["messages"] if m["role"] == "user"] == ["a", "b"]


def test_what_a_team_prints_stays_out_of_the_result(model_server):
    Path("noisy.py").write_text("import os\nprint('one')\ndef shout(): print('two'); os.system('echo three')")
    agents = [{"name": "clerk", "role": "Shouts", "tools": ["shout"]}]
    team = write_team(llm=model_server.llm, tools={"shout": "noisy.py:shout"}, agents=agents)
    model_server.script(call("shout"), "Done.")
    done = retinue("run", team, "Shout", "--json")
    assert {"one", "two", "three"} <= set(done.stderr.splitlines())
    replayed = retinue("replay", json.loads(done.stdout)["run_id"], "--json")
    assert json.loads(replayed.stdout)["output"] == "Done."


def test_a_run_outlives_the_reader_of_its_progress(team, model_server):
    model_server.script(call("transfer_to_clerk"), "Done.")
    with subprocess.Popen([*RETINUE, "run", team, "Hi"], stdout=-1, stderr=-1) as process:
        process.stderr.close()
        assert process.stdout.read() == b"Done.\n"


def test_arguments_are_utf8_where_the_locale_cannot_read_them(team, model_server):
    model_server.script(call("transfer_to_clerk"), "Done.")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert retinue("run", team, "问", "--var", "user=甲", "--session", "会", env=locale).returncode == 0
    assert [m["content"] for m in model_server.requests[1]["messages"][:2]] == ["Help 甲.", "问"]


def test_an_unreachable_server_is_named(team):
    url = f"http://127.0.0.1:{free_port()}/v1"
    done = retinue("run", team, "Hi", "--json", "--set", f"llm.base_url={url}")
    assert done.returncode == 1 and url in json.loads(done.stdout)["error"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["show", "nothing"], "no run 'nothing'"),
        (["runs", "--database", "missing.db"], "no journal at"),
        (["runs", "--database", "tools.py"], "not a database"),
        (["run", "team.yaml", "--var", "user"], "NAME=VALUE"),
    ],
)
def test_bad_input_exits_2(team, arguments, said):
    done = retinue(*arguments)
    assert done.returncode == 2 and said in done.stderr


@pytest.mark.parametrize("command", [name for commands in COMMANDS.values() for name in commands])
def test_every_command_has_help(command):
    assert f"retinue {command}" in retinue(command, "--help").stdout


def test_a_cost_that_lacks_a_price_says_so(team, model_server):
    model_server.script(call("transfer_to_clerk"), "Hello.")
    ran = retinue("run", team, "Hi", "--set", "agents.router.llm.price={input: 1000, output: 1000}")
    assert "plus 1 call of unknown price" in ran.stderr
