"""Other pages can neither read the console nor act on it, and bad requests get a reason."""

import json
import threading
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

from retinue.testing import call
from tests.support import retinue

PAY = (call("transfer_to_clerk"), call("pay", amount=1))


def ask(console, path, body=None, **headers):
    connection = HTTPConnection(urlsplit(console.url).netloc)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), named)
    response = connection.getresponse()
    return response.status, response.read().decode()


def status_of_run():
    return json.loads(retinue("runs", "--json").stdout)[0]["status"]


def test_only_the_console_s_own_page_is_answered(console):
    assert ask(console, "/api/runs")[0] == 200
    assert ask(console, "/api/runs", host="localhost:9")[0] == 200
    for foreign in (
        {"host": "rebound.example"},
        {"host": "localhost.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
    ):
        assert [ask(console, path, **foreign)[0] for path in ("/", "/api/runs")] == [403, 403], foreign


def test_an_action_needs_this_launch_s_token(console, start_console, run):
    cancel = {"id": run("Pay", *PAY)}
    for token in ("", "é", start_console().token):
        assert ask(console, "/api/cancel", cancel, x_console_token=token)[0] == 403
    assert status_of_run() == "waiting"
    assert ask(console, "/api/cancel", cancel, x_console_token=console.token)[0] == 200
    assert status_of_run() == "cancelled"


def test_the_token_is_in_no_page_and_private_asks_for_it_to_read(start_console, run):
    run("Secret plans", "No.")
    console = start_console("--private")
    status, page = ask(console, "/")
    assert (status, console.token in page, ask(console, "/static/main.js")[0]) == (200, False, 200)
    for path in ("/api/runs", "/api/team", "/report?id=x", "/api/runs?token=wrong"):
        assert ask(console, path)[0] == 403
    assert "Secret plans" in ask(console, "/api/runs", x_console_token=console.token)[1]
    assert "Secret plans" in ask(console, f"/api/runs?token={console.token}")[1]


def test_without_the_token_a_page_reads_and_then_logs_in(page, console, run):
    page.goto(f"{console.url}#/runs/{run('Pay', *PAY, 'Done.')}")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("This needs the token")
    page.get_by_label("Token").fill(console.address)
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".facts .badge")).to_have_text("completed")


def test_another_page_in_the_browser_can_only_link_to_it(browser, console, run):
    run_id = run("Pay", *PAY)
    Path("index.html").write_text(f'<a href="{console.url}">Open</a><iframe src="{console.url}"></iframe>')
    attempts = """async ([url, id, token]) => {
        const read = await fetch(url + "api/runs").then((response) => response.text(), () => "blocked");
        const body = JSON.stringify({ id });
        await fetch(url + "api/cancel", { method: "POST", mode: "no-cors", body }).catch(() => {});
        const headers = { "x-console-token": token };
        await fetch(url + "api/cancel", { method: "POST", body, headers }).catch(() => {});
        return read;
    }"""
    handler = partial(SimpleHTTPRequestHandler, directory=Path.cwd())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://localhost:{other.server_port}/")
        assert page.evaluate(attempts, [console.url, run_id, console.token]) == "blocked"
        assert page.frames[1].locator(".brand").count() == 0
        page.get_by_role("link").click()
        expect(page.locator("tbody")).to_contain_text("waiting")
        other.shutdown()


def test_bad_requests_are_explained(console, run):
    done, token = run("Hi", "Hello."), console.token
    for path, body, words in (
        ("/api/runs?status=lost", None, "status: Input should be"),
        (f"/api/run?id={done}&after={10**30}", None, "after: Input should be less"),
        (f"/api/prompt?id={done}&seq=1", None, "not a request to a model"),
        (f"/api/event?id={done}&seq=99", None, "has no event 99"),
        ("/api/message", {"id": done, "text": " "}, "text: String should have at least 1"),
        ("/api/message", {"id": done, "text": "x" * 1_000_000}, "more than 1,000,000 bytes"),
        ("/api/message", {"id": done, "text": "Late"}, "already completed"),
        ("/api/fork", {"id": done, "after": 99}, "has no event 99"),
        ("/api/fork", {"id": done, "after": 1, "overlay": "a: [b"}, "overlay: This is not valid YAML"),
    ):
        status, text = ask(console, path, body, x_console_token=token)
        assert (status, words in text) == (400, True), text


def test_the_command_names_what_stops_it_from_starting(console):
    Path("notes.db").write_text("This is no database, though it is long enough to be taken for one.")
    for arguments, words in (
        (["--port", urlsplit(console.url).port], "it is in use. Choose another with --port"),
        (["--database", "gone.db"], "There is no journal at gone.db"),
        (["--database", "notes.db"], "Cannot open the journal"),
        (["--set", "name=x"], "Name one"),
    ):
        done = retinue("console", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
