import asyncio

import pytest

from retinue import Agent, Team
from retinue.models.base import Reply
from retinue.testing import ScriptedModel, call


def crew(model, **session):
    return Team(agents=[Agent(name=name, role=f"Be {name}.") for name in "abc"], llm=model, session=session)


async def test_speakers_see_the_input_and_the_last_contributions():
    with ScriptedModel("one", "two", "three", "four") as model:
        result = await crew(model, turn_order=["b", "a"], max_turns=2, context_messages=2).run("the task")
    assert [request.agent for request in model.requests] == ["b", "a", "b", "a"]
    seen = model.requests[3].messages[-1]["content"]
    assert "the task" in seen and "a: two" in seen and "b: three" in seen and "one" not in seen
    assert (result.output, result.agent) == ("four", "a")
    assert [message.get("sender") for message in result.messages] == [None, "b", "a", "b", "a"]


async def test_max_turns_alone_means_everyone_in_order():
    with ScriptedModel("1", "2", "3") as model:
        await crew(model, max_turns=1).run()
    assert [request.agent for request in model.requests] == ["a", "b", "c"]


async def test_a_phrase_or_a_function_ends_the_rounds():
    with ScriptedModel("no", "AGREED then") as model:
        assert (await crew(model, max_turns=9, stop_on="AGREED").run("go")).agent == "b"
    with ScriptedModel("1", "2", "3", "4") as model:
        team = crew(model, max_turns=9, stop_when=lambda discussion: len(discussion.contributions) == 4)
        assert (await team.run("go")).output == "4"


async def test_a_policy_starts_several_at_once_and_joins_their_answers():
    class Meeting:
        barrier = asyncio.Barrier(2)

        async def complete(self, request):
            if request.agent == "c":
                return Reply(request.messages[-1]["content"])
            await self.barrier.wait()
            return Reply(f"from {request.agent}")

    def policy(discussion):
        return {0: ["a", "b"], 2: "c"}.get(len(discussion.contributions))

    assert "a: from a\n\nb: from b" in (await crew(Meeting(), policy=policy).run("go")).output
    assert (await crew(Meeting(), policy=policy, max_turns=1).run("go")).output == "a: from a\n\nb: from b"


async def test_steps_count_per_contribution_and_a_pause_repeats_none():
    tools = {"look": {"function": lambda: "seen", "approval": True}}
    agents = [Agent(name="a"), Agent(name="b", tools=["look"])]
    with ScriptedModel("one", call("look"), "two", "three", "four") as model:
        team = Team(agents=agents, tools=tools, llm=model, session={"max_turns": 2}, limits={"steps": 2})
        waiting = await team.run("go")
        await team.approve(waiting.run_id)
        assert (await team.resume(waiting.run_id)).output == "four"


async def test_only_the_saboteur_sees_the_brief():
    agents = [Agent(name="mole", is_saboteur=True), Agent(name="planner")]
    model = ScriptedModel("one", "two")
    await Team(agents=agents, llm=model, session={"max_turns": 1, "saboteur_brief": "Mislead."}).run("go")
    assert ["Mislead." in str(request.messages) for request in model.requests] == [True, False]


@pytest.mark.parametrize(
    ("session", "reason"),
    [
        ({"max_turns": 1}, "max_turns"),
        ({"stop_on": "true"}, "stop_on"),
        ({"stop_when": lambda said: said.contributions[-1].output["passed"]}, "stop_when"),
        ({"policy": lambda said: None if said.contributions else "a"}, "policy"),
        ({"policy": lambda said: "a", "max_turns": 1}, "max_turns"),
    ],
)
async def test_a_result_says_why_the_rounds_ended(session, reason):
    agents = [Agent(name="a", output_schema={"type": "object"})]
    team = Team(agents=agents, session=session, llm=ScriptedModel('{"passed": true}'))
    assert (await team.run("Go")).stop_reason == reason
