"""No setting is accepted and then ignored."""

import asyncio
from pathlib import Path

import pytest

from retinue import Agent, RunFailed, Team, ToolError, ToolResult
from retinue.models import Reply
from retinue.testing import ScriptedModel, call


def double(n: int):
    return 2 * n


def team_that_hands_to(guest, model, *members):
    def escalate():
        return guest

    return Team(llm=model, agents=[Agent(name="front", tools=[escalate]), *members])


def offered(request):
    return [tool.name for tool in request.tools]


async def test_a_returned_agent_keeps_its_delegates_and_handoffs():
    member, outsider, closer = Agent(name="member"), Agent(name="outsider"), Agent(name="closer")
    guest = Agent(name="guest", delegates=["member", outsider], handoffs=[closer])
    script = [
        call("escalate"),
        call("ask_outsider", request="?"),
        "Seven.",
        call("transfer_to_closer"),
        "Bye.",
    ]
    with ScriptedModel(*script) as model:
        result = await team_that_hands_to(guest, model, member).run("Go")
    assert offered(model.requests[1]) == ["transfer_to_closer", "ask_member", "ask_outsider"]
    assert model.requests[3].messages[-1]["content"] == "Seven."
    assert (result.agent, result.output) == ("closer", "Bye.")


async def test_a_returned_agent_keeps_its_scripts_and_folder():
    Path("guest").mkdir()
    Path("guest/instructions.md").write_text("Be brief.")
    Path("guest/guest_configuration.json").write_text('{"temperature": 0.25}')
    guest = Agent(name="guest", folder="guest", tools=[double], chain_tools=True)
    with ScriptedModel(call("escalate"), call("run_script", script="double(n=double(n=2))"), "8") as model:
        await team_that_hands_to(guest, model).run("Go")
    last = model.requests[-1]
    assert (last.messages[0]["content"], last.messages[-1]["content"]) == ("Be brief.", "8")
    assert last.extra == {"temperature": 0.25}


async def test_what_a_returned_agent_cannot_have_is_said():
    with ScriptedModel(call("escalate"), "Sorry.") as model:
        await team_that_hands_to(Agent(name="guest", folder="gone"), model).run("Go")
    assert "There is no folder gone" in model.requests[1].messages[-1]["content"]
    team = team_that_hands_to(
        Agent(name="guest", tools=["x"], delegates=["y"]), ScriptedModel(call("escalate"), "Hi.")
    )
    notes = [event.text async for event in team.stream("Go") if event.type == "noted"]
    assert notes == ["guest lists the agent 'y', the tool 'x', which the team does not have."]


async def test_an_agents_settings_apply_to_the_teams_model_object():
    llm = {"function_call": "double", "max_tokens": 50, "price": {"input": 2, "output": 0}}
    with ScriptedModel(call("double", n=1), Reply("2", input_tokens=500_000)) as model:
        result = await Team(llm=model, agents=[Agent(name="a", tools=[double], llm=llm)]).run("Go")
    assert (model.requests[0].tool_choice, model.requests[0].extra) == ("double", {"max_tokens": 50})
    assert result.usage.cost == 1


async def test_a_model_object_is_held_to_the_agents_timeout_and_fallbacks(model_server):
    class Hung:
        async def complete(self, request):
            await asyncio.Event().wait()

    llm = {"timeout": 0.05, "retries": 0}
    with pytest.raises(RunFailed, match=r"within 0\.05 seconds"):
        await Team(llm=Hung(), agents=[Agent(name="a", llm=llm)]).run("Go")
    model_server.otherwise = lambda body: "From the fallback."
    agent = Agent(name="a", llm=llm | {"fallbacks": [model_server.llm | {"timeout": 30}]})
    assert (await Team(llm=Hung(), agents=[agent]).run("Go")).output == "From the fallback."


def test_a_setting_that_cannot_reach_an_object_gets_a_warning():
    with pytest.warns(UserWarning, match="headers: This has no effect"):
        Team(llm=ScriptedModel(), agents=[Agent(name="a", llm={"headers": {"X-A": "b"}})])


def broken():
    raise ToolError("Down.")


@pytest.mark.parametrize("returned", [ToolResult("Over.", handoff="human"), Agent(name="human")])
async def test_a_fallback_need_not_be_listed_and_can_hand_off(returned):
    tools = {"main": {"function": broken, "fallback": "spare"}, "spare": lambda: returned}
    with ScriptedModel(call("spare"), call("main"), "Hello.") as model:
        agents = [Agent(name="a", tools=["main"]), Agent(name="human")]
        result = await Team(llm=model, tools=tools, agents=agents).run("Go")
    assert "no tool named 'spare'" in model.requests[1].messages[-1]["content"]
    assert result.agent == "human"


async def test_an_unlisted_fallback_still_needs_its_scope():
    tools = {
        "main": {"function": broken, "fallback": "spare"},
        "spare": {"function": lambda: "paid", "oauth_scopes": ["x"]},
    }
    with ScriptedModel(call("main"), "No.") as model:
        await Team(llm=model, tools=tools, agents=[Agent(name="a", tools=["main"])]).run("Go")
    assert "needs the scope x" in model.requests[1].messages[-1]["content"]


async def test_a_function_listed_as_an_object_keeps_what_the_team_declared_of_it():
    tools = {"double": {"function": double, "approval": True}}
    team = Team(llm=ScriptedModel(call("double", n=1)), tools=tools, agents=[Agent(name="a", tools=[double])])
    assert (await team.run("Go")).status == "waiting"
