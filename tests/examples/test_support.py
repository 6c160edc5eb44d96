"""The support desk in Chromium, from recorded replies."""

import runpy
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect

from retinue import Team
from retinue.testing import call
from tests.console.conftest import browser, page
from tests.support import ROOT
from tests.support.serving import Held

__all__ = ["browser", "page"]

EXAMPLE = ROOT / "examples" / "support"


@pytest.fixture
def address(model_server):
    overlay = {"llm": model_server.llm, "documents": {"help": {"embedding_model": "off"}}}
    app = runpy.run_path(EXAMPLE / "app.py")["create_app"](Team.load(EXAMPLE, [overlay]))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def tool_result(body):
    return body["messages"][-1]["content"]


def ask(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def sign_in(page, name):
    with page.expect_navigation():
        page.get_by_label("Signed in as").select_option(name)


def test_a_customer_is_answered_and_refunded_and_a_manager_approves(address, page, browser, model_server):
    answer = "<b>Within</b> 30 days [returns.md#1]."
    model_server.script(
        *(call("search_help", query="return an item"), answer),
        *(call("refund", order=17, amount=40), tool_result),
        *(call("refund", order=18, amount=250), tool_result),
        *(call("look_up_order", order=18), tool_result),
    )
    page.goto(address)
    last = page.locator("article").last

    ask(page, "How long do I have to return something?")
    expect(last.locator(".answer")).to_have_text(answer)
    source = last.get_by_role("link", name="returns.md: Returns").get_attribute("href")
    assert "30 days" in page.request.get(address + source).text()
    ask(page, "Please refund 40 dollars for order 17.")
    expect(last).to_contain_text("Refunded 40 dollars")
    ask(page, "Please refund 250 dollars for order 18.")
    expect(last).to_contain_text("Waiting for a manager")

    with browser.new_context() as office:
        (manager := office.new_page()).goto(address)
        sign_in(manager, "manager")
        manager.get_by_label("Refund order 18 of customer-1").fill("200")
        manager.get_by_role("button", name="Approve").click()
        expect(manager.get_by_text("No refund waits")).to_be_visible()
    expect(last).to_contain_text("Refunded 200 dollars")

    sign_in(page, "customer-2")
    ask(page, "What is in order 18?")
    expect(page.locator(".answer")).to_have_text(["Error: This customer has no order 18."])
    assert "refund 40" not in str(model_server.requests[-1])

    sign_in(page, "customer-1")
    expect(page.locator("article")).to_have_count(3)
    with page.expect_navigation():
        page.get_by_role("button", name="Forget me").click()
    expect(page.get_by_label("Message")).to_be_visible()
    expect(page.locator("article")).to_have_count(0)


def test_an_answer_shows_as_it_is_written(address, page, model_server):
    """The model's text is refused for its citation, so only streaming can have shown it."""
    first, second = Held("Forever [made-up.md#1]."), Held("30 days.")
    model_server.script(call("search_help", query="return"), first, second)
    page.goto(address)
    page.evaluate(
        "window.seen = []; new MutationObserver(() => seen.push(turns.innerText))"
        ".observe(turns, {subtree: true, childList: true})"
    )
    ask(page, "How long?")
    expect(page.locator(".status")).to_have_text("Working…")
    first.release()

    page.wait_for_function("seen.some((text) => text.includes('Forever'))")
    second.release()
    expect(page.locator(".answer")).to_have_text("30 days.")
