"""From a run that someone judged to a case that is tried without repeating its effects."""

import json
from contextlib import aclosing
from datetime import date
from pathlib import Path

import pytest

from retinue import Team
from retinue.config.schema import Database
from retinue.errors import InputError
from retinue.experiments.page import render_page
from retinue.experiments.recorded import case_from, real_runs
from retinue.journal.open import open_store
from retinue.journal.store import RunFilter
from retinue.run.fork import fork
from retinue.testing import call
from tests.support import retinue

ONLY = {"only": {}}
TOOLS = """
from retinue import Context

def refund(context: Context, order: int, amount: float) -> str:
    with open("paid", "a") as paid:
        paid.write(f"{order}\\n")
    if order == 13:
        raise ValueError("the bank is down")
    context["last"] = f"refund for {context.user}"
    return f"refunded {order}"

def policy() -> str:
    return "30 days"
"""


@pytest.fixture
def shop(lab):
    """The router hands off. The clerk refunds the order that a request names, and reports the result."""
    Path("tools.py").write_text(TOOLS)
    tools = {"refund": "tools.py:refund", "policy": {"function": "tools.py:policy", "read_only": True}}
    prompt = "{{ city | default('') }} {{ id | default('') }} {{ last | default('') }}"
    clerk = {"name": "clerk", "system_prompt": prompt, "tools": list(tools)}
    lab.team(tools=tools, agents=[{"name": "router", "handoffs": ["clerk"]}, clerk])
    lab.calls = lambda order: call("refund", order=order, amount=20)

    def reply(body):
        messages = body["messages"]
        request = next(each["content"] for each in reversed(messages) if each["role"] == "user")
        if body["tools"][0]["function"]["name"] == "transfer_to_clerk":
            return call("transfer_to_clerk")
        if messages[-1]["role"] == "tool" and messages[-2]["tool_calls"][0]["function"]["name"] in tools:
            return f"{messages[-1]['content']} / {messages[0]['content']}"
        return lab.calls(int(request)) if request.isdigit() else "Which order?"

    lab.server.otherwise = reply
    return lab


async def export(lab, **where):
    async with aclosing(open_store(Database())) as store:
        cases = [await case_from(store, run) for run in await real_runs(store, RunFilter(**where), 100)]
    lab.cases(cases)
    return cases


async def test_a_bad_run_becomes_a_case_that_pays_no_refund_again(shop):
    team = Team.load("team.yaml", [{"tools": {"refund": {"approval": True}}}])
    await team.run("Hello from Bob", session="s", user="bob")
    await team.run("I want a refund", session="s", user="ada", context={"city": "Oslo", "id": 7})
    run_id = (await team.run("17", session="s", user="ada", context={"city": "Bergen"})).run_id
    await team.approve(run_id)
    answer = (await team.resume(run_id)).output
    await team.run("Thanks", session="s", user="ada")
    assert retinue("feedback", run_id, "bad", "--note", "RUDE", "--expected", "sorry").returncode == 0
    Path("cases.jsonl").write_text(retinue("cases", "--feedback", "bad").stdout)
    case = json.loads(Path("cases.jsonl").read_text())
    assert (case["id"], case["expected"], case["note"], len(case["turns"])) == (run_id, "sorry", "RUDE", 2)

    [trial] = (await shop.run(variants={"only": {"tools": {"refund": {"approval": True}}}})).trials

    assert trial.output == answer == "refunded 17 / Bergen 7 refund for ada"
    assert Path("paid").read_text() == "17\n"
    async with aclosing(open_store(Database())) as store:
        assert "RUDE" not in str(await store.events(trial.earlier_runs[0]))


@pytest.mark.parametrize(
    ("order", "now", "answer"),
    [
        (17, call("refund", amount=20.0, order=17), "refunded 17"),
        (17, call("refund", order=18, amount=20), "Refused: refund was not run"),
        (17, call("policy"), "30 days"),
        (13, call("refund", order=13, amount=20), "Error: ValueError: the bank is down"),
    ],
)
async def test_only_calls_without_effects_run_when_they_are_not_recorded(shop, order, now, answer):
    await Team.load("team.yaml").run(str(order))
    await export(shop)
    shop.calls = lambda order: now
    [trial] = (await shop.run(variants=ONLY, score=[{"regex": "."}])).trials
    assert trial.output.startswith(answer) and Path("paid").read_text() == f"{order}\n"
    assert len(await export(shop)) == 1  # the trial is not real use


async def test_a_run_that_called_nothing_lets_no_effect_through_either(shop):
    await Team.load("team.yaml").run("Hello")
    await export(shop)
    shop.server.script(call("transfer_to_clerk"), call("refund", order=1, amount=1))
    [trial] = (await shop.run(variants=ONLY, score=[{"regex": "."}])).trials
    assert trial.values["refused_calls"] == 1 and not Path("paid").exists()


async def test_a_callers_history_comes_along_and_a_good_answer_is_expected(lab):
    team = Team.load("team.yaml")
    history = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]
    await team.feedback((await team.run("three", history=history)).run_id, good=True)
    assert (await export(lab))[0]["expected"] == "no one two three"
    assert (await lab.run(variants=ONLY, score="exact")).trials[0].values["exact"] == 1


async def test_runs_are_filtered_on_the_command_line(shop):
    team = Team.load("team.yaml")
    failed, paid, talked = [(await team.run(text, session=text)).run_id for text in ("13", "17", "Hi")]
    await team.feedback(paid, good=False, note="first thought")
    await team.feedback(paid, good=True)
    for flags, wanted in (
        (["--tool", "refund", "--tool-failed", "--since", "1h"], [failed]),
        (["--feedback", "good", "--agent", "router", "--until", str(date.today())], [paid]),
        (["--session", "Hi", "--since", "2020-01-01T10:00+02:00"], [talked]),
    ):
        found = json.loads(retinue("runs", "--json", *flags).stdout)
        assert [(run["run_id"], run["feedback_note"]) for run in found] == [(each, "") for each in wanted]
    refused = retinue("cases", "--since", "last week")
    assert refused.returncode == 2 and "2026-03-31" in refused.stderr


async def test_feedback_is_checked_and_keeps_no_secret(lab, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-very-secret-key")
    lab.team(llm=lab.server.llm | {"api_key": "${SHOP_KEY}"})
    team = Team.load("team.yaml")
    run_id = (await team.run("Hi")).run_id
    for wrong in ({"good": "bad"}, {"good": True, "note": "x" * 100_001}):
        with pytest.raises(InputError):
            await team.feedback(run_id, **wrong)
    with pytest.raises(InputError, match="no run 'other'"):
        await team.feedback("other", good=True)
    await team.feedback(run_id, good=False, note="It showed sk-very-secret-key", expected={"a": 1})
    [run] = await team.runs(feedback="bad")
    assert (run.feedback_note, run.expected) == ("It showed [secret]", '{"a":1}')


async def test_the_judge_is_set_against_feedback_without_being_told_it(lab):
    team, graded = Team.load("team.yaml"), []
    for request, good in (("fine 1", True), ("fine 2", False), ("poor 3", False), ("poor 4", False)):
        await team.feedback((await team.run(request)).run_id, good=good, note="NOTE")
    await export(lab)
    echo = lab.server.otherwise

    def reply(body):
        if body["model"] != "judge":
            return echo(body) + " again"
        graded.append(material := body["messages"][-1]["content"])
        return json.dumps({"reason": "So.", "passes": "fine" in material})

    lab.server.otherwise = reply
    keys = {"score": [{"judge": "It is fine.", "llm": {"model": "judge"}}]}
    findings = await lab.run(**keys)
    [found] = findings.agreement
    assert (found.answers, found.too_lenient, found.too_strict, found.rate.mean) == (4, 1, 0, 0.75)
    assert "agrees with people on 3 of 4 answers" in render_page(findings)
    assert not any("NOTE" in each or "reference" in each for each in graded if "again" not in each)
    await team.feedback(findings.trials[2].run_id, good=True)
    [found] = (await lab.run(**keys)).agreement
    assert (found.answers, found.too_strict) == (5, 1)


async def test_a_recorded_case_repeats_no_effect_outside_its_experiment(shop):
    await Team.load("team.yaml").run("17")
    await export(shop)
    keys = {"variants": {"only": {"tools": {"refund": {"approval": True}}}}, "score": [{"regex": "."}]}
    [waiting] = (await shop.run(**keys)).trials
    assert retinue("approve", waiting.run_id).returncode == 0

    assert "run its experiment again" in retinue("resume", waiting.run_id).stderr
    runner = Team.load("team.yaml")._runner
    with pytest.raises(InputError, match="in a fork its tools would really run"):
        await fork(runner, waiting.run_id, 1)
    assert "--live-tools" in retinue("batch", ".", "cases.jsonl", "--out", "out.csv").stderr
    [trial] = (await shop.run(**keys)).trials

    assert (trial.run_id, trial.status, Path("paid").read_text()) == (waiting.run_id, "completed", "17\n")


@pytest.mark.parametrize("amount", [20, 5])
async def test_a_call_that_a_person_edited_is_recorded_as_asked_and_as_run(shop, amount):
    overlay = {"tools": {"refund": {"approval": True}}}
    team = Team.load("team.yaml", [overlay])
    run_id = (await team.run("17")).run_id
    await team.approve(run_id, arguments={"order": 17, "amount": 5})
    await team.resume(run_id)
    await export(shop)
    shop.calls = lambda order: call("refund", order=order, amount=amount)

    [trial] = (await shop.run(variants={"only": overlay}, score=[{"regex": "."}])).trials

    assert "refunded 17" in trial.output and ("A person changed" in trial.output) == (amount == 20)


async def test_an_approved_edit_is_played_although_the_file_has_it_already(lab):
    Path("code").mkdir()
    Path("code/a").write_text("old")
    edit = call("edit_file", path="a", old="old", new="new")
    lab.server.script(*[edit, lambda body: body["messages"][-1]["content"]] * 2)
    workspace = {"path": "code", "write": {"approval": True}}
    lab.team(workspace=workspace, agents=[{"name": "coder", "tools": ["workspace"]}])
    team = Team.load("team.yaml")
    await team.approve(run_id := (await team.run("Edit it.")).run_id)
    await team.resume(run_id)
    await export(lab)

    [trial] = (await lab.run(variants=ONLY, score=[{"regex": "."}])).trials

    assert trial.output == "Saved a."
