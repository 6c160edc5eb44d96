"""The pages say only what is true, and explain it, at real size."""

import asyncio
import re
import threading
from contextlib import aclosing

import pytest
from playwright.sync_api import expect

from retinue.config.load import load_team
from retinue.config.schema import Database
from retinue.console import runs
from retinue.console.requests import RunsWanted
from retinue.console.timeline import prompt_at
from retinue.dialogue.reputation import Reputation
from retinue.errors import InputError
from retinue.journal import events as ev
from retinue.journal.open import open_store
from retinue.journal.store import Lease
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.testing import call
from tests.experiments.conftest import Lab
from tests.support import retinue, write_team
from tests.support.dialogues import haggle


def test_a_withheld_request_has_no_prompt_and_a_killed_run_has_totals(page, console, background):
    reply = {"role": "assistant", "content": "Hm."}
    events = [
        ev.RunStarted(run_id="r", team="t", input="Go"),
        ev.TurnBegan(turn="1", agent="a"),
        ev.ModelAsked(turn="1", agent="a"),
        ev.SignalHeeded(turn="1", signal="message"),
        ev.MessageAdded(turn="1", message={"role": "user", "content": "Wait"}, source="person"),
        ev.ModelAsked(turn="1", agent="a"),
        ev.ModelReplied(turn="1", agent="a", message=reply, input_tokens=700, output_tokens=77),
        ev.CallStarted(turn="1", call="c", agent="helper", tool="add", arguments={}),
    ]
    for seq, event in enumerate(events, 1):
        event.seq = seq

    async def store_and_die():
        store = open_store(Database())
        await store.append(Lease("r"), events)
        await store.release(Lease("r"))
        with pytest.raises(InputError, match="never sent"):
            await prompt_at(store, "r", 3)

    background(store_and_die()).result()
    page.goto(console.url)
    expect(page.locator("tbody tr")).to_contain_text(re.compile("interrupted.*777"))
    page.get_by_role("link", name="Go").click()
    expect(page.locator("[data-kind=tool] small")).to_have_text("helper")
    expect(page.get_by_role("button", name="Prompt")).to_have_count(1)


def test_permissions_are_those_of_check_for_the_file_as_it_is_now(page, console, team, run, model_server):
    run("Hi", "Hello.")
    names = [f"regional_customer_support_specialist_{number}" for number in range(11)]
    tools = {
        f"tool_{n}": {"function": "tools.py:echo", "oauth_scopes": [f"s{n % 11}:use"]} for n in range(25)
    }
    agents = [
        {"name": "lead", "oauth_scopes": ["s0:use"], "handoffs": names[2:], "delegates": names[:3]},
        *(
            {"name": name, "tools": list(tools)[number::11], "oauth_scopes": [f"s{number}:use"]}
            for number, name in enumerate(names)
        ),
    ]
    write_team(name="shop", llm=model_server.llm, tools=tools, agents=agents)
    checked = retinue("check", team).stdout.split("  lead (holds s0:use)\n")[1].split(f"\n  {names[0]}")[0]

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{console.url}#/team")
    page.get_by_role("button", name="lead").click()
    expect(page.locator(".reach .open")).to_have_text([line.strip() for line in checked.splitlines()])
    expect(page.locator(".reach .closed").first).to_have_text(
        f"not tool_1, by delegation to {names[1]}: lacks s1:use"
    )
    expect(page.locator(".node[data-access=closed] .name")).to_have_text(["tool_1", "tool_12", "tool_23"])
    drawn = page.locator(".node.agent").evaluate_all(
        "nodes => nodes.map((node) => [...node.querySelectorAll('.name')].map((line) => line.textContent))"
    )
    assert sorted(map("".join, drawn)) == sorted(["lead", *names])
    paths = page.locator("g.edge:not(.tool) path").evaluate_all("all => all.map((p) => p.getAttribute('d'))")
    assert len(set(paths)) == len(paths) == 12
    expect(page.get_by_role("button", name="Theme")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_an_agent_is_highlighted_with_its_routes_to_their_ends(page, start_console, team, model_server):
    chain = [{"name": a, "delegates": [b]} for a, b in ("ab", "bc", "cd")]
    chain[2]["oauth_scopes"] = scopes = ["pay:use"]
    last = {"name": "d", "tools": ["pay"], "oauth_scopes": scopes}
    tools = {"pay": {"function": "tools.py:pay", "oauth_scopes": scopes}}
    write_team(llm=model_server.llm, tools=tools, agents=[*chain, last])
    page.goto(f"{start_console(team).url}#/team")
    page.locator(".node.agent").nth(1).click()
    expect(page.locator(".node.agent:not(.dimmed) .name")).to_have_text(["b", "c", "d"])
    expect(page.locator("g.edge.near")).to_have_count(2)
    expect(page.locator("g.edge.closing title")).to_have_text(["c asks d"])


def test_a_long_workflow_keeps_its_step_in_view_and_an_answer_is_no_approval(
    page, console, run, model_server
):
    steps = [{"name": f"step{number}", "output": "x"} for number in range(16)]
    write_team(llm=model_server.llm, agents=[{"name": "a"}], workflow=[*steps, {"ask": "Go on?"}])
    page.goto(f"{console.address}#/runs/{run('Go')}")
    expect(page.locator(".workflow [data-state=stopped]")).to_be_in_viewport(ratio=0.99)
    page.get_by_label("Your answer").fill("No")
    page.get_by_role("button", name="Answer").click()
    expect(page.locator(".timeline .decision")).to_have_text("Answered by console")
    expect(page.locator(".settled")).to_contain_text("Answered by console")


def test_trials_crowd_out_no_session_and_wait_for_no_one(page, start_console, team, background):
    async def fill():
        store = open_store(Database())
        trial = {"labels": {"experiment": "e", "variant": "v"}}
        made = [("real", {"session": "mine"}), ("move", {"kind": "move"})]
        for name, keys in (*made, *((f"trial{number}", trial) for number in range(55))):
            started = ev.RunStarted(seq=1, run_id=name, team="shop", input=name, **keys)
            await store.append(Lease(name), [started, ev.RunStopped(seq=2, status="waiting")])

    background(fill()).result()
    url = start_console(team).url
    page.goto(f"{url}#/talk")
    expect(page.get_by_role("link", name="mine")).to_be_visible()
    page.goto(f"{url}#/overview")
    expect(page.locator(".waiting td.wide small")).to_have_text(["real", "move"])
    page.goto(f"{url}#/runs")
    page.get_by_label("trial", exact=True).select_option("No trials")
    expect(page.locator("a.row-link")).to_have_text(["move", "real"])


def test_a_failure_before_any_reply_counts_against_its_agent(page, console, run):
    run("Hi", call("transfer_to_clerk"))  # and then the script has run out
    page.goto(f"{console.url}#/overview?by=agent")
    expect(page.locator(".groups tr", has_text="clerk").locator("td").nth(2)).to_have_text("1")
    page.get_by_role("link", name="clerk").click()
    expect(page.locator("a.row-link")).to_have_text(["Hi"])


def test_a_workflow_is_drawn_with_its_live_step(page, console, model_server, background, held_reply):
    rounds = {"repeat": [{"name": "draft", "agent": "a"}], "at_most": 2}
    workflow = [{"name": "plan", "agent": "a"}, {"name": "polish", **rounds}, {"name": "send", "agent": "a"}]
    runner = Runner(load_team(write_team(llm=model_server.llm, agents=[{"name": "a"}], workflow=workflow)))
    model_server.script("Planned.", "First.", held_reply)
    working = background(RunService(runner.store, runner).run("Go", run_id="w"))
    assert held_reply.asked.wait(60)
    page.goto(f"{console.url}#/runs/w")
    expect(page.locator(".workflow [data-state=live] .name")).to_have_text(["polish", "draft"])
    expect(page.locator(".workflow [data-state=done] .name")).to_have_text(["plan"])
    held_reply.release.set()  # and then the script has run out
    assert working.result().status == "failed"
    expect(page.locator(".workflow [data-state=live]")).to_have_count(0)


def test_standings_show_their_evidence_and_keep_teams_apart(page, console, background):
    async def deal():
        await haggle(store := open_store(Database()))
        other = Reputation("buyer", store=store, team="elsewhere")
        for _ in range(3):
            other.record("seller", good=False)
        other.hear("friend", "seller", good=True)
        await other.saved()

    background(deal()).result()
    page.goto(f"{console.url}#/dialogues")
    elsewhere = page.locator(".card", has_text="Standings in elsewhere")
    expect(elsewhere).to_contain_text(
        re.compile(r"blacklisted until .*0\.0 for, 6\.0 against.*friend: 0\.[23] for")
    )
    page.get_by_role("link", name="negotiation").click()
    expect(page.locator(".standing")).to_have_text([re.compile(r"seller in the eyes of buyer0\.67")])


def test_an_experiment_is_watched_and_its_report_keeps_the_place(page, console, model_server, background):
    lab, go_on = Lab(model_server), threading.Event()
    echo = model_server.otherwise
    model_server.otherwise = lambda body: (len(model_server.requests) <= 4 or go_on.wait(120)) and echo(body)
    working = background(asyncio.to_thread(retinue, "experiment", lab.file(concurrency=1)))
    try:
        page.goto(f"{console.url}#/experiments")
        expect(page.locator("main")).to_contain_text(re.compile(r"4 of 16 trials.*keen201\.00"))
    finally:
        go_on.set()
    working.result()
    page.locator(".row-link").click()

    link = page.frame_locator("iframe").get_by_role("link", name="Open the run").first
    link.scroll_into_view_if_needed()
    link.click()
    expect(page.locator(".timeline")).to_be_visible()
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.frames[1].evaluate("scrollY") > 0
    page.frame_locator("iframe").locator("h2").first.click()
    page.keyboard.press("4")
    expect(page.locator(".graph .name")).to_have_text(["clerk"])
    expect(page.locator(".facts")).to_have_text("As team.yaml is now")


@pytest.mark.parametrize("read_at_once", [2, 500])
def test_an_old_waiting_run_is_found_behind_many_open_ones(read_at_once, monkeypatch, background):
    monkeypatch.setattr(runs, "OPEN_RUNS_READ", read_at_once)

    async def find():
        async with aclosing(open_store(Database())) as store:
            for name, status in enumerate(["waiting", "completed", "paused", "paused", "paused"]):
                started = ev.RunStarted(seq=1, run_id=str(name), team="shop")
                await store.append(Lease(str(name)), [started, ev.RunStopped(seq=2, status=status)])
            return await runs.waiting_runs(store, RunsWanted())

    found = background(find()).result()
    assert [[row["run"].run_id for row in each["rows"]] for each in found] == [["0"], [], ["4", "3", "2"], []]
