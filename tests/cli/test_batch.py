import asyncio
import csv
import json
import signal
from pathlib import Path

import pytest

from retinue.config.load import load_team
from retinue.experiments.batch import Batch
from retinue.experiments.journaled import Allowance
from retinue.experiments.schema import Budget
from retinue.run.runner import Runner
from retinue.testing import call
from tests.support import retinue, write_team
from tests.support.cluster import working
from tests.support.workflows import Echo

TOOLS = """
import os, signal

def save(text: str) -> str:
    with open("saved", "a") as file:
        print(text, file=file)
    if text == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return text
"""


def write_rows(*rows):
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    Path("in.jsonl").write_text("\n".join(lines))


def inputs(*texts):
    write_rows(*({"input": text} for text in texts))


def results():
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def batch(*options, out="out.jsonl"):
    return retinue("batch", "team.yaml", "in.jsonl", "--out", out, *options)


def reply(body):
    text = body["messages"][-1]["content"]
    return None if text == "bad" else text.upper()


@pytest.fixture
def team(model_server):
    model_server.otherwise = reply
    Path("tools.py").write_text(TOOLS)

    def team(**keys):
        llm = model_server.llm | {"price": {"input": 1000, "output": 0}}
        return write_team(
            **{"llm": llm, "agents": [{"name": "a"}], "tools": {"save": "tools.py:save"}} | keys
        )

    team()
    return team


def test_a_bad_row_fails_alone_and_only_failures_are_redone(team, model_server):
    write_rows({"id": "first", "input": "=x"}, "{oops", {"id": "blank", "input": ""}, *[{"input": "bad"}] * 2)
    done = batch()
    assert (done.returncode, [row["id"] for row in results()]) == (1, ["first", "2", "blank", "4", "5"])
    assert [row["status"] for row in results()] == ["completed"] + ["failed"] * 4
    assert "in.jsonl:2: This is not JSON" in results()[1]["error"]
    assert "1 completed" in done.stdout and "cost $0." in done.stdout
    asked = len(model_server.requests)

    write_rows({"id": "first", "input": "=x"}, *[{"input": "bad"}] * 2)
    assert (batch().returncode, len(model_server.requests)) == (1, asked)
    model_server.otherwise = "mended"
    assert (batch("--retry-failed", out="out.csv").returncode, len(model_server.requests)) == (0, asked + 2)
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["id", "run_id", "status", "output", "error"]
    assert [row["output"] for row in rows] == ["'=X", "mended", "mended"]


def test_after_a_kill_no_effect_is_repeated(team):
    team(workflow=[{"tool": "save", "arguments": {"text": "{{ input }}"}}, {"agent": "a"}])
    inputs("one", "bad", "die", "two")
    assert batch("--concurrency=1").returncode == -signal.SIGKILL
    assert batch("--retry-failed").returncode == 1
    assert [row["status"] for row in results()] == ["completed", "failed", "waiting", "completed"]
    retinue("approve", results()[2]["run_id"], "--result", "lived")
    batch()
    assert [row["output"] for row in results()] == ["ONE", None, "LIVED", "TWO"]
    assert Path("saved").read_text().split() == ["one", "bad", "die", "two"]


def test_a_budget_stops_it_and_a_changed_team_is_refused(team, model_server):
    inputs("a", "b", "c")
    done = batch("--budget=0.001", "--concurrency=1", "--json")
    assert (done.returncode, json.loads(done.stdout)["statuses"]) == (1, {"completed": 1, "skipped": 2})
    team(agents=[{"name": "a", "system_prompt": "New."}])
    refused = batch()
    assert (refused.returncode, "--keep-finished" in refused.stderr, len(results())) == (2, True, 3)
    assert (batch("--keep-finished").returncode, len(model_server.requests)) == (0, 3)
    assert (batch("--fresh").returncode, len(model_server.requests)) == (0, 6)


@pytest.mark.parametrize(
    ("rows", "out", "message"),
    [
        ([{"input": "x"}], "out.txt", "ends in .jsonl or .csv"),
        ([{"input": "x"}], "in.jsonl", "is the file of inputs"),
        ([{"question": "x"}], "out.jsonl", "has no key `input`"),
    ],
)
def test_bad_input_runs_nothing(team, model_server, rows, out, message):
    write_rows(*rows)
    done = batch(out=out)
    assert (done.returncode, message in done.stderr, model_server.requests) == (2, True, [])


async def outputs_of(loaded):
    runner, lines = Runner(loaded), []
    job = Batch(runner, "key", Allowance(Budget(), None))
    await job.run(Path("in.jsonl"), 4, lines.append, lambda failed: None)
    await runner.store.aclose()
    return [line["output"] for line in lines]


async def test_results_are_in_the_order_of_the_rows_and_columns_are_variables(team):
    async def slow(text):
        await asyncio.sleep(0.05 * text.startswith("0"))
        return text

    team(workflow=[{"agent": "a", "input": "{{ input }} {{ context.city }}"}])
    write_rows(*({"input": number, "City": "Oslo"} for number in range(9)))
    loaded = load_team("team.yaml", [{"llm": Echo(a=slow)}])
    assert await outputs_of(loaded) == [f"{number} Oslo" for number in range(9)]


async def test_with_a_broker_workers_do_the_work(team, model_server, nats_server, postgres_url):
    workflow = [{"for_each": "input.split()", "steps": [{"agent": "a"}]}]
    loaded = load_team(
        team(database={"url": postgres_url}, broker={"url": nats_server.url}, workflow=workflow)
    )
    inputs("a b", "c")
    outputs = asyncio.create_task(outputs_of(loaded))
    await asyncio.sleep(0.5)
    assert model_server.requests == []
    async with working(loaded):
        assert await outputs == [["A", "B"], ["C"]]


def test_a_row_with_a_stray_cell_keeps_its_id_and_a_partial_cost_says_so(team, model_server):
    unpriced = {"name": "b", "llm": model_server.llm | {"model": "other", "price": None}}
    team(agents=[{"name": "a"}, unpriced], workflow=[{"agent": "a"}, {"agent": "b"}])
    Path("in.csv").write_text("ID,input\n2,tea\n1,milk,sugar\n")
    done = retinue("batch", "team.yaml", "in.csv", "--out", "out.jsonl")
    assert [(row["id"], row["status"]) for row in results()] == [("2", "completed"), ("1", "failed")]
    assert "without the calls of unknown price in 1 of the rows" in done.stdout


def test_a_row_whose_wait_has_expired_goes_on(team, model_server):
    team(agents=[{"name": "a", "ask_person": True}], limits={"waiting_seconds": 0.01})
    model_server.script(call("ask_person", question="Which?"))
    inputs("x")
    assert (batch().returncode, batch().returncode) == (3, 0)
    assert "DID NOT ANSWER IN TIME" in results()[0]["output"]


def test_what_rows_write_in_the_workspace_is_no_change_of_the_team(team, model_server):
    Path("notes").mkdir()
    team(agents=[{"name": "a", "tools": ["workspace"]}], workspace={"path": "notes", "write": True})
    model_server.script(call("write_file", path="x.txt", text="x"))
    inputs("x")
    assert (batch().returncode, batch().returncode, len(model_server.requests)) == (0, 0, 2)
