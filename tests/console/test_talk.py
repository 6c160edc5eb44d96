"""Talking to a team, judging its runs, and adding them up."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from retinue.testing import call
from tests.support import write_team


class SlowModel(BaseHTTPRequestHandler):
    """Is busy at first. Then it streams half of its answer, and the rest once `server.go_on` is set."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        was_busy, self.server.is_busy = self.server.is_busy, False
        self.send_response(503 if was_busy else 200)
        self.send_header(*("Retry-After", "2") if was_busy else ("Content-Type", "text/event-stream"))
        self.end_headers()
        if not was_busy:
            self.stream("Half a loaf is ")
            self.server.go_on.wait(120)
            self.stream("better than none.", finish_reason="stop")

    def stream(self, text, **more):
        chunk = {"choices": [{"index": 0, "delta": {"content": text}, **more}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


@pytest.fixture
def slow_model():
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowModel) as server:
        server.is_busy, server.go_on = True, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def say(page, text):
    page.get_by_label("Message to the team").fill(text)
    page.keyboard.press("Enter")


def test_a_session_is_held_judged_and_added_up(page, start_console, team, model_server):
    long_answer = "word " * 200 + "THE END"
    model_server.script(long_answer, call("transfer_to_clerk"), call("pay", amount=3), "Paid it.")
    page.goto(f"{start_console(team).address}#/talk")
    page.get_by_text("User, context and overlay").click()
    page.get_by_label("User").fill("ada")
    page.get_by_label("Context variables").fill("plan: gold")
    page.get_by_label("Overlay").fill("agents: [{name: desk, system_prompt: 'Plan {{ plan }}.'}]")
    say(page, "Hello")
    expect(page.locator(".answer")).to_contain_text("THE END")
    say(page, "Pay 3")
    expect(page.locator(".question")).to_contain_text("clerk wants to call pay")
    said = [message["content"] for message in model_server.requests[1]["messages"]]
    assert said == ["Plan gold.", "Hello", long_answer, "Pay 3"]

    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".waiting tbody")).to_contain_text(re.compile("clerk wants to call pay.*ada"))
    page.get_by_role("link", name="By agent").click()
    expect(page.locator(".groups tbody tr")).to_have_text([re.compile("^desk20"), re.compile("^clerk10")])
    page.go_back()
    page.go_back()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".answer .text")).to_have_text([long_answer, "Paid it."])
    expect(page.locator(".totals")).to_contain_text("Turns2Steps4")

    page.get_by_role("button", name="Bad").last.click()
    page.get_by_label("What a right answer holds").fill("a receipt")
    page.get_by_role("button", name="Mark it").click()
    expect(page.locator(".feedback").last).to_contain_text("marked bad")
    page.get_by_role("link", name="Runs").click()
    page.get_by_label("feedback").select_option("bad")
    page.get_by_label("Search").fill("paid CHAT-")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Select").check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as cases").click()
    case = json.loads(Path(download.value.path()).read_text())
    assert (case["turns"], case["expected"], case["user"]) == (["Hello", "Pay 3"], "a receipt", "ada")


def test_a_wait_and_then_the_text_are_seen_as_they_come(page, start_console, slow_model):
    llm = {"base_url": f"http://127.0.0.1:{slow_model.server_port}/v1", "model": "slow"}
    page.goto(f"{start_console(write_team(llm=llm, agents=[{'name': 'sage'}])).address}#/talk")
    say(page, "A proverb?")
    expect(page.locator(".timeline")).to_contain_text("Waiting 2 s to ask again")
    expect(page.locator(".draft")).to_contain_text("Half a")
    slow_model.go_on.set()
    expect(page.locator(".answer .text")).to_have_text("Half a loaf is better than none.")
