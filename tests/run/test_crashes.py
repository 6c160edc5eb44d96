"""Kills a real process at every boundary of a run, and resumes it."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from retinue import Team
from retinue.journal.store import RunHeld
from retinue.testing import call
from tests.support import retinue, write_team

TOOLS = """
import os, signal, time
from pathlib import Path

def boundary(name):
    with open("boundaries", "a") as file:
        print(name, file=file)
    if len(Path("boundaries").read_text().splitlines()) == int(os.environ.get("DIE_AT", 0)):
        os.kill(os.getpid(), signal.SIGKILL)

def effect(name):
    boundary("before " + name)
    with open("effects", "a") as file:
        print(name, file=file)
    boundary("after " + name)
    return name + " done"

async def charge():
    return effect("charge")

async def email():
    return effect("email")

async def look():
    return effect("look")
"""

RUN_AND_DIE = """
import asyncio
from retinue import Team
from retinue.journal.sqlite_writer import Writer
from tools import boundary

commit = Writer._commit
def commit_between_boundaries(store, batch):
    if not any("_append" in repr(write.change) for write in batch):
        return commit(store, batch)
    boundary("before commit")
    outcomes = commit(store, batch)
    boundary("after commit")
    return outcomes
Writer._commit = commit_between_boundaries
Team.load("team.yaml").run_sync("go")
"""
BOUNDARIES = 30


def reply(body):
    told = [message for message in body["messages"] if message["role"] == "tool"]
    if body["messages"][0]["content"] == "Help.":
        return "helped" if told else call("look")
    script = {
        0: call("transfer_to_clerk"),
        1: [call("charge"), call("email")],
        3: call("ask_helper", request="x"),
    }
    return script.get(len(told), "finished")


@pytest.fixture
def team_file(model_server):
    model_server.otherwise = reply
    Path("tools.py").write_text(TOOLS)
    look = {"function": "tools.py:look", "idempotent": True}
    return write_team(
        llm=model_server.llm,
        tools={"charge": "tools.py:charge", "email": "tools.py:email", "look": look},
        agents=[
            {"name": "router", "system_prompt": "Route.", "handoffs": ["clerk"]},
            {
                "name": "clerk",
                "system_prompt": "Work.",
                "tools": ["charge", "email"],
                "delegates": ["helper"],
            },
            {"name": "helper", "system_prompt": "Help.", "tools": ["look"]},
        ],
    )


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def run_and_die_at(boundary, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT", str(boundary))
        return subprocess.run([sys.executable, "-c", RUN_AND_DIE], check=False).returncode


def test_the_boundaries_are_all_counted(team_file, monkeypatch):
    assert run_and_die_at(0, monkeypatch) == 0
    assert len(lines("boundaries")) == BOUNDARIES


@pytest.mark.parametrize("boundary", range(2, BOUNDARIES + 1))
async def test_resume_repeats_no_finished_call(team_file, model_server, monkeypatch, boundary):
    assert run_and_die_at(boundary, monkeypatch) == -9
    team = Team.load(team_file)
    [summary] = await team._runner.store.runs()
    recorded = await team._runner.store.events(summary.run_id)
    finished = {event.tool for event in recorded if event.type == "call_ended"}
    started = {event.tool for event in recorded if event.type == "call_started"}
    asked_before, effects_before = len(model_server.requests), lines("effects")

    result = await team.resume(summary.run_id)
    assert {asked.tool for asked in result.pending} == (started - finished) & {"charge", "email"}
    assert set(effects_before) <= started
    for asked in result.pending:
        await team.approve(
            summary.run_id, asked.call, result="done" if asked.tool in effects_before else None
        )

    assert (await team.resume(summary.run_id)).output == "finished"
    effects = Counter(lines("effects"))
    assert (effects["charge"], effects["email"]) == (1, 1)
    assert effects["look"] == 1 + ("look" in effects_before and "look" not in finished)
    replies_kept = sum(event.type == "model_replied" for event in recorded)
    assert len(model_server.requests) - asked_before == 6 - replies_kept
    assert asked_before - replies_kept <= 1


async def test_a_live_process_keeps_its_run_and_ctrl_c_gives_it_up(team_file, model_server):

    asked, release = threading.Event(), threading.Event()
    model_server.script(lambda body: (asked.set(), release.wait(60), "late")[-1])
    command = [sys.executable, "-m", "retinue", "run", team_file, "go"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert asked.wait(60)
        [summary] = json.loads(retinue("runs", "--json").stdout)
        with pytest.raises(RunHeld):
            await Team.load(team_file).resume(summary["run_id"])
        process.send_signal(signal.SIGINT)
        assert f"retinue resume {summary['run_id']}" in process.stderr.read()
    release.set()
    assert retinue("resume", summary["run_id"]).stdout == "finished\n"
