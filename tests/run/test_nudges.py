import itertools

import pytest

from retinue import Agent, Retry, RunFailed, Team
from retinue.config.schema import LLM
from retinue.testing import ScriptedModel, call
from tests.models.remote import server as wire


def solo(model, *tools, **keys):
    return Team(agents=[Agent(name="clerk", tools=list(tools))], llm=model, **keys)


def nudges(result):
    return [message["nudge"] for message in result.messages if "nudge" in message]


def book(day: int) -> str:
    """Book a table."""
    if day > 31:
        raise Retry("A month has 31 days at most.")
    return "booked"


def short(text, context):
    if len(text) > 5:
        raise Retry("Too long.")


@pytest.mark.parametrize("hook", ["output", "answered"])
async def test_a_hook_sends_an_answer_back(hook):
    with ScriptedModel("A long answer", "Yes") as model:
        result = await solo(model, hooks={hook: short}).run("Well?")
    assert (result.output, nudges(result)) == ("Yes", ["retry"])
    assert model.requests[1].messages[-1]["content"] == "Too long."


async def test_an_answer_is_sent_back_only_so_often():
    model = ScriptedModel("Much too long", "Still too long")
    with model, pytest.raises(RunFailed, match=r"Too long\..*limits\.retries"):
        await solo(model, hooks={"output": short}, limits={"retries": 1}).run("Well?")


async def test_a_tool_has_its_tries_again_after_each_success():
    tries = [[call("book", day=40), call("book", day=41)], call("book", day=1)]
    with ScriptedModel(*tries, call("book", day=50), call("book", day=2), "Done") as model:
        result = await solo(model, book, limits={"retries": 1}).run("Book")
    assert result.output == "Done"
    assert model.requests[1].messages[-1]["content"] == "Error: A month has 31 days at most."


async def test_a_tool_that_keeps_asking_for_another_try_fails_the_run_until_the_limit_is_raised():
    model = ScriptedModel(*[call("book", day=40)] * 4)
    with model, pytest.raises(RunFailed, match="no call to book that was accepted: A month has") as failed:
        await solo(model, book).run("Book")
    team = solo(ScriptedModel(call("book", day=4), "Done"), book, limits={"retries": 4})
    assert (await team.resume(failed.value.result.run_id)).output == "Done"


async def test_an_empty_reply_is_nudged_and_then_fails():
    result = await solo(ScriptedModel(" \n", "Here.")).run("Hi")
    assert (result.output, nudges(result)) == ("Here.", ["empty"])
    with ScriptedModel(*[""] * 4) as model, pytest.raises(RunFailed, match="clerk gave an empty reply"):
        await solo(model).run("Hi")


@pytest.mark.parametrize("choice", ["book", "required"])
async def test_a_server_that_ignores_a_forced_call_is_asked_again(choice):
    async with wire.Server() as server:
        booking = wire.whole(calls=[wire.call("book", '{"day": 1}')])
        server.replies = [wire.whole("Booked!"), booking, wire.whole("Done")]
        llm = LLM(base_url=server.url, model="m", function_call=choice)
        result = await solo(llm, book).run("Book")
        assert (result.output, nudges(result)) == ("Done", ["required_tool"])
        assert ["tool_choice" in body for body in server.bodies] == [True, True, False]
        assert server.bodies[1]["messages"][-1].keys() == {"role", "content"}
        with pytest.raises(RunFailed, match=f"function_call: {choice}"):
            await solo(llm, book).run("Book")


async def test_a_nudge_can_end_a_loop():
    with ScriptedModel(*[call("book", day=1)] * 3, "Done") as model:
        assert nudges(await solo(model, book).run("Book")) == ["repeat"]


@pytest.mark.parametrize("days", [[1], [1, 2]])
async def test_a_loop_that_ignores_nudges_fails_with_its_cause(days):
    replies = [call("book", day=day) for day in itertools.islice(itertools.cycle(days), 5 + len(days))]
    with ScriptedModel(*replies) as model, pytest.raises(RunFailed, match="keeps calling book") as failed:
        await solo(model, book).run("Book")
    assert nudges(failed.value.result) == ["repeat"] * 3


@pytest.mark.parametrize(
    ("description", "results"),
    [
        ("Look at the job.", ["running"] * 20),
        ("Look at the job.", [{"finished": False}] * 20),
        ("Poll the job.", ["läuft"] * 20),
        ("Toss a coin.", ["heads"] + ["tails"] * 19),
    ],
)
async def test_polling_keeps_working(description, results):
    left = iter([*results, "over"])

    def job():
        return next(left)

    job.__doc__ = description
    with ScriptedModel(*[call("job")] * 21, "Over") as model:
        result = await solo(model, job).run("Tell me when it is over")
    assert result.output == "Over"
    assert len(nudges(result)) <= 1


async def test_the_request_outlasts_a_nudge_in_a_small_window():
    model = ScriptedModel("word " * 400, "Yes")
    model.context_window = 200
    await solo(model, hooks={"output": short}).run("The request")
    assert {"role": "user", "content": "The request"} in model.requests[1].messages
