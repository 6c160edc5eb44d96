import asyncio

import pytest

from retinue import Agent, InputError, Team
from retinue.journal.store import RunHeld, Signal
from retinue.models.base import Call
from retinue.run.core.result import RunFailed
from retinue.testing import ScriptedModel, call


def guarded(model, deleted, **keys):
    def delete(name: str):
        deleted.append(name)

    tools = {"delete": {"function": delete, "approval": True}}
    return Team(agents=[Agent(name="clerk", tools=["delete"])], tools=tools, llm=model, **keys)


async def test_an_approval_covers_one_call():
    deleted = []
    both = [Call("delete", {"name": name}, id="one-id") for name in "ab"]
    model = ScriptedModel(both, call("delete", name="b"))
    team = guarded(model, deleted)
    waiting = await team.run("go")
    first, second = waiting.pending
    with pytest.raises(InputError, match="waits on 2 calls"):
        await team.approve(waiting.run_id, result="done")

    await team.approve(waiting.run_id, second.call)
    assert (await team.resume(waiting.run_id)).pending == [first]
    await team.deny(waiting.run_id, reason="Keep it.")
    again = await team.resume(waiting.run_id)
    assert deleted == ["b"] and again.status == "waiting"
    assert "Keep it." in model.requests[1].messages[-2]["content"]


async def test_with_no_call_named_each_waiting_one_is_decided():
    deleted = []
    team = guarded(ScriptedModel([call("delete", name=name) for name in "ab"], "done"), deleted)
    run_id = (await team.run("go")).run_id
    await team.approve(run_id)
    assert (await team.resume(run_id)).output == "done" and sorted(deleted) == ["a", "b"]


async def test_changed_arguments_need_a_new_approval():
    deleted, names = [], iter("xyy")
    hooks = {"tool_call": lambda tool, arguments, context: {"name": next(names)}}
    team = guarded(ScriptedModel(call("delete", name="a"), "done"), deleted, hooks=hooks)
    run_id = (await team.run("go")).run_id
    await team.approve(run_id)
    assert (await team.resume(run_id)).pending[0].arguments == {"name": "y"}
    await team.approve(run_id)
    await team.resume(run_id)
    assert deleted == ["y"]


async def test_waiting_does_not_use_up_the_time_limit():
    team = guarded(ScriptedModel(call("delete", name="a"), "done"), [], limits={"seconds": 600})
    days_ago = await team._runner.begin("go")
    days_ago.clock = lambda: days_ago.state.started.at - 86400
    await team._runner.drive(days_ago)
    await team.approve(days_ago.id)
    assert (await team.resume(days_ago.id)).usage.seconds < 60


async def test_a_delegate_can_ask_the_person():
    agents = [Agent(name="lead", delegates=["clerk"]), Agent(name="clerk", ask_person=True)]
    script = call("ask_clerk", request="book"), call("ask_person", question="When?"), "booked", "done"
    with ScriptedModel(*script) as model:
        team = Team(agents=agents, llm=model)
        run_id = (await team.run("go")).run_id
        with pytest.raises(InputError, match="When"):
            await team.approve(run_id)
        await team.approve(run_id, result="Monday")
        assert (await team.resume(run_id)).output == "done"
    assert model.requests[2].messages[-1]["content"] == "Monday"


async def test_a_cancelled_task_leaves_a_run_that_one_owner_can_resume():
    begun = asyncio.Queue()

    async def charge(context_variables):
        begun.put_nowait(None)
        await asyncio.Event().wait()

    team = Team(agents=[Agent(name="clerk", tools=[charge])], llm=ScriptedModel(call("charge"), "done"))
    working = asyncio.create_task(team.run("go"))
    await begun.get()
    [summary] = await team._runner.store.runs()
    with pytest.raises(RunHeld):
        await team.resume(summary.run_id)
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)

    assert (await team.resume(summary.run_id)).pending[0].reason == "unknown_outcome"
    await team.approve(summary.run_id, result="charged")
    assert (await team.resume(summary.run_id)).messages[2]["content"] == "charged"


async def test_a_message_and_a_cancel_that_format_1_left_as_signals_are_heeded():
    model = ScriptedModel(call("delete", name="a"))
    team = guarded(model, [])
    run_id = (await team.run("go")).run_id
    await team.approve(run_id)
    for signal in (Signal("message", "Also b."), Signal("cancel")):
        await team._runner.store.signal(run_id, signal)
    with pytest.raises(RunFailed, match="cancelled") as failure:
        await team.resume(run_id)
    assert failure.value.result.messages[-1]["content"] == "Also b."
