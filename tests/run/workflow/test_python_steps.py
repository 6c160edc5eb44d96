"""A workflow as an async function."""

import asyncio
import random
from datetime import date
from typing import Annotated

import numpy
import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from retinue import Agent, ModelError, RunFailed, StepError, Workflow
from tests.support.workflows import Echo, team_of


class Plan(BaseModel):
    topics: list[str]


def outage(text):
    raise ModelError("The server is down.")


async def failure_of(work):
    with pytest.raises(RunFailed) as failed:
        await work
    return failed.value.result


async def test_values_are_typed_before_and_after_a_resume():
    seen, calls = [], []

    def today() -> date:
        calls.append(1)
        return date(2026, 1, 2)

    async def main(flow: Workflow):
        plan = await flow.agent("a", flow.input, output=Plan)
        seen.append((plan, await flow.call(today), await flow.tool("plan", output=Plan)))
        return {"answer": await flow.ask("Go?"), "plan": plan}

    model = Echo(a=lambda _: '{"topics": ["x"]}')
    team = team_of(main, model, tools={"plan": lambda: {"topics": ["y"]}})
    waiting = await team.run("in")
    await team.approve(waiting.run_id, result="Go.")
    assert (await team.resume(waiting.run_id)).output == {"answer": "Go.", "plan": {"topics": ["x"]}}
    assert seen == [(Plan(topics=["x"]), date(2026, 1, 2), Plan(topics=["y"]))] * 2
    assert len(calls) == len(model.asked) == 1


async def test_a_call_may_be_given_live_objects():
    async def main(flow):
        total = await flow.call(sum, (number for number in (1, 2)))
        return [total, await flow.call(len, b"\xff"), await flow.call(bool, object()), await flow.ask("?")]

    team = team_of(main, Echo())
    run_id = (await team.run()).run_id
    await team.approve(run_id, result="!")
    assert (await team.resume(run_id)).output == [3, 1, True, "!"]


async def by_gather(*branches):
    return await asyncio.gather(*branches)


async def by_gather_with_errors(*branches):
    return await asyncio.gather(*branches, return_exceptions=True)


async def by_task_group(*branches):
    async with asyncio.TaskGroup() as group:
        tasks = list(map(group.create_task, branches))
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [by_gather, by_gather_with_errors, by_task_group])
async def test_one_branch_waits_while_another_goes_on(together):
    model = Echo()

    async def main(flow):
        async def chain():
            return await flow.agent("b", await flow.agent("a", "1"))

        try:
            return await together(flow.ask("Well?"), chain())
        finally:
            await flow.agent("c", "tidy up")

    team = team_of(main, model)
    waiting = await team.run()
    assert model.asked == [("a", "1"), ("b", "a(1)")]
    await team.approve(waiting.run_id, result="Yes")
    assert (await team.resume(waiting.run_id)).output == ["Yes", "b(a(1))"]
    assert model.asked[2:] == [("c", "tidy up")]


async def test_branches_keep_their_own_results_in_whatever_order_they_come():
    numbers, dice = iter(range(100)), random.Random(1)

    async def slow(text):
        await asyncio.sleep(dice.random() / 200)
        return f"{text}:{next(numbers)}"

    passes = []

    async def main(flow):
        async def branch(topic):
            await asyncio.sleep(dice.random() / 200)
            return await flow.agent("a", topic), await flow.agent("a", "the same for all")

        passes.append(await asyncio.gather(*map(branch, "pqrstu")))
        await flow.ask("?")

    model = Echo(a=slow)
    team = team_of(main, model)
    run_id = (await team.run()).run_id
    await team.approve(run_id, result="")
    await team.resume(run_id)
    assert passes[0] == passes[1]
    assert len(model.asked) == 12


@pytest.mark.parametrize("limit", [2, 10])
async def test_every_failed_branch_is_tried_again_by_one_resume(limit):
    async def main(flow):
        slots = asyncio.Semaphore(limit)

        async def branch(number):
            async with slots:
                return await flow.agent("a", number)

        return await asyncio.gather(*map(branch, range(6)))

    model = Echo(a=lambda text: text if text == "5" else outage(text))
    failed = await failure_of(team_of(main, model).run())
    assert failed.error == "Step a failed: a: The server is down. (4 more failed too.)"
    result = await team_of(main, Echo()).resume(failed.run_id)
    assert result.output == ["a(0)", "a(1)", "a(2)", "a(3)", "a(4)", "5"]


async def test_a_failure_that_was_caught_stays_a_failure():
    async def main(flow):
        try:
            first = await flow.agent("a", "1")
        except StepError:
            first = "caught"
        others = await asyncio.gather(flow.agent("a", "2"), flow.agent("b", "3"), return_exceptions=True)
        good = await flow.agent("b", [first, *(other for other in others if isinstance(other, str))])
        return await flow.agent("c", good)

    failed = await failure_of(team_of(main, Echo(a=outage, c=outage)).run())
    model = Echo()
    await team_of(main, model).resume(failed.run_id)
    assert model.asked == [("c", 'b(["caught", "b(3)"])')]


async def other_agent(flow):
    await flow.agent("b", "1")


async def other_input(flow):
    await flow.agent("a", "2")


async def other_branch(flow):
    await asyncio.gather(flow.agent("a", "1"), flow.agent("c", "1"))


async def no_steps(flow):
    return "done"


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (other_agent, "it takes the step 'b' where it took 'a' (event 2)"),
        (other_input, "step 'a' is not given what it was given before (event 2)"),
        (other_branch, "it takes the step 'c' where it took 'b'"),
        (no_steps, "it ended without the finished step 'a'"),
    ],
)
async def test_changed_code_stops_the_run_before_anything_is_paid_for(changed, message):
    async def main(flow):
        await asyncio.gather(flow.agent("a", "1"), flow.agent("b", "2"))
        return await flow.ask("?")

    model = Echo()
    run_id = (await team_of(main, model).run()).run_id
    await team_of(main, model).approve(run_id, result="fine")
    assert message in (await failure_of(team_of(changed, model).resume(run_id))).error
    assert (await team_of(main, model).resume(run_id)).output == "fine"
    assert len(model.asked) == 2


async def test_a_bug_in_the_code_names_its_line_and_item():
    async def main(flow):
        async def invert(number):
            return 1 / number

        return await flow.for_each([1, 0], invert, name="inverses")

    error = (await failure_of(team_of(main, Echo()).run())).error
    assert error.startswith("Step inverses > item 2 (0) failed: ZeroDivisionError: division by zero (")
    assert "test_python_steps.py:" in error


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda flow: flow.agent("nobody", "x"), "The team has no agent 'nobody'"),
        (lambda flow: flow.tool("guarded"), "needs the scope vault"),
        (lambda flow: flow.tool("guarded", agent="a"), "no tool named 'guarded'"),
        (lambda flow: flow.call(object), "Its value cannot be stored"),
        (lambda flow: flow.call(flow.agent, "a", "x"), "A step cannot be taken inside another"),
    ],
)
async def test_a_step_that_cannot_work_says_why(step, message):
    tools = {"guarded": {"function": lambda: 1 / 0, "oauth_scopes": ["vault"]}}
    assert message in (await failure_of(team_of(lambda flow: step(flow), Echo(), tools=tools).run())).error


async def test_interrupting_the_run_ends_every_branch():
    begun, hanging = asyncio.Event(), set()

    async def hang(text):
        hanging.add(asyncio.current_task())
        if len(hanging) == 3:
            begun.set()
        await asyncio.Future()

    async def main(flow):
        left_alone = asyncio.create_task(flow.agent("a", "x"))
        await flow.for_each("yz", lambda item: flow.agent("a", item))
        await left_alone

    working = asyncio.create_task(team_of(main, Echo(a=hang)).run())
    await begun.wait()
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)
    assert all(task.done() for task in hanging)


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


async def test_what_a_function_has_validated_is_not_validated_again():
    def prices() -> list[Price]:
        return [Price(cents=5)]

    async def main(flow: Workflow):
        seen.extend([*await flow.call(prices), *await flow.tool("prices", output=list[Price])])
        seen.append(await flow.tool("raw", output=Price))
        await flow.ask("Go?")

    seen = []
    team = team_of(main, Echo(), tools={"prices": prices, "raw": lambda: {"cents": 5}})
    run_id = (await team.run("Go.")).run_id
    await team.approve(run_id, result="Yes.")
    await team.resume(run_id)
    assert [price.cents for price in seen] == [500] * 6


async def test_arrays_reach_an_agent_and_the_output_whole():
    async def main(flow: Workflow):
        await flow.agent("a", numpy.arange(2000))
        return numpy.arange(2000)

    model = Echo()
    assert (await team_of(main, model).run("Go.")).output == list(range(2000))
    assert model.asked == [("a", str(list(range(2000))))]


class Login(BaseModel):
    token: SecretStr


def login() -> Login:
    return Login(token=SecretStr("hunter2"))


async def forgets_to_await(flow):
    (step := flow.agent("a", "x")).close()  # Or Python would warn of it in a later test.
    return step


@pytest.mark.parametrize(
    ("main", "message"),
    [
        (forgets_to_await, "what it returns holds an object of the type coroutine.* Await it"),
        (lambda flow: flow.agent("a", object()), "an agent's input holds an object of the type object"),
        (lambda flow: flow.agent(Agent(name="a"), "x"), "takes the agent's name"),
        (lambda flow: flow.tool("add", a=1), "takes no `a`. Give the tool's arguments as one dict"),
        (lambda flow: flow.call(round, number=1), "by position"),
        (lambda flow: flow.call(login), "holds a secret"),
    ],
)
async def test_a_slip_fails_the_run_with_its_remedy(main, message):
    with pytest.raises(RunFailed, match=message):
        await team_of(main, Echo()).run("Go.")
