"""Acting on runs from the page."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from retinue import Agent, Team
from retinue.testing import ScriptedModel, call
from tests.support import retinue

PAY = (call("transfer_to_clerk"), call("pay", amount=12345678901234567891))


def status(page):
    return page.locator(".title .badge")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def told_last(model_server):
    return model_server.requests[-1]["messages"][-1]["content"]


def test_approving_runs_the_call_once_and_the_run_goes_on(page, console, run, model_server):
    page.goto(f"{console.address}#/runs/{run('Pay', *PAY, 'Done.')}")
    expect(page.locator(".question")).to_contain_text(
        re.compile("clerk wants to call pay.*12345678901234567891", re.S)
    )
    assert not Path("paid.txt").exists()
    press(page, "Approve")
    expect(status(page)).to_have_text("completed")
    expect(page.locator(".timeline")).to_contain_text("Approved by console")
    assert Path("paid.txt").read_text() == "12345678901234567891\n"


def test_with_two_calls_waiting_the_run_goes_on_after_the_second(page, console, run, model_server):
    both = [call("pay", amount=1), call("pay", amount=2)]
    page.goto(f"{console.address}#/runs/{run('Pay', PAY[0], both, 'Done.')}")
    page.get_by_role("button", name="Approve").first.click()
    expect(page.locator(".question")).to_have_count(1)
    expect(status(page)).to_have_text("waiting")
    page.get_by_label("Reason").last.press_sequentially("Too much.")
    page.keyboard.press("Control+Enter")  # this must not approve it
    page.get_by_role("button", name="Deny").last.click()
    expect(status(page)).to_have_text("completed")
    assert Path("paid.txt").read_text() == "1\n"
    assert told_last(model_server).endswith("did not run. Too much.")


def test_a_question_is_answered(page, console, run, model_server):
    page.goto(
        f"{console.address}#/runs/{run('Hm', PAY[0], call('ask_person', question='Which day?'), 'Fine.')}"
    )
    expect(page.locator(".question")).to_contain_text("Which day?")
    page.get_by_label("Your answer").press_sequentially("Friday")
    page.keyboard.press("Control+Enter")
    expect(status(page)).to_have_text("completed")
    assert told_last(model_server) == "Friday"


def test_a_run_in_another_process_is_paused_given_a_message_and_resumed(
    page, console, team, model_server, background, held_reply
):
    model_server.script(held_reply, "In French, then.")
    with pytest.warns(UserWarning, match="intern"):
        working = background(Team.load(team).run("Start"))
    page.goto(console.address)
    page.get_by_role("link", name="Start").click()
    expect(page.locator(".timeline")).to_contain_text("asking the model")
    assert held_reply.asked.wait(60)

    press(page, "Pause")
    expect(page.get_by_role("button", name="Pausing")).to_be_disabled()
    held_reply.release.set()
    assert working.result().status == "paused"
    expect(page.locator(".timeline")).to_contain_text("Paused by a person")

    press(page, "Add a message")
    page.get_by_role("textbox", name="Message").press_sequentially("Use French.")
    press(page, "Send")
    expect(page.locator(".notice")).to_have_text("To be read before the next model call: Use French.")
    press(page, "Resume")
    expect(status(page)).to_have_text("completed")
    assert told_last(model_server) == "Use French."


def test_cancelling_a_waiting_run_runs_nothing(page, console, run):
    run_id = run("Pay", *PAY)
    retinue("approve", run_id)
    page.goto(f"{console.address}#/runs/{run_id}")
    press(page, "Cancel run")
    press(page, "Cancel it")
    expect(status(page)).to_have_text("cancelled")
    expect(page.locator(".totals")).to_contain_text("Steps2")
    assert not Path("paid.txt").exists()


def test_a_fork_takes_an_overlay_and_explains_a_bad_one(page, console, run, model_server):
    run_id = run("Add", PAY[0], call("add", a=2, b=3), "5")
    page.goto(f"{console.address}#/runs/{run_id}")
    page.get_by_role("button", name="Fork").last.click()
    for overlay, words in {
        "llm:\n  temprature: 0": "Did you mean 'temperature'",
        "gone.yaml": "gone.yaml",
        "agents: [{name: clrek, system_prompt: Speak French.}]": "no agent 'clrek'. Did you mean 'clerk'",
    }.items():
        page.get_by_label("Overlay").fill(overlay)
        press(page, "Start the fork")
        expect(page.get_by_role("alert")).to_contain_text(re.compile(words))

    model_server.script("Cinq.")
    page.get_by_label("Overlay").fill("agents: [{name: clerk, system_prompt: Speak French.}]")
    press(page, "Start the fork")
    expect(page.locator(".timeline li")).to_contain_text(["hands off", "Forked from", "Cinq."])
    assert [message["content"] for message in model_server.requests[-1]["messages"]][::5] == [
        "Speak French.",
        "5",
    ]
    expect(page.locator(".diff div")).to_have_text(
        ["agents.clerk.system_prompt", "-Keep the books.", "+Speak French."]
    )
    page.get_by_role("link", name=f"fork of {run_id}").click()
    expect(page.locator(".facts code")).to_have_text(run_id)

    page.get_by_role("link", name="Compare").click()  # among the original's forks
    expect(page.locator("main")).to_contain_text("They part after 5 shared steps.")
    expect(page.locator(".compared li:visible", has_not_text="Tool calling for")).to_have_text(
        [re.compile(words) for words in ("clerk.*5$", "completed", "Forked from", r"Cinq\.$", "completed")]
    )
    expect(page.locator(".diff .added")).to_have_text("+Speak French.")


def test_a_team_built_in_python_is_decided_here_and_resumed_there(page, console, background):
    def pay() -> str:
        return "Paid."

    team = Team(
        agents=[Agent(name="clerk", tools=["pay"])],
        tools={"pay": {"function": pay, "approval": True}},
        llm=ScriptedModel(call("pay"), "Done."),
    )
    run_id = background(team.run("Pay")).result().run_id
    page.goto(f"{console.address}#/runs/{run_id}")
    expect(page.locator(".notice")).to_contain_text("built in Python")
    press(page, "Approve")
    expect(page.locator(".question")).to_have_count(0)
    expect(page.get_by_role("button", name=re.compile("Resume|Fork"))).to_have_count(0)
    assert background(team.resume(run_id)).result().output == "Done."
    expect(status(page)).to_have_text("completed")


def test_stopping_the_console_leaves_its_runs_resumable(page, console, run, model_server, held_reply):
    run_id = run("Pay", *PAY, held_reply, "Done.")
    page.goto(f"{console.address}#/runs/{run_id}")
    press(page, "Approve")
    assert held_reply.asked.wait(60)
    console.stop()
    assert json.loads(retinue("runs", "--json").stdout)[0]["status"] == "interrupted"
    assert retinue("resume", run_id).stdout == "Done.\n"
