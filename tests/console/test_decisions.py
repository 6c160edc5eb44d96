"""A click acts on what the person saw, and its outcome is shown."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from retinue.testing import call
from tests.support.cluster import start_worker

TO_CLERK = call("transfer_to_clerk")


@pytest.fixture(params=["in the console", "on workers"])
def console(request, team, start_console):
    if request.param == "in the console":
        yield start_console()
        return
    url, broker = request.getfixturevalue("postgres_url"), request.getfixturevalue("nats_server")
    cluster = {"database": {"url": url}, "broker": {"url": broker.url}}
    team.write_text(json.dumps(json.loads(team.read_text()) | cluster))
    with start_worker(team, Path("worker.log")) as worker:
        try:
            yield start_console(team)
        finally:
            worker.terminate()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_deciding_cancelling_and_forking(page, console, run, model_server, held_reply):
    calls = [call("pay", amount=5), call("pay", amount=9000), call("pay", amount=7)]
    page.goto(f"{console.address}#/runs/{run('Pay', TO_CLERK, calls, held_reply, 'Forked.')}")
    small, large, last = (page.locator(".asking").nth(index) for index in range(3))
    large.get_by_label("Reason").fill("Far too much.")

    place = button(small, "Approve").bounding_box()
    page.mouse.click(place["x"] + 9, place["y"] + 9)
    expect(small).to_contain_text("Approved by console")
    expect(page.locator(".timeline")).to_contain_text("Approved by console")
    page.mouse.click(place["x"] + 9, place["y"] + 9)  # the second half of a slow double click
    expect(large.get_by_label("Reason")).to_have_value("Far too much.")
    button(large, "Deny").click()
    expect(large).to_contain_text("Denied by console")

    # Another tab approves the last call with other arguments, while this one still shows it.
    page.route("**/api/run?*", lambda route: route.abort())
    other = page.context.new_page()
    other.goto(page.url)
    button(other, "Edit").click()
    other.get_by_label("Arguments").fill('{"amount": 6}')
    button(other, "Approve").click()
    expect(other.locator(".settled")).to_contain_text("Approved with changes")
    other.close()
    button(last, "Deny").click()
    page.unroute("**/api/run?*")
    expect(last).to_contain_text("Approved with changes by console")
    expect(last.get_by_role("alert")).to_have_text(
        "Your “Deny” was not applied. It had already been approved by console."
    )

    assert held_reply.asked.wait(60)
    button(page, "Cancel run").click()
    button(page, "Cancel it").click()
    expect(page.locator(".title .badge")).to_have_text("cancelled")
    assert sorted(Path("paid.txt").read_text().split()) == ["5", "6"]

    button(page, "Fork").last.click()
    button(page, "Start the fork").click()
    expect(page.locator(".timeline li")).to_contain_text(["Forked from", "Forked.", "completed"])


@pytest.mark.parametrize("console", ["in the console"], indirect=True)
def test_a_console_without_the_key_says_so_and_the_call_still_waits(page, console, team, run, monkeypatch):
    keys = json.loads(team.read_text())
    team.write_text(json.dumps(keys | {"llm": keys["llm"] | {"api_key": "${SHOP_KEY}"}}))
    monkeypatch.setenv("SHOP_KEY", "not-for-the-console")
    page.goto(f"{console.address}#/runs/{run('Pay', TO_CLERK, call('pay', amount=1))}")
    button(page, "Approve").click()
    expect(page.locator(".question").get_by_role("alert")).to_contain_text(
        re.compile("not applied.*SHOP_KEY", re.S)
    )
    expect(button(page, "Approve")).to_be_enabled()
