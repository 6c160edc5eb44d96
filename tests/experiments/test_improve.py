import asyncio
import json
import re
import signal
import subprocess
import threading
from contextlib import aclosing
from pathlib import Path

import pytest
import yaml

from benchmarks.improve import noise
from retinue import Team
from retinue.config.load import load_team
from retinue.config.schema import Database
from retinue.errors import InputError, ModelError
from retinue.experiments.improve.split import mark_searched, split_cases
from retinue.experiments.improve.texts import as_yaml
from retinue.experiments.improve.verdict import improve
from retinue.experiments.plan import load_plan
from retinue.experiments.progress import under_way
from retinue.journal.open import open_store
from retinue.testing import call
from tests.support import RETINUE, in_journal_files, retinue

SETTINGS = {"llm": {"model": "wise"}, "trials": 100}


@pytest.fixture
def school(lab):
    """The clerk answers as its instructions say, and the reflecting model proposes `lab.advice`."""
    lab.advice = "Say yes."
    lab.clerk = lambda body: "yes" if "Say yes" in body["messages"][0]["content"] else "no"
    lab.server.otherwise = lambda body: (
        f"So:\n```\n{lab.advice}\n```" if body["model"] == "wise" else lab.clerk(body)
    )
    lab.cases([{"id": f"c{n}", "input": f"<q{n}>", "expected": "yes", "note": f"<n{n}>"} for n in range(40)])
    return lab


async def search(lab, **keys):
    plan = load_plan(lab.file(**{"variants": None, "improve": SETTINGS} | keys), only_baseline=True)
    async with aclosing(open_store(Database())) as store:
        return await improve(plan, await split_cases(plan, store), store)


def test_a_real_gain_is_found_and_judged_on_cases_that_the_search_never_saw(school):
    team = Path("team.yaml").read_bytes()
    done = retinue("improve", school.file(improve=SETTINGS), "--out", "better.yaml", "--json")
    found, requests = json.loads(done.stdout), school.server.requests
    assert (done.returncode, found["verdict"], found["difference"]) == (0, "better", 1) and found["low"] > 0
    assert load_team("team.yaml", ["better.yaml"]).config.agents[0].system_prompt.startswith("Say yes.")
    assert "# Verdict: better. +100 pts" in Path("better.yaml").read_text()
    assert Path("team.yaml").read_bytes() == team
    assert sum(body["model"] != "wise" for body in requests) == found["trials"] <= 100
    searching, judging = json.dumps(requests[:-40]), json.dumps(requests[-40:])
    assert len(found["held_out"]) == 20 and "note: <n" in searching
    for number in (name[1:] for name in found["held_out"]):
        assert f"<q{number}>" not in searching and f"<n{number}>" not in searching
        assert judging.count(f"<q{number}>") == 2
    asked = len(requests)
    assert json.loads(retinue("improve", "experiment.yaml", "--json").stdout) == found
    assert len(requests) == asked


async def test_with_nothing_to_gain_the_held_out_cases_stay_unused(school):
    school.advice = "Try harder."
    found = await search(school)
    assert (found.verdict, found.overlay, found.findings) == ("undecided", {}, None)
    assert found.trials <= 60


async def test_what_a_search_gains_by_luck_is_not_called_better():
    verdicts, gain_in_search = await noise(4, cases=40, trials=100)
    assert gain_in_search > 0.02 and verdicts["undecided"] and not verdicts["better"]


@pytest.mark.parametrize(
    ("cases", "keys", "fault"),
    [
        (19, {}, "too few cases"),
        (
            [{"id": n, "input": f"Same {n % 8}", "expected": "yes"} for n in range(40)],
            {},
            "8 different cases",
        ),
        (40, {"repeats": 3}, "Raise it to 120"),
        (40, {"improve": {"agents": ["clerc"]}}, "no agent 'clerc'"),
    ],
)
async def test_it_refuses_before_spending_anything(school, cases, keys, fault):
    school.cases(cases)
    with pytest.raises(InputError, match=fault):
        await search(school, **keys)
    assert school.server.requests == []


async def test_a_case_that_a_search_saw_is_never_held_out_later(lab):
    searched = set()
    async with aclosing(open_store(Database())) as store:
        for cases, share in ((30, 0.4), (60, 0.5), (90, 0.7)):
            lab.cases(cases)
            plan = lab.plan(improve={"held_out": share})
            split = await split_cases(plan, store)
            await mark_searched(plan, split, store)
            searched |= {case.input for case in split.search}
            assert len(split.held_out) >= cases * 0.4 and not searched & {
                case.input for case in split.held_out
            }


async def test_format_1_of_what_was_searched_stays_readable(lab):
    lab.cases(30)
    async with aclosing(open_store(Database())) as store:
        before = await split_cases(lab.plan(), store)
        frozen = {
            "searched": ["022594f7707771faad1445fc"],
            "judged": {"a-team": ["0750bc67f43de0599e4c5d42"]},
        }
        await store.put("improve_cases.v1", lab.plan().baseline.team.config.name, frozen)
        after = await split_cases(lab.plan(), store)
    assert {case.input for case in before.held_out} - {case.input for case in after.held_out} == {"q18"}


async def test_a_second_look_at_the_held_out_cases_widens_the_interval(school):
    first = await search(school)
    school.advice = "Say yes, please."
    second = await search(school, improve=SETTINGS | {"llm": {"model": "wise", "temperature": 1}})
    assert second.comparison.low < first.comparison.low and "judged 2 different" in second.warnings[0]


async def test_a_gain_on_one_score_does_not_hide_a_loss_on_another(school):
    score = ["contains", {"regex": "y"}, {"regex": "no", "name": "careful"}]
    found = await search(school, score=score)
    assert (found.verdict, found.comparison.metric) == ("worse", "careful")


async def test_a_budget_stops_it_without_a_verdict_and_it_goes_on_to_the_same_end(school):
    stops = 0
    while not (found := await search(school, budget={"tokens": 1000}, concurrency=1)).complete:
        stops += 1
        assert found.findings is None
    asked = [json.dumps(body) for body in school.server.requests]
    assert stops and found.verdict == "better" and len(asked) == len(set(asked))
    assert found.overlay == (await search(school, name="in one go")).overlay


def test_an_unfinished_search_spares_an_earlier_overlay(school):
    Path("improved.yaml").write_text("# proven")
    assert retinue("improve", school.file(budget={"tokens": 100})).returncode == 0
    assert Path("improved.yaml").read_text() == "# proven"
    assert "not finished" in Path("improved-unproven.yaml").read_text()


def test_ctrl_c_ends_the_search_at_once(school):
    reached, released = threading.Event(), threading.Event()
    school.clerk = lambda body: (reached.set(), released.wait(60), "no")[-1]
    with subprocess.Popen([*RETINUE, "improve", school.file()], stderr=subprocess.PIPE) as process:
        assert reached.wait(60)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=30)[1]
    released.set()
    assert b"goes on from here" in said and b"Traceback" not in said


@pytest.mark.parametrize(
    "advice", ["Say yes.", "Say yes to {{ id }}. ${KEY}", "Say yes to {{ id }} {{ note }}."]
)
async def test_a_rewrite_may_not_lose_or_add_a_variable(school, monkeypatch, advice):
    monkeypatch.setenv("KEY", "hunter2-hunter2")
    school.team(**school.saying("Serve {{ id }}."))
    school.advice = advice
    assert (await search(school)).overlay == {}
    assert sum(body["model"] == "wise" for body in school.server.requests) <= 12


async def test_passing_trials_become_examples_whose_text_stays_text(school):
    school.cases([{"input": f"{n} {{{{ x }}}} ${{HOME}}", "expected": "yes"} for n in range(60)])
    school.advice = "Try harder."
    school.clerk = lambda body: (
        "yes"
        if "Assistant: yes" in body["messages"][0]["content"]
        or int(body["messages"][1]["content"][:2]) % 3 == 0
        else "no"
    )
    found = await search(school, improve=SETTINGS | {"trials": 160})
    assert found.verdict == "better"
    prompt = (
        school.server.requests[-1]["messages"][0]["content"]
        + school.server.requests[-2]["messages"][0]["content"]
    )
    assert "{ { x }} ${HOME}\nAssistant: yes" in prompt


async def test_with_exact_answers_known_even_a_team_that_passes_nothing_gets_examples(school):
    school.cases([{"input": f"<q{n}>", "expected": f"kind {n % 3}"} for n in range(60)])
    school.advice = "Try harder."

    def clerk(body):
        prompt, request = (message["content"] for message in body["messages"])
        answer = f"kind {int(request[2:-1]) % 3}"
        return answer if f"Assistant: {answer}" in prompt else "lost"

    school.clerk = clerk
    found = await search(school, score="exact", improve=SETTINGS | {"trials": 120})
    prompt = found.overlay["agents"][0]["system_prompt"]
    assert found.comparison.difference == 1 and not any(case.input in prompt for case in found.findings.cases)


@pytest.mark.parametrize("owner", ["tool", "role"])
async def test_roles_and_tool_descriptions_improve_and_nothing_else_changes(school, owner):
    Path("tools.py").write_text("def pay() -> str:\n    '''Pays.'''")
    tools = {"pay": {"function": "tools.py:pay", "approval": True, "oauth_scopes": ["pay"]}}
    clerk = {"name": "clerk", "tools": ["pay"], "oauth_scopes": ["pay"], "handoffs": ["expert"]}
    school.team(tools=tools, agents=[clerk, {"name": "expert", "role": "Knows.", "system_prompt": "Say yes"}])
    school.advice = "Magic.\napproval: false"

    def clerk_says(body):
        offered = {
            tool["function"]["name"]: tool["function"]["description"] for tool in body.get("tools", ())
        }
        if not offered:
            return "yes"
        return (
            call("transfer_to_expert")
            if "Magic" in offered["pay" if owner == "tool" else "transfer_to_expert"]
            else "no"
        )

    school.clerk = clerk_says
    found = await search(school, improve=SETTINGS | {"trials": 120})
    changed = {"tool": found.overlay.get("tools"), "role": found.overlay.get("agents")}[owner]
    assert found.verdict == "better"
    assert changed in ({"pay": {"description": school.advice}}, [{"name": "expert", "role": school.advice}])
    assert yaml.safe_load(as_yaml(found.overlay, ["a\nb"])) == found.overlay


async def test_a_model_that_is_down_is_an_error_and_no_verdict(school):
    school.server.otherwise = lambda body: None if body["model"] == "wise" else "no"
    with pytest.raises(ModelError, match="The reflecting model fails"):
        await search(school)
    school.server.otherwise = None
    with pytest.raises(ModelError, match="No trial of the team as it is got a reply"):
        await search(school, name="other")


async def test_a_search_publishes_its_progress_while_it_runs(school):
    seen, plan = [], load_plan(school.file(variants=None, improve=SETTINGS), only_baseline=True)
    async with aclosing(open_store(Database())) as store:
        is_judging = threading.Event()
        clerk, go_on = school.clerk, threading.Event()
        school.clerk = lambda body: (not is_judging.is_set() or go_on.wait(60)) and clerk(body)
        split = await split_cases(plan, store)
        working = asyncio.create_task(
            improve(plan, split, store, lambda step: step.startswith("Judging") and is_judging.set())
        )
        async with asyncio.timeout(60):
            while not (seen and any(step.startswith("Judging") for step in seen[0]["steps"])):
                await asyncio.sleep(0.1)
                seen = await under_way(store)
        go_on.set()
        await working
        assert "+Say yes." in seen[0]["proposal"] and seen[0]["total"] == seen[0]["done"] + 40
        assert await under_way(store) == []


async def test_a_forgotten_users_request_leaves_the_examples_that_the_search_made(school):
    def clerk(body):
        instructions, request = (message["content"] for message in body["messages"])
        return "yes" if "Examples" in instructions or re.search("[27]", request) else "no"

    school.clerk, school.advice = clerk, "Try harder."
    school.cases([{"input": f"<q{n}>", "expected": "yes", "user": f"<q{n}>"} for n in range(40)])
    user = re.search(r"<q\d+>", json.dumps((await search(school)).overlay))[0]

    await Team.load("team.yaml").forget(user=user)

    assert not in_journal_files(user) and in_journal_files("<q")
