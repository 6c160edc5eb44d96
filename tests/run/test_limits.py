"""The fixed limits of a run, at the figures that docs/limits.md gives."""

import pytest

from retinue import Agent, Context, InputError, RunFailed, Team
from retinue.config.schema import Limits
from retinue.run.core import sessions
from retinue.testing import ScriptedModel, call
from tests.support.registry import results


def test_the_defaults():
    assert (Limits().seconds, Limits().tokens, Limits().cost) == (3600, 2_000_000, None)


async def test_a_run_takes_fifty_steps_at_most():
    model, tools = ScriptedModel(*[call("again")] * 50), {"again": lambda: "pending"}
    with model, pytest.raises(RunFailed, match=r"50 steps .* the last 49 only repeated a call"):
        await Team(agents=[Agent(name="a", tools=["again"])], tools=tools, llm=model).run("go")


@pytest.mark.parametrize("session", [{"stop_on": "never said"}, {"policy": lambda discussion: "a"}])
async def test_open_ended_rounds_stop_at_a_hundred(session):
    with ScriptedModel(*["More."] * 100) as model:
        await Team(agents=[Agent(name="a")], llm=model, session=session).run("go")


async def test_a_huge_input_is_refused_before_anything_runs():
    with pytest.raises(InputError, match="over 32,000,000 characters"):
        await Team(agents=[Agent(name="a")], llm=ScriptedModel()).run("x" * 32_000_001)


async def test_a_session_shows_only_its_latest_runs(monkeypatch):
    assert sessions.MAX_ENTRIES_READ == 1000
    monkeypatch.setattr(sessions, "MAX_ENTRIES_READ", 2)
    model = ScriptedModel(*["ok"] * 4)
    team = Team(agents=[Agent(name="a")], llm=model)
    for text in "1234":
        await team.run(text, session="s")
    assert [each["content"] for each in model.requests[-1].messages if each["role"] == "user"] == [*"234"]


async def test_delegates_go_sixteen_deep():
    agents = [Agent(name=f"a{n}", delegates=[f"a{n + 1}"] * (n < 17)) for n in range(18)]

    def ask(request):
        [tool] = request.tools
        return call(tool.name, **dict.fromkeys(tool.parameters["required"], "go"))

    with ScriptedModel(*[ask] * 17, *["ok"] * 17) as model:
        await Team(agents=agents, llm=model).run("go")
    assert "16 agents deep" in model.requests[17].messages[-1]["content"]


async def test_tools_call_tools_sixteen_deep():
    calls = []

    async def again(context: Context):
        calls.append(context.call_id)
        return await context.call("again", {})

    team = Team(agents=[Agent(name="a", tools=[again])], llm=ScriptedModel(call("again"), "ok"))
    [result] = results(await team.run("go"))
    assert (len(calls), "16 deep" in result) == (1 + 16, True)
