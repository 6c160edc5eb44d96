import asyncio
from pathlib import Path

import pytest

from retinue import Agent, Refusal, Team
from retinue.errors import InputError
from retinue.testing import ScriptedModel, call
from tests.support import retinue
from tests.support.serving import payments, serve, shop, until

__all__ = ["serve"]


def refunding(approval, *replies, **keys):
    refunds = []

    def refund(amount: int | str | None = 500, note: dict | None = None) -> str:
        refunds.append(amount)
        return "refunded"

    tools = {"refund": {"function": refund, "approval": approval}}
    llm = ScriptedModel(*replies, "done")
    return Team(agents=[Agent(name="clerk", tools=["refund"])], tools=tools, llm=llm, **keys), refunds


async def over_100(amount, context):
    return amount > 100 and context.user == "ada"


@pytest.mark.parametrize(
    ("approval", "arguments", "note"),
    [
        ("amount > 100", {"amount": 100}, None),
        ("amount > 100", {"amount": 101}, ""),
        ("amount > 100", {}, ""),
        ("amount > 100", {"amount": None}, "failed"),
        ("amount < 0", {"amount": "-5"}, "amount is not a number"),
        ("0 > amount", {"amount": "-5"}, "amount is not a number"),
        ("amount | length > 3", {"amount": "abc"}, None),
        ("amont", {"amount": 1}, "no argument 'amont'"),
        ("note.total > 1", {"note": {}}, "failed"),
        ("note is not none", {"amount": 1}, None),
        ("tool == 'other' and size > 1", {}, None),
        ("user == 'ada' and amount in {'a:b': 1}", {"amount": "a:b"}, ""),
        (over_100, {"amount": 1}, None),
        (over_100, {"amount": 101}, ""),
        (lambda arguments: arguments["size"], {}, "KeyError"),
        ("no", {}, None),
    ],
)
async def test_a_condition_decides_and_one_that_fails_asks(approval, arguments, note):
    team, refunds = refunding(approval, call("refund", **arguments))
    result = await team.run("Refund", user="ada")

    assert (result.status, len(refunds)) == (("completed", 1) if note is None else ("waiting", 0))
    if note is not None:
        assert note in result.pending[0].note and bool(note) == bool(result.pending[0].note)


async def test_a_file_can_name_a_function_and_a_bad_expression_is_placed(model_server):
    model_server.otherwise = call("pay", amount=101)
    Path("shop").mkdir()
    Path("shop/rules.py").write_text("def large(amount):\n    return amount > 100\n")
    file = shop(model_server.llm, "shop")

    def load(approval):
        return Team.load(file, settings=[f"tools.pay.approval={approval}"])

    file.write_text(file.read_text().replace("true", "rules.py:large"))
    assert (await Team.load(file).run("Pay")).pending[0].note == ""
    with pytest.raises(InputError, match="not an expression"):
        load("amount >")


async def test_edited_arguments_run_and_the_journal_and_model_know():
    team, refunds = refunding("amount > 100", call("refund", amount=900))
    run_id = (await team.run("Refund")).run_id
    with pytest.raises(InputError, match="still waits"):
        await team.approve(run_id, arguments={"amount": [1]})
    await team.approve(run_id, arguments={"amount": 300}, by="Grace")
    result = await team.resume(run_id)

    decided = [event async for event in team.follow(run_id) if event.type == "call_decided"]
    assert (result.status, refunds) == ("completed", [300])
    assert [(each.by, each.arguments) for each in decided] == [("Grace", {"amount": 300})]
    assert 'arguments to {"amount": 300}' in result.messages[-2]["content"]


async def test_edited_arguments_meet_the_hooks_again():
    def cap(tool, arguments, context):
        if arguments["amount"] < 0:
            raise Refusal("No negative refunds.")
        return {"amount": min(arguments["amount"], 1000)}

    replies = call("refund", amount=900), call("refund", amount=900)
    team, refunds = refunding("amount > 100", *replies, hooks={"tool_call": cap})
    run_id = (await team.run("Refund")).run_id
    await team.approve(run_id, arguments={"amount": -1})
    assert "No negative refunds" in (await team.resume(run_id)).messages[2]["content"]
    await team.approve(run_id, arguments={"amount": 5000})
    assert ((await team.resume(run_id)).pending[0].arguments, refunds) == ({"amount": 1000}, [])
    await team.approve(run_id)

    assert ((await team.resume(run_id)).status, refunds) == ("completed", [1000])


async def test_an_expired_wait_cannot_be_approved_and_is_denied_on_resume():
    team, refunds = refunding(True, call("refund"), limits={"waiting_seconds": 0.05})
    run_id = (await team.run("Refund")).run_id
    await asyncio.sleep(0.06)
    with pytest.raises(InputError, match="time to decide is over"):
        await team.approve(run_id)

    assert "Nobody approved this call in time" in (await team.resume(run_id)).messages[2]["content"]
    assert refunds == []


def paying(body):
    return body["messages"][-1]["content"] if len(body["messages"]) > 2 else call("pay", amount=5)


async def test_a_server_goes_on_with_a_run_whose_wait_has_expired(serve, model_server):
    model_server.otherwise = paying
    api = await serve(limits={"waiting_seconds": 0.2})
    run = await api.run()
    assert run["pending"][0]["expires_at"]

    async def has_completed():
        return await api.status(run) == "completed"

    await until(has_completed)
    assert "in time" in (await api.ended(run))["output"] and payments() == []


async def test_arguments_are_edited_over_rest_and_at_the_command_line(serve, model_server):
    model_server.otherwise = paying
    api = await serve()
    first, second = await api.run(), await api.run()
    approve = f"/v1/runs/{first['run_id']}/approve"

    assert (await api.post(approve, arguments={})).status == 400
    assert (await api.post(approve, arguments={"amount": "3"})).status == 200
    await api.ended(first)
    done = await asyncio.to_thread(retinue, "approve", second["run_id"], "--arguments", '{"amount": 4}')
    await api.post(f"/v1/runs/{second['run_id']}/resume")
    await api.ended(second)

    assert payments() == ["3", "4"] and "4" in done.stderr
