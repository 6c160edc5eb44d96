"""Cases that look like real use: several turns, a simulated user, approvals and a database."""

import asyncio
import json
from contextlib import aclosing
from pathlib import Path

import pytest

from retinue import Team
from retinue.config.schema import Database
from retinue.errors import InputError
from retinue.experiments.cases import read_cases
from retinue.experiments.conduct import count_reusable
from retinue.experiments.page import render_page
from retinue.journal.open import open_store
from retinue.testing import call
from tests.support import in_journal_files

ONLY = {"only": {}}
SHOP = """
import asyncio, pathlib
from retinue import Context

def new_database(case):
    return {"stock": int(case.get("stock", 5)), "sold": 0}

async def sell(context: Context) -> str:
    context.deps["sold"] += 1
    if context.deps["sold"] == 2 and pathlib.Path("hang").exists():
        pathlib.Path("hang").unlink()
        await asyncio.sleep(100)
    return f"sold {context.deps['sold']}"
"""


def texts(body):
    return [message["content"] for message in body["messages"]]


def is_simulator(body):
    return body["model"] == "customer"


@pytest.fixture
def shop(lab):
    """Each request makes the clerk sell one, and report what the tool said."""
    Path("shop.py").write_text(SHOP)
    Path("scores.py").write_text("def sold(deps, expected):\n    return deps['sold'] == expected")
    agent = {"name": "clerk", "tools": ["sell"], "ask_person": True}
    lab.team(tools={"sell": {"function": "shop.py:sell", "idempotent": True}}, agents=[agent])

    def reply(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return last["content"]
        return call("ask_person", question="Which?") if last["content"] == "ask" else call("sell")

    lab.server.otherwise = reply
    return lab


async def test_turns_are_one_conversation_and_the_last_answer_is_scored(lab):
    lab.cases([{"turns": ["one", "two"], "expected": "one no one two"}])
    findings = await lab.run(variants=ONLY, repeats=2, concurrency=1)
    assert list(map(texts, lab.server.requests)) == [["no", "one"], ["no", "one", "no one", "two"]] * 2
    assert [(trial.values["contains"], trial.values["steps"]) for trial in findings.trials] == [(1, 2)] * 2
    async with aclosing(open_store(Database())) as store:
        assert await count_reusable(lab.plan(variants=ONLY, repeats=3), store) == 2
    await lab.run(variants=ONLY, repeats=2)
    assert len(lab.server.requests) == 4


@pytest.mark.parametrize("key", ["input", "turns", "messages"])
async def test_chat_messages_are_a_history(lab, key):
    said = [("user", "one"), ("assistant", "two"), ("user", "three")]
    lab.cases([{key: [{"role": role, "content": text} for role, text in said], "expected": "x"}])
    await lab.run(variants=ONLY)
    assert list(map(texts, lab.server.requests)) == [["no", "one", "two", "three"]]


@pytest.mark.parametrize("cell", ['"one\ntwo"', '"[""one"", ""two""]"'])
def test_a_table_holds_turns_in_one_cell(cell):
    Path("cases.csv").write_text(f"Turns,Approve,Must pass\n{cell},TRUE,yes\n")
    [case] = read_cases(Path("cases.csv"))
    assert ([turn.input for turn in case.turns], case.approve, case.must_pass) == (["one", "two"], True, True)


def test_columns_that_only_share_a_name_with_a_key_stay_variables():
    columns = {
        "turns": 3,
        "simulate": False,
        "messages": "many",
        "approve": "Ada",
        "note": "n",
        "recorded": "May",
    }
    Path("cases.jsonl").write_text(json.dumps({"input": "Hi"} | columns))
    [case] = read_cases(Path("cases.jsonl"))
    assert (case.variables, case.is_conversation) == (columns, False)


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ({"input": [{"role": "assistant", "content": "Hi"}]}, "must end with the user's"),
        ({"turns": ["Hi", " "]}, "is empty"),
        ({"turns": []}, "no `input`, `turns` or `simulate`"),
        ({"input": "Hi", "approve": []}, "`approve` cannot be"),
        ({"input": "Hi", "must_pass": "perhaps"}, "`must_pass` cannot be perhaps"),
    ],
)
def test_a_bad_conversation_is_refused_with_its_place(lab, case, fault):
    lab.cases([case])
    with pytest.raises(InputError, match=f"cases.jsonl:1: .*{fault}"):
        lab.plan()


def test_a_list_of_texts_under_input_gets_a_warning(lab):
    lab.cases([{"input": ["one", "two"], "expected": "x"}])
    assert "call it `turns`" in lab.plan().warnings[0]


async def test_a_simulated_user_talks_until_done_and_is_counted_apart(lab):
    lab.cases([{"simulate": "SECRET wish", "expected": "first answer"}])
    user, team = iter(["Hello", "And more", "[DONE]"]), iter(["first answer", "bye"])
    lab.server.otherwise = lambda body: next(user if is_simulator(body) else team)
    keys = {"variants": ONLY, "simulator": {"llm": {"model": "customer"}}}
    findings = await lab.run(**keys)
    to_user = [texts(body) for body in lab.server.requests if is_simulator(body)]
    to_team = [texts(body) for body in lab.server.requests if not is_simulator(body)]
    assert "SECRET wish" in to_user[0][0] and to_user[-1][2:] == ["Hello", "first answer", "And more", "bye"]
    assert to_team == [["no", "Hello"], ["no", "Hello", "first answer", "And more"]]
    [trial] = findings.trials
    assert (trial.values["contains"], trial.values["steps"]) == (1, 2)
    async with aclosing(open_store(Database())) as store:
        runs = await store.runs()
        assert "SECRET" not in str(await store.events(trial.earlier_runs[0]))
    spent = findings.variants[0].simulator.tokens
    assert spent > 0 and spent + trial.values["tokens"] == sum(r.input_tokens + r.output_tokens for r in runs)
    assert "The simulated user took" in render_page(findings)
    assert (await lab.run(**keys)).trials == findings.trials and len(lab.server.requests) == 5


async def test_a_simulated_user_is_stopped_at_the_turn_limit(lab):
    lab.cases([{"input": "Hi", "simulate": "Never stop.", "expected": "more"}])
    lab.server.otherwise = "more"
    findings = await lab.run(variants=ONLY, simulator={"max_turns": 3})
    assert findings.trials[0].values["steps"] == 3 and "not done after 3 turns" in findings.warnings[0]


async def test_a_simulated_user_that_fails_is_tried_again_next_time(lab):
    lab.cases([{"simulate": "Say hello.", "expected": "yes"}])
    lab.server.otherwise = None
    assert "The simulated user failed" in (await lab.run(variants=ONLY)).trials[0].error
    lab.server.script("Hello", "yes", "[DONE]")
    assert (await lab.run(variants=ONLY)).trials[0].values["contains"] == 1


@pytest.mark.parametrize(
    ("turns", "approve", "answer"),
    [
        (["buy"], True, "sold 1"),
        (["buy"], "no", "Denied"),
        (["buy", "buy", "buy"], [False, True], "sold 2"),
        (["buy"], {"sell": "pretended"}, "pretended"),
        (["ask"], "order 17", "order 17"),
        (["ask"], "no", "no"),
        (["ask"], True, "Yes."),
        (["buy", "ask", "ask"], {"sell": "yes", "ask_person": ["red", 17]}, "17"),
        (["buy"], "nope", None),
        (["buy"], {"other": True}, None),
    ],
)
async def test_approve_says_what_the_person_decides(shop, turns, approve, answer):
    shop.cases([{"turns": turns, "approve": approve, "expected": "x"}])
    guarded = {"only": {"tools": {"sell": {"approval": True}}}}
    [trial] = (await shop.run(variants=guarded, deps="shop.py:new_database")).trials
    assert trial.output.startswith(answer) if answer else "waits for a person" in trial.error


async def test_the_experiment_decides_what_a_case_leaves_open(shop):
    shop.cases([{"turns": ["ask", "buy"], "approve": "red", "expected": "sold 1"}])
    guarded = {"only": {"tools": {"sell": {"approval": True}}}}
    findings = await shop.run(variants=guarded, deps="shop.py:new_database", approve=True)
    assert findings.trials[0].values["contains"] == 1 and "red" in texts(shop.server.requests[-1])


async def test_format_1_of_a_finished_trial_stays_readable(shop):
    shop.cases([{"input": "buy", "expected": 1}])
    keys = {"variants": ONLY, "deps": "shop.py:new_database", "score": "scores.py:sold"}
    run_id = (await shop.run(**keys)).trials[0].run_id
    frozen = {
        "simulator": {"tokens": 9, "cost": None},
        "hit_turn_limit": False,
        "grades": {"sold": [0.5, "Half."]},
    }
    async with aclosing(open_store(Database())) as store:
        [(key, _)] = await store.scan("experiment_trials.v1")
        await store.put("experiment_trials.v1", key, frozen | {"runs": [run_id]})
    [trial] = (await shop.run(**keys)).trials
    assert (trial.values["sold"], trial.notes, trial.simulator.tokens) == (0.5, {"sold": "Half."}, 9)


async def test_a_simulated_user_answers_questions(shop):
    shop.cases([{"input": "ask", "simulate": "You want the red one.", "expected": "red"}])
    clerk, user = shop.server.otherwise, iter(["The red one", "[DONE]"])
    shop.server.otherwise = lambda body: next(user) if is_simulator(body) else clerk(body)
    findings = await shop.run(variants=ONLY, simulator={"llm": {"model": "customer"}})
    assert findings.trials[0].output == "The red one"


async def test_a_run_that_waited_is_charged_once(shop):
    shop.cases([{"input": "ask", "expected": "x", "id": number} for number in range(2)])
    keys = {"variants": ONLY, "approve": "x", "concurrency": 1}
    tokens = int((await shop.run(**keys)).trials[0].values["tokens"])
    assert (await shop.run(name="again", budget={"tokens": tokens + 1}, **keys)).complete


async def test_each_trial_has_fresh_deps_whose_final_state_is_scored(shop):
    shop.cases([{"turns": ["buy", "buy"], "expected": 2}, {"input": "buy", "expected": 2}])
    keys = {"variants": ONLY, "deps": "shop.py:new_database", "score": "scores.py:sold", "repeats": 2}
    for _ in range(2):  # the second time from the journal, when the deps are gone
        findings = await shop.run(**keys)
        assert [trial.values["sold"] for trial in findings.trials] == [1, 1, 0, 0]
        assert len(shop.server.requests) == 12
    shop.cases([{"input": "buy", "expected": 1}])
    assert [trial.values["sold"] for trial in (await shop.run(**keys)).trials] == [1, 1]


async def test_the_teams_own_deps_last_through_a_trials_turns_and_approvals(shop):
    Path("app.py").write_text("def deps_for(user):\n    return {'sold': 10 if user == 'ada' else 0}")
    shop.cases([{"turns": ["buy", "buy"], "user": "ada", "expected": 12}, {"input": "buy", "expected": 1}])
    variants = {"only": {"deps": "app.py:deps_for", "tools": {"sell": {"approval": True}}}}
    findings = await shop.run(variants=variants, approve=True, score="scores.py:sold", repeats=2)
    assert [trial.values["sold"] for trial in findings.trials] == [1] * 4


async def test_an_interrupted_trial_with_deps_starts_again(shop):
    shop.cases([{"turns": ["buy", "buy"], "expected": 2}])
    keys = {"variants": ONLY, "deps": "shop.py:new_database", "score": "scores.py:sold"}
    Path("hang").touch()
    running = asyncio.create_task(shop.run(**keys))
    while Path("hang").exists() and not running.done():
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert (await shop.run(**keys)).trials[0].values["sold"] == 1


def test_a_scorer_of_deps_needs_something_to_make_them(shop):
    with pytest.raises(InputError, match="'sold' asks for `deps`, and nothing makes them"):
        shop.plan(score="scores.py:sold")


async def test_a_scorer_reads_the_whole_conversation_and_may_give_a_reason(shop):
    Path("s.py").write_text(
        "def talk(messages, calls):\n    return len(calls), ' '.join(each['role'] for each in messages)"
    )
    shop.cases([{"turns": ["buy", "buy"]}])
    [trial] = (await shop.run(variants=ONLY, deps="shop.py:new_database", score="s.py:talk")).trials
    assert (trial.values["talk"], trial.notes["talk"].split()) == (
        2,
        ["user", "assistant", "tool", "assistant"] * 2,
    )


async def test_pass_k_is_the_chance_that_k_trials_all_pass(lab):
    lab.cases(2)
    lab.server.script("yes", "yes", "yes", "no", "yes", "yes")  # case 1 passes thrice, and case 2 twice
    [variant] = (await lab.run(variants=ONLY, repeats=3, concurrency=1)).variants
    assert variant.pass_k == {"contains": pytest.approx([5 / 6, 2 / 3, 1 / 2])}


async def test_forgetting_a_cases_user_erases_the_simulated_side_too(lab):
    lab.server.otherwise = lambda body: "quokka" if "person who" in body["messages"][0]["content"] else "yes"
    lab.cases([{"simulate": "Ask.", "user": "ada", "expected": "yes"}])
    await lab.run(simulator={"max_turns": 2})
    assert in_journal_files("quokka")

    await Team.load("team.yaml").forget(user="ada")

    assert not in_journal_files("quokka")


async def test_a_teams_deps_may_ask_for_the_caller(lab):
    Path("app.py").write_text("def deps_for(user, caller):\n    return [user, caller]")
    lab.team(deps="app.py:deps_for")
    lab.cases(1)
    assert [trial.status for trial in (await lab.run()).trials] == ["completed"] * 2


async def test_a_wait_that_expires_before_its_answer_ends_no_experiment(lab):
    lab.team(agents=[{"name": "clerk", "ask_person": True}], limits={"waiting_seconds": 1e-6})
    lab.server.script(call("ask_person", question="Which?"), lambda body: body["messages"][-1]["content"])
    lab.cases(1)
    [trial] = (await lab.run(variants={"only": {}}, approve="That one.")).trials
    assert "did not answer in time" in trial.output
