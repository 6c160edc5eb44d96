"""The commands know a workflow: graph, show, replay and fork."""

import json
import shutil
from pathlib import Path

import pytest

from retinue import InputError, RunFailed, Team
from retinue.config.load import load_team
from retinue.config.schema import Database
from retinue.console.graph import team_graph
from retinue.journal import events as ev
from retinue.journal.open import open_store
from retinue.run.fork import fork
from retinue.run.replay import replay
from retinue.run.runner import Runner
from retinue.testing import ScriptedModel
from tests.support import retinue, write_team
from tests.support.workflows import events_of

CODE = """
import asyncio, os, random

def send(text: str) -> str:
    if not os.path.isdir("outbox"):
        raise OSError("no outbox")
    return "sent " + text

async def main(flow):
    dice = await flow.call(random.random)
    notes = await asyncio.gather(flow.agent("a", "x"), flow.agent("a", dice))
    return await flow.tool("send", {"text": str(notes)})
"""
STEPS = [
    {"name": "notes", "for_each": ["x", "y"], "steps": [{"agent": "a"}, {"agent": "b"}]},
    {"repeat": [{"name": "draft", "agent": "a"}], "until": "draft", "at_most": 2},
    {"if": "context.send", "then": [{"tool": "send", "arguments": {"text": "{{ draft }}"}}]},
]


@pytest.fixture
def team(model_server):
    model_server.otherwise = lambda body: f"<{body['messages'][-1]['content']}>"
    Path("code.py").write_text(CODE)
    tools = {"send": {"function": "code.py:send", "approval": True}}
    return write_team(
        llm=model_server.llm, agents=[{"name": "a"}, {"name": "b"}], tools=tools, workflow=STEPS
    )


def test_graph_draws_the_steps(team):
    assert [line.strip() for line in retinue("graph", team).stdout.splitlines()[1:]] == [
        's0(("input"))',
        's1[/"notes<br>for each item in a list"/]',
        'subgraph s1_items ["each item"]',
        's2(["a"])',
        's3(["b"])',
        "end",
        's4[/"repeat<br>at most 2 rounds"/]',
        's5(["draft<br>a"])',
        's6{"draft"}',
        's7{"context#46;send"}',
        's8["send<br>calls send"]',
        's9(("output"))',
        *(f"s{number} --> s{number + 1}" for number in range(6)),
        "s6 -->|no| s4",
        "s6 -->|yes| s7",
        "s7 -->|yes| s8",
        "s8 --> s9",
        "s7 -->|no| s9",
    ]
    graph = team_graph(load_team(team).config)
    assert [node.step for node in graph.workflow.nodes if node.agent] == [
        "notes/*/a",
        "notes/*/b",
        "repeat/*/draft",
    ]
    assert list(graph.edges) == [("n0", "n1", "next"), ("n1", "n0", "next")]


def test_show_groups_events_by_step_and_item(team):
    done = retinue("run", team, "go", "--json")
    shown = retinue("show", json.loads(done.stdout)["run_id"]).stdout
    assert [line[12:] for line in shown.splitlines()][1:9] == [
        "[notes > item 1 > a]",
        "a: <x>",
        "[notes > item 1 > b]",
        "b: <<x>>",
        "[notes > item 2 > a]",
        "a: <y>",
        "[notes > item 2 > b]",
        "b: <<y>>",
    ]


@pytest.mark.parametrize("settings", [[], ["workflow=code.py:main"]])
async def test_a_run_that_waited_and_failed_is_replayed_without_a_call(team, model_server, settings):
    loaded = Team.load(team, settings=settings)
    run_id = (await loaded.run("go", context={"send": True})).run_id
    await loaded.approve(run_id)
    with pytest.raises(RunFailed, match="no outbox"):
        await loaded.resume(run_id)
    Path("outbox").mkdir()
    await loaded.resume(run_id)
    await loaded.approve(run_id)
    output, requests = (await loaded.resume(run_id)).output, len(model_server.requests)
    shutil.rmtree("outbox")
    result, departures = await replay(open_store(Database()), run_id, load_team(team, settings=settings))
    assert (result.output, departures, len(model_server.requests)) == (output, [], requests)


async def test_replay_says_which_step_is_told_something_else(team):
    run_id = (await Team.load(team).run("go")).run_id
    changed = load_team(team, settings=["workflow.draft.input=Other"])
    _, (departure,) = await replay(open_store(Database()), run_id, changed)
    assert "a: it is told something else" in departure


async def test_a_fork_keeps_the_steps_before_it_and_may_change_the_rest(team, model_server):
    run_id = (await Team.load(team).run("go")).run_id
    ended = next(e for e in await events_of(run_id) if isinstance(e, ev.StepEnded) and e.step == "notes")
    model_server.requests.clear()
    runner = Runner(load_team(team, settings=["workflow.draft.input=From {{ notes[0] }}"]))
    result = await runner.drive(await fork(runner, run_id, ended.seq))
    assert (result.output, len(model_server.requests)) == ("<From <<x>>>", 1)


async def test_a_wait_that_expired_is_replayed_as_one(team):
    steps = [{"name": "which", "ask": "Which?", "fallback": [{"agent": "a", "input": "{{ error }}"}]}]
    overlay = {"workflow": steps, "limits": {"waiting_seconds": 1e-6}}
    loaded = Team.load(team, [overlay])
    output = (await loaded.resume(run_id := (await loaded.run("go")).run_id)).output
    overlay["limits"] = {"waiting_seconds": 60}
    result, departures = await replay(open_store(Database()), run_id, load_team(team, [overlay]))
    assert "in time" in output and (result.output, departures) == (output, [])


async def test_a_workflow_of_code_does_not_go_on_in_another_folder(monkeypatch):
    async def main(flow):
        await flow.ask("Now?")
        await flow.call(Path("ledger").touch)

    team = Team(llm=ScriptedModel(), agents=[{"name": "a"}], workflow=main)
    await team.approve(run_id := (await team.run()).run_id, result="Yes.")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pytest.raises(InputError, match="began in"):
        await team.resume(run_id)
