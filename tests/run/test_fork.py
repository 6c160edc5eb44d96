import pytest

from retinue import Agent
from retinue.config.load import build_team
from retinue.errors import InputError
from retinue.journal import events as ev
from retinue.journal.store import Signal
from retinue.models.base import Reply
from retinue.run.fork import fork
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.testing import call


class Steady:
    """Its reply depends only on the prompt, so a fork with the same team must end as the original did."""

    def __init__(self):
        self.prompts = []

    async def complete(self, request):
        self.prompts.append([message["content"] for message in request.messages])
        results = sum(message["role"] == "tool" for message in request.messages)
        match request.agent, results:
            case "desk", _:
                return Reply(calls=[call("transfer_to_clerk")])
            case "clerk", 1:
                return Reply(calls=[call("pay", amount=3), call("ask_intern", request="Check")])
        return Reply(f"{request.agent} saw {results}", input_tokens=10)


def shop(paid, *, approval=False):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    agents = [
        Agent(name="desk", handoffs=["clerk"]),
        Agent(name="clerk", tools=["pay"], delegates=["intern"]),
        Agent(name="intern"),
    ]
    return Runner(
        build_team(agents=agents, tools={"pay": {"function": pay, "approval": approval}}, llm=Steady())
    )


async def test_a_fork_from_any_event_ends_alike_and_repeats_no_finished_call():
    runner = shop(paid := [])
    original = await runner.drive(await runner.begin("Pay"))
    events = await runner.store.events(original.run_id)
    paid_at = next(event.seq for event in events if isinstance(event, ev.CallStarted) and event.tool == "pay")
    for after in range(1, len(events) + 1):
        paid.clear()
        result = await runner.drive(await fork(runner, original.run_id, after))
        assert (result.output, result.usage.steps, result.usage.input_tokens) == ("clerk saw 3", 4, 20)
        assert paid == ([] if after >= paid_at else [3])
        copied = await runner.store.events(result.run_id)
        assert [event.seq for event in copied] == list(range(1, len(copied) + 1))
    assert await runner.store.events(original.run_id) == events


async def test_an_approval_is_not_spent_twice():
    runner = shop(paid := [], approval=True)
    run_id = (await runner.drive(await runner.begin("Pay"))).run_id
    await RunService(runner.store).decide(run_id, approved=True)
    await runner.drive(await runner.reopen(run_id))
    decided = next(event for event in await runner.store.events(run_id) if isinstance(event, ev.CallDecided))

    result = await runner.drive(await fork(runner, run_id, decided.seq))
    assert [(asked.tool, asked.reason) for asked in result.pending] == [("pay", "approval")]
    assert paid == [3]


async def test_a_fork_of_a_run_that_was_paused_heeds_its_own_signals():
    runner = shop([])
    run = await runner.begin("Pay")
    await run.commit()
    await runner.store.signal(run.id, Signal("pause"))
    assert (await runner.drive(run)).status == "paused"

    forked = await fork(runner, run.id, run.state.seq)
    await runner.store.signal(forked.id, Signal("pause"))
    assert (await runner.drive(forked)).status == "paused"


async def test_a_fork_sees_its_session_but_does_not_join_it():
    runner = shop([])
    prompts = runner.config.llm.prompts
    await runner.drive(await runner.begin("First", session="ada", context={"city": "Oslo"}))
    second = await runner.drive(await runner.begin("Second", session="ada"))
    asked = len(prompts)

    result = await runner.drive(await fork(runner, second.run_id, 1))
    assert prompts[asked:] == [prompts[asked - 1]]
    assert (result.agent, result.context) == ("clerk", {"city": "Oslo"})
    await runner.drive(await runner.begin("Third", session="ada"))
    assert prompts[-1].count("Second") == 1


async def test_only_an_ordinary_run_can_be_forked():
    runner = shop([])
    result = await runner.drive(await runner.begin("Pay", kind="swarm"))
    with pytest.raises(InputError, match="a swarm run"):
        await fork(runner, result.run_id, 1)
