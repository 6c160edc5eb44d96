"""Every page, in Chromium."""

import re
from pathlib import Path

from openai import OpenAI
from playwright.sync_api import expect

from retinue import Agent, Team, swarm
from retinue.config.schema import Database
from retinue.experiments.findings import Check, Findings
from retinue.experiments.records import save_experiment
from retinue.journal.events import RunStarted, RunStopped
from retinue.journal.open import open_store
from retinue.journal.store import Lease
from retinue.testing import ScriptedModel, call
from tests.experiments.conftest import Lab
from tests.support import ROOT, retinue, write_team
from tests.support.dialogues import haggle

MARKUP = '<img src=x onerror="document.title=1"><b id="made">bold</b>'
SUM = (call("transfer_to_clerk"), call("add", a=2, b=3), "It is 5.")


def rows(page):
    return page.locator("tbody tr")


def test_each_page_says_what_to_do_when_it_is_empty(page, console):
    page.goto(console.address)
    for link, words in {
        "Runs": "No runs yet",
        "Talk": "No team to talk to yet",
        "Team": "No team to draw yet",
        "Dialogues": "No dialogues yet",
        "Experiments": "No experiments yet",
    }.items():
        page.get_by_role("link", name=link).click()
        expect(page.locator("main")).to_contain_text(words)


def test_what_is_not_there_is_named(page, console):
    for path, words in {
        "runs/lost": "There is no run 'lost'",
        "dialogues/lost": "There is no dialogue 'lost'",
        "experiments/lost": "There is no experiment 'lost'",
        "elsewhere": "There is no such page",
    }.items():
        page.goto(f"{console.address}#/{path}")
        expect(page.get_by_role("alert")).to_contain_text(words)

    page.goto(f"{console.address}#/runs")
    expect(page.locator("main")).to_contain_text("No runs yet")
    console.stop()
    expect(page.locator("#connection")).to_contain_text("Disconnected")


def test_runs_appear_live_and_can_be_searched_and_filtered(page, console, run):
    run("Add 2 and 3", *SUM)
    page.goto(console.address)
    expect(rows(page)).to_have_count(1)
    run("Ärger with the model")  # the script has run out, so this fails
    expect(rows(page)).to_have_count(2)

    page.get_by_label("Search").fill("äRGER")
    expect(rows(page)).to_have_text([re.compile("failed.*the script has run out")])
    page.get_by_label("status").select_option("completed")
    expect(page.locator("main")).to_contain_text("No runs match")
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("äRGER")
    page.get_by_label("Search").fill("")
    expect(rows(page)).to_have_text([re.compile("Add 2 and 3.*It is 5")])


def test_older_runs_are_on_further_pages(page, console, background):
    async def fill():
        store = open_store(Database())
        for number in range(60):
            started = RunStarted(seq=1, run_id=f"a/b?{number}", team="t", input=f"Request {number}")
            await store.append(Lease(started.run_id), [started, RunStopped(seq=2, status="completed")])

    background(fill()).result()
    page.goto(console.address)
    expect(rows(page)).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows(page)).to_have_count(10)
    page.get_by_role("link", name="Request 0").click()
    expect(page.locator(".facts code")).to_have_text("a/b?0")


def test_the_timeline_shows_each_step_and_the_prompt_as_it_was_sent(page, console, run, model_server):
    delegation = (call("ask_intern", request="Pay 9"), call("pay", amount=9), "I may not.")
    run_id = run("Add 2 and 3", *SUM[:2], *delegation, "It is 5.")
    page.goto(f"{console.address}#/runs/{run_id}")

    expect(page.locator(".timeline li")).to_contain_text(
        [
            "Add 2 and 3",
            "desk hands off to clerk",
            re.compile(r'add.*\{"a": 2, "b": 3\}5'),
            "Delegated to intern",
            re.compile(r'pay.*refused.*"amount":9.*needs the scope pay:use'),
            re.compile(r"clerkanswer.* in, 5 out.*It is 5\."),
            "completed",
        ]
    )
    expect(page.locator(".totals")).to_contain_text(re.compile("Steps6.*Tokens out30"))
    expect(page.locator(".graph .node.lit .name")).to_have_text(["desk", "clerk", "intern", "add"])
    expect(page.locator(".graph .edge.blocked title")).to_have_text(
        "intern uses pay, lacks pay:use, 1 refused"
    )

    for index, sent in enumerate(model_server.requests):
        page.get_by_role("button", name="Prompt").nth(index).click()
        texts = [message["content"] for message in sent["messages"] if message["content"]]
        expect(page.locator("dialog .text")).to_have_text(texts)
        expect(page.locator("dialog summary code")).to_have_text(
            [t["function"]["name"] for t in sent.get("tools", ())]
        )
        page.keyboard.press("Escape")


def test_a_long_text_is_fetched_on_request(page, console, run):
    run_id = run("Talk", "word " * 2000 + "THE END")
    page.goto(f"{console.address}#/runs/{run_id}")
    expect(page.locator(".timeline")).not_to_contain_text("THE END")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".timeline")).to_contain_text("THE END")


def test_text_is_never_markup(page, console, run):
    run_id = run(MARKUP, call("echo", text=MARKUP), MARKUP)
    page.goto(console.address)
    expect(rows(page)).to_contain_text(MARKUP)
    assert page.locator("main img, #made").count() == 0

    page.goto(f"{console.address}#/runs/{run_id}")
    expect(page.locator(".result")).to_have_text(MARKUP)
    page.get_by_role("button", name="Prompt").last.click()
    expect(page.locator("dialog")).to_contain_text(MARKUP)
    assert page.locator("main img, dialog img, #made").count() == 0


def test_the_keyboard_is_enough(page, console, run):
    run("Add 2 and 3", *SUM)
    run("Something else", "No.")
    page.goto(console.address)
    expect(rows(page)).to_have_count(2)
    page.keyboard.type("/add")
    expect(rows(page)).to_have_count(1)
    for key in ("Escape", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".timeline")).to_be_visible()
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("Route.")
    for key, title in {"f": "Fork from this step", "?": "Keys"}.items():
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_have_count(0)
        page.keyboard.press(key)
        expect(page.get_by_role("dialog", name=title)).to_be_visible()


def test_the_theme_follows_the_system_until_one_is_chosen(page, console):
    light, dark = "rgb(246, 246, 248)", "rgb(17, 18, 23)"
    page.goto(console.address)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_named_team_is_drawn_and_its_journal_used(page, start_console, model_server, background):
    agents = [{"name": MARKUP, "role": "Leads", "oauth_scopes": ["a:use"], "handoffs": ["b"]}, {"name": "b"}]
    team = write_team(name="pair", llm=model_server.llm, agents=agents, database={"path": "own.db"})
    model_server.script("Hello.")
    background(Team.load(team).run("Hi")).result()

    page.goto(start_console(team).address)
    expect(rows(page)).to_contain_text("Hello.")
    page.get_by_role("link", name="Team").click()
    expect(page.locator(".graph .node")).to_contain_text([MARKUP, "b"])
    expect(page.locator(".graph .scope")).to_have_text("holds a:use")


def test_a_team_without_a_definition_is_drawn_from_its_events(page, console, background):
    agents = [Agent(name="desk", handoffs=["a", "b"]), Agent(name="a"), Agent(name="b")]
    background(Team(agents=agents, llm=ScriptedModel(call("transfer_to_b"), "Hi.")).run("Hi")).result()
    page.goto(f"{console.address}#/team")
    expect(page.locator(".graph .name")).to_have_text(["desk", "a", "b"])
    expect(page.locator(".graph .edge.lit title")).to_have_text("desk hands off to b, 1 time")


def test_a_swarm_run_can_be_viewed_but_not_forked(page, console, model_server):
    def to_sales():
        return swarm.Agent(name="Sales")

    model_server.script(call("to_sales"), "How many?")
    client = swarm.Swarm(OpenAI(base_url=model_server.url, api_key="none"))
    client.run(swarm.Agent(name="Triage", functions=[to_sales]), [{"role": "user", "content": "Buy"}])
    page.goto(console.address)
    rows(page).get_by_role("link").click()
    expect(page.locator(".timeline li")).to_contain_text(["Triage hands off to Sales", "How many?"])
    expect(page.get_by_role("button", name="Fork")).to_have_count(0)
    page.get_by_role("button", name="Prompt").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("Buy")


def test_a_run_is_shown_after_its_code_has_gone(page, console, run):
    run_id = run("Add 2 and 3", *SUM)
    Path("tools.py").unlink()
    page.goto(f"{console.address}#/runs/{run_id}")
    page.get_by_role("link", name="Enlarge").click()
    expect(page.locator(".picture .node.lit .name")).to_have_text(["desk", "clerk", "add"])


def test_a_dialogue_is_a_sequence_diagram_with_standings(page, console, background):
    background(haggle(open_store(Database()), note=MARKUP)).result()
    page.goto(f"{console.address}#/dialogues")
    page.get_by_role("link", name="negotiation").click()

    expect(page.locator(".actor b")).to_have_text(["buyer", "seller"])
    expect(page.locator(".arrow.right b")).to_have_text(["propose", "accept"])
    expect(page.locator(".arrow.left")).to_contain_text(re.compile("propose_counter.*<b id=..made"))
    expect(page.locator(".standing")).to_have_text(
        re.compile(r"seller in the eyes of buyer0\.[6-9].*1.0 for")
    )
    page.get_by_role("link", name="buyer's events").click()
    expect(page.locator(".timeline")).to_contain_text("dialogue received")


def test_an_experiment_report_opens_and_leads_to_its_runs(page, console, background):
    findings = Findings.model_validate_json((ROOT / "tests/experiments/findings-v1.json").read_bytes())
    findings.checks = [Check(name="complete", passed=False, message="It is not complete.")]
    background(save_experiment(open_store(Database()), findings)).result()
    page.goto(f"{console.address}#/experiments")
    expect(rows(page)).to_contain_text("gate failed")
    expect(rows(page)).to_contain_text(findings.headline)
    rows(page).get_by_role("link").click()

    report = page.frame_locator("iframe")
    expect(report.locator("body")).to_contain_text(findings.headline)
    page.get_by_role("button", name="Theme").click()
    expect(report.locator("html")).to_have_css("color-scheme", "dark")
    report.get_by_role("link", name="Open the run").first.click()
    expect(page).to_have_url(f"{console.url}#/runs/{findings.contrasts[0].baseline.run_id}")


def test_a_judgement_leads_to_its_trial_and_is_not_taken_for_the_team(page, console, team, model_server):
    Path("cases.csv").write_text("input\nHi\n")
    Path("tone.yaml").write_text(
        f"{{team: {team}, variants: {{a: }}, cases: cases.csv, score: {{judge: Kind}}}}"
    )
    model_server.script("Hello.", '{"reason": "It greets.", "passes": true}')
    retinue("experiment", "tone.yaml")
    page.goto(console.address)
    rows(page).first.get_by_role("link").click()
    page.get_by_role("link", name="the trial that it judges").click()
    expect(page.locator(".facts")).to_contain_text("trial of a in tone")
    page.get_by_role("link", name="Team").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop")


def test_a_path_of_four_columns_fits_beside_the_timeline(page, console, model_server, background):
    agents = [{"name": name, "handoffs": [after]} for name, after in ("ab", "bc", "cd", "da")]
    model_server.script("Hello.")
    result = background(Team.load(write_team(llm=model_server.llm, agents=agents)).run("Hi")).result()
    page.goto(f"{console.address}#/runs/{result.run_id}")
    assert page.locator("aside .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_workflow_is_shown_by_step_and_item(page, console, run, model_server):
    body = [{"name": "first", "agent": "a"}, {"name": "second", "agent": "a"}]
    workflow = [{"name": "all", "for_each": ["x", MARKUP], "steps": body}, {"ask": "Good?"}]
    write_team(llm=model_server.llm, agents=[{"name": "a"}], workflow=workflow)
    model_server.otherwise = lambda body: body["messages"][-1]["content"] + "!"
    page.goto(f"{console.address}#/runs/{run('Go')}")
    items = page.locator(".timeline li li[data-kind=group]", has_text="Item")
    expect(items).to_have_text(
        [re.compile("Item 1.*first.*x!.*second.*x!!"), re.compile("Item 2.*bold</b>!!")]
    )
    expect(page.locator("#made")).to_have_count(0)


def test_a_report_fits_the_screen_with_all_its_figures(page, model_server):
    lab = Lab(model_server)
    variants = {f"a-variant-with-a-long-name-{count}": lab.saying("yes " * 40 * count) for count in range(4)}
    retinue(
        "experiment", lab.file(variants=variants, repeats=2, require={"contains": 0.5}), "--html", "r.html"
    )
    page.set_content(Path("r.html").read_text("utf-8"))
    expect(page.locator(".forest .pill.better")).to_have_count(3)
    past_the_edge = """[...document.querySelectorAll("td, td .pill, tbody th")].filter(
        (cell) => cell.getBoundingClientRect().right > cell.closest(".card").getBoundingClientRect().right
    ).length"""
    for width in (390, 768, 930, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert (page.evaluate(past_the_edge), page.evaluate("document.documentElement.scrollWidth")) == (
            0,
            width,
        )
