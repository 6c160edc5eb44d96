import json
from pathlib import Path

import pytest

from retinue.testing import call

ONE = {"only": {}}


async def score_of(lab, score, *replies, **columns):
    lab.cases([{"input": "q", **columns}])
    lab.server.script(*replies)
    findings = await lab.run(variants=ONE, score=[score])
    return findings.trials[0].values[findings.metrics[0].name]


@pytest.mark.parametrize(
    ("score", "reply", "columns", "value"),
    [
        ("contains", "It is NEW\nYork.", {"expected": "new york"}, 1),
        ("contains", "It's a well\u2011known café", {"expected": "it\u2019s a well-known cafe\u0301"}, 1),
        ("contains", "It is \u221242", {"expected": "-\uff14\uff12"}, 1),
        ("contains", "Boston", {"expected": "York"}, 0),
        ("contains", "0 and a", {"expected": [0, "a"]}, 1),
        ("contains", "a", {"expected": ["a", "b"]}, 0),
        ("exact", " 42\n", {"expected": 42}, 1),
        ("exact", "It is 42", {"expected": "42"}, 0),
        ("exact", '{"b":2,"a":1}', {"expected": {"a": 1, "b": 2}}, 1),
        ("regex", "on 12 May", {"expected": "no", "regex": r"\d+ May"}, 1),
        ({"regex": "^May"}, "on 12 May", {}, 0),
        ({"contains": {"column": "Home Town"}}, "Bonn", {"home town": "Bonn"}, 1),
        ({"json_schema": {"required": ["a"]}}, '```json\n{"a": 1}\n```', {}, 1),
        ({"json_schema": {"required": ["a"]}}, '{"b": 1}', {}, 0),
        ({"json_schema": {"required": ["a"]}}, "a", {}, 0),
    ],
)
async def test_scorers_of_the_answer(lab, score, reply, columns, value):
    assert await score_of(lab, score, reply, **columns) == value


@pytest.mark.parametrize(
    ("score", "value"),
    [
        ({"final_agent": "adder"}, 1),
        ({"final_agent": "clerk"}, 0),
        ({"tool_called": "add"}, 1),
        ({"tool_called": "add, pay"}, 0),
        ({"tool_called": "none"}, 0),
    ],
)
async def test_scorers_of_the_path_count_no_refused_call(lab, score, value):
    Path("tools.py").write_text("def add(a: int, b: int) -> int:\n    return a + b")
    agents = [{"name": "clerk", "handoffs": ["adder"]}, {"name": "adder", "tools": ["add"]}]
    lab.team(tools={"add": "tools.py:add"}, agents=agents)
    replies = call("transfer_to_adder"), [call("add", a=1, b=2), call("pay")], "3"
    assert await score_of(lab, score, *replies) == value
    assert (await lab.run(variants=ONE, score=[score])).trials[0].values["refused_calls"] == 1


async def test_a_function_gets_what_its_parameters_name(lab):
    Path("s.py").write_text("async def length(case, output):\n    return len(output) * case['weight']")
    assert await score_of(lab, "s.py:length", "four", weight=2) == 8


@pytest.mark.parametrize("body", ["1 / 0", "None", "float('nan')"])
async def test_a_trial_that_cannot_be_scored_gets_the_worst_score(lab, body):
    Path("s.py").write_text(f"def odd(input):\n    return {body} if input == 'q0' else -int(input[1])")
    findings = await lab.run(variants=ONE, score=["s.py:odd"])
    assert findings.trials[0].values["odd"] == -7
    assert "'odd' failed on 1 trial" in findings.warnings[0]


async def test_the_judge_is_blind_marked_and_paid_once(lab):
    def reply(body):
        if body["model"] == "judge":
            return json.dumps({"reason": "So.", "passes": "Gladly" in body["messages"][-1]["content"]})
        return "Gladly" if "yes" in body["messages"][0]["content"] else "Never"

    lab.server.otherwise = reply
    score = [{"judge": "It is {{ kind }}.", "llm": {"model": "judge"}}]
    findings = await lab.run(score=score)
    comparison = findings.comparison("keen", "judge")
    assert (comparison.verdict, comparison.model_judged) == ("better", True)
    assert "model-judged" in findings.headline
    seen = json.dumps([body for body in lab.server.requests if body["model"] == "judge"])
    assert "It is {{ kind }}." in seen
    assert not any(word in seen for word in ("keen", "baseline", "clerk"))
    await lab.run(score=score)
    assert len(lab.server.requests) == 32


async def test_a_scorer_reads_a_step_of_a_workflow_that_a_variant_changes(lab):
    Path("scores.py").write_text("def reviewed(result):\n    return 'review' in result.steps\n")
    agents = [{"name": "clerk"}, {"name": "critic"}]
    lab.team(agents=agents, workflow=[{"agent": "clerk"}, {"name": "review", "agent": "critic"}])
    lab.cases(1)
    variants = {"baseline": {}, "lean": {"workflow": [{"name": "review", "remove": True}]}}
    findings = await lab.run(variants=variants, score=["scores.py:reviewed"])
    scores = {trial.variant: trial.values["reviewed"] for trial in findings.trials}
    assert scores == {"baseline": 1, "lean": 0}
