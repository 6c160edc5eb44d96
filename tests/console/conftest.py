import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from retinue.config.load import load_team
from retinue.run.runner import Runner
from retinue.testing import call
from tests.support import needs, write_team

CHROMIUM = Path("/usr/bin/chromium")

TOOLS = """
from pathlib import Path

def add(a: int, b: int) -> int:
    return a + b

def echo(text: str) -> str:
    return text

def pay(amount: int) -> str:
    with Path(__file__).with_name("paid.txt").open("a") as ledger:
        ledger.write(f"{amount}\\n")
    return f"Paid {amount}."
"""


@pytest.fixture
def team(model_server):
    """A desk that hands off to a clerk, who may pay with approval, and an intern who lacks the scope."""
    Path("tools.py").write_text(TOOLS)
    return write_team(
        name="shop",
        llm=model_server.llm,
        tools={
            "add": "tools.py:add",
            "echo": "tools.py:echo",
            "pay": {"function": "tools.py:pay", "oauth_scopes": ["pay:use"], "approval": True},
        },
        agents=[
            {"name": "desk", "system_prompt": "Route.", "handoffs": ["clerk", "intern"], "tools": ["echo"]},
            {
                "name": "clerk",
                "system_prompt": "Keep the books.",
                "tools": ["add", "pay"],
                "oauth_scopes": ["pay:use"],
                "delegates": ["intern"],
                "ask_person": True,
            },
            {"name": "intern", "system_prompt": "Help.", "tools": ["pay"]},
        ],
    )


@pytest.fixture
def console(start_console):
    return start_console()


@pytest.fixture(scope="module")
def browser():
    needs(CHROMIUM.exists(), "Debian's chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the content policy, or a request that leaves loopback."""
    faults = []
    with browser.new_context(color_scheme="light") as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert not faults


@pytest.fixture
def background():
    """Starts a coroutine in another thread, since Playwright keeps an event loop in this one."""
    with ThreadPoolExecutor() as threads:
        yield lambda work: threads.submit(asyncio.run, work)


@pytest.fixture
def run(team, model_server, background):
    """Runs the team on scripted replies, and returns the run's id."""

    async def work(input):
        runner = Runner(load_team(team))
        return (await runner.drive(await runner.begin(input))).run_id

    def run(input, *replies):
        model_server.script(*replies)
        return background(work(input)).result()

    return run


@pytest.fixture
def held_reply():
    """A reply that the model server holds back until `release` is set."""

    def reply(body):
        reply.asked.set()
        reply.release.wait(120)
        return call("echo", text="ping")

    reply.asked, reply.release = threading.Event(), threading.Event()
    yield reply
    reply.release.set()
