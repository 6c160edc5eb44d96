import asyncio
import threading
from contextlib import aclosing
from pathlib import Path

import pytest

from retinue.config.schema import Database
from retinue.dialogue.simulation.clock import VirtualLoop
from retinue.experiments.journaled import Allowance
from retinue.experiments.page import render_page
from retinue.experiments.schema import Budget
from retinue.journal.open import open_store
from retinue.run.service import RunService
from retinue.testing import call


async def test_a_gain_is_better_and_more_tokens_are_worse(lab):
    findings = await lab.run(variants={"baseline": {}, "keen": lab.saying("yes " * 50)})
    score = findings.comparison("keen", "contains")
    assert (score.difference, score.verdict, score.high) == (1, "better", 1)
    assert 0 < score.low < 1
    assert findings.comparison("keen", "tokens").verdict == "worse"
    assert findings.comparison("keen", "steps").verdict == "undecided"
    assert findings.comparison("keen", "cost") is None  # the price is not known
    assert findings.differing == {"keen": 8}


async def test_repeats_are_not_evidence(lab):
    lab.cases(3)
    once, often = [(await lab.run(repeats=repeats)).comparisons[0] for repeats in (1, 6)]
    assert once == often
    assert (often.verdict, often.cases) == ("undecided", 3)
    assert often.more_cases >= 2
    assert len(lab.server.requests) == 3 * 2 * 6


async def test_each_variant_and_score_widens_the_intervals(lab):
    alone = (await lab.run()).comparisons[0]
    three = {"baseline": {}, "keen": lab.saying("yes"), "other": lab.saying("maybe")}
    with_variant = (await lab.run(variants=three)).comparisons[0]
    with_score = (await lab.run(score=["contains", "exact"])).comparisons[0]
    assert with_variant.low == with_score.low < alone.low


async def test_only_what_changed_runs_again(lab):
    await lab.run()
    lab.server.requests.clear()
    lab.cases([{"input": f"q{number}", "expected": "other"} for number in (8, 7, 0)])
    await lab.run(variants={"new": lab.saying("maybe"), "renamed": lab.saying("yes"), "baseline": {}})
    asked = sorted(" ".join(each["content"] for each in body["messages"]) for body in lab.server.requests)
    assert asked == ["maybe q0", "maybe q7", "maybe q8", "no q8", "yes q8"]


async def test_failed_trials_count_against_their_variant(lab):
    lab.server.otherwise = lambda body: call("missing") if body.get("temperature") else "yes"
    variants = {"baseline": {}, "lost": {"llm": {"temperature": 1}, "limits": {"steps": 1}}}
    findings = await lab.run(variants=variants)
    assert [(each.verdict, each.cases) for each in findings.comparisons[:2]] == [("worse", 8)] * 2
    assert "8 of 8 trials of 'lost' failed" in findings.warnings[0]
    lab.server.otherwise = "yes"
    assert (await lab.run(variants=variants)).variants[1].failed == 8
    assert (await lab.run(variants=variants, retry_failed=True)).variants[1].failed == 0
    assert (await lab.run(variants=variants)).variants[1].failed == 0


async def test_trials_that_no_model_answered_are_tried_again(lab):
    lab.server.otherwise = None
    assert [variant.failed for variant in (await lab.run()).variants] == [8, 8]
    lab.server.otherwise = "yes"
    assert [variant.failed for variant in (await lab.run()).variants] == [0, 0]


async def test_a_case_that_lacks_a_variable_fails_alone(lab):
    lab.cases([{"input": "a", "expected": "Ada", "name": "Ada"}, {"input": "b", "expected": "Ada"}])
    first, second = (await lab.run(variants={"only": lab.saying("{{ name }}")})).trials
    assert (first.values["contains"], second.values["contains"]) == (1, 0)
    assert "'name'" in second.error


async def test_no_trial_remembers_another(lab):
    lab.team(memory_service={})
    await lab.run(repeats=2, concurrency=1)
    assert len(lab.server.requests) == 32
    assert all(len(body["messages"]) == 2 for body in lab.server.requests)
    assert {body["messages"][0]["content"] for body in lab.server.requests} == {"yes", "no"}


async def test_trials_run_together(lab):
    together = threading.Barrier(4, timeout=30)
    lab.server.otherwise = lambda body: str(together.wait())
    assert [variant.failed for variant in (await lab.run(concurrency=4)).variants] == [0, 0]


async def test_a_budget_stops_it_and_the_next_command_goes_on(lab):
    lab.team(llm=lab.server.llm | {"price": {"input": 0, "output": 200_000}})  # a dollar for a reply
    keys = {"budget": {"cost": 9.5}, "concurrency": 1}
    stopped = await lab.run(**keys)
    assert (stopped.complete, len(stopped.trials), stopped.comparisons[0].cases) == (False, 10, 5)
    assert (await lab.run(**keys)).complete
    assert len(lab.server.requests) == 16


@pytest.mark.parametrize(("budget", "reason"), [({"cost": 1}, "Set llm.price"), ({"tokens": 1}, "is spent")])
async def test_a_budget_that_ends_after_one_trial(lab, budget, reason):
    findings = await lab.run(budget=budget, concurrency=1)
    assert (len(lab.server.requests), findings.comparisons) == (1, [])
    assert reason in findings.warnings[0]


def test_the_rate_limit_spaces_the_starts():
    async def start_times():
        allowance, loop = Allowance(Budget(), runs_per_minute=30), asyncio.get_running_loop()

        async def start():
            await allowance.admit()
            return loop.time()

        return await asyncio.gather(start(), start(), start())

    with asyncio.Runner(loop_factory=VirtualLoop) as virtual:
        assert virtual.run(start_times()) == pytest.approx([0, 2, 4])


@pytest.fixture
def paying(lab):
    Path("tools.py").write_text(
        "import asyncio, pathlib\n"
        "async def pay() -> str:\n"
        "    if pathlib.Path('hang').exists():\n"
        "        pathlib.Path('hang').unlink()\n"
        "        await asyncio.sleep(100)\n"
        "    return 'paid'"
    )
    lab.team(tools={"pay": "tools.py:pay"}, agents=[{"name": "clerk", "tools": ["pay"]}])
    lab.server.otherwise = lambda body: "yes" if body["messages"][-1]["role"] == "tool" else call("pay")
    lab.cases(1)
    return lab


async def test_a_trial_cut_off_inside_a_tool_is_not_held_against_its_variant(paying):
    Path("hang").touch()
    running = asyncio.create_task(paying.run(variants={"only": {}}))
    while Path("hang").exists() and not running.done():
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert (await paying.run(variants={"only": {}})).trials[0].values["contains"] == 1


async def test_a_trial_that_waits_has_failed_until_a_person_decides(paying):
    variants = {"only": {"tools": {"pay": {"approval": True}}}}
    [trial] = (await paying.run(variants=variants)).trials
    assert "waits for a person" in trial.error
    async with aclosing(open_store(Database())) as store:
        await RunService(store).decide(trial.run_id, approved=True)
    assert (await paying.run(variants=variants)).trials[0].values["contains"] == 1


async def test_a_score_is_set_against_chance(lab):
    lab.cases(20)
    findings = await lab.run(score=[{"contains": "yes", "chance": 0.25}])
    assert [each.means["contains"].against_chance for each in findings.variants] == ["worse", "better"]


async def test_a_cause_that_variants_share_is_told_once(lab):
    lab.server.otherwise = None
    [warning] = (await lab.run()).warnings
    assert warning.startswith("8 of 8 trials of 'baseline', 8 of 8 trials of 'keen' failed")


async def test_a_scorer_that_nothing_passes_is_flagged(lab):
    [warning] = (await lab.run(score=["contains", {"tool_called": "serch"}])).warnings
    assert "No trial passed 'tool_called'" in warning


async def test_no_more_cases_are_asked_for_to_tell_a_team_from_itself(lab):
    lab.server.script("yes", "yes", "yes")
    findings = await lab.run(variants={"a": {}, "b": {}})
    comparison = findings.comparison("b", "contains")
    assert comparison.difference and comparison.more_cases is None
    assert "same team, so noise" in render_page(findings)
