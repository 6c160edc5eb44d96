"""The moves of a dialogue belong to the run that opened it."""

import asyncio
import json
from contextlib import aclosing
from pathlib import Path

import pytest

from retinue import Context, RunFailed, Team
from retinue.config.schema import Database
from retinue.dialogue import Keys, Peer, WebSocket
from retinue.errors import Refusal
from retinue.journal.open import open_store
from retinue.journal.store import RunFilter
from retinue.run.service import RunService
from retinue.testing import ScriptedModel, call
from tests.support import free_port, retinue, write_team
from tests.support.dialogues import eventually, write_protocol

ROLES = [
    {"agent": "front", "protocol": "negotiation", "role": "proposer"},
    {"agent": "treasurer", "protocol": "negotiation", "role": "responder"},
]
AGENTS = [{"name": "front"}, {"name": "treasurer", "tools": ["pay"], "oauth_scopes": ["money"]}]
OPEN = call("propose_negotiation", text="Pay me.")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def bank(paid):
    """Each call makes the team afresh, as another process would."""

    def pay(context: Context):
        paid.append(context.user)

    def bank(model, approval=False, roles=ROLES, dialogues=None, pay=pay, **keys):
        tools = {"pay": {"function": pay, "approval": approval, "oauth_scopes": ["money"]}}
        return Team(
            agents=AGENTS, llm=model, tools=tools, dialogues={"roles": roles, **(dialogues or {})}, **keys
        )

    return bank


@pytest.fixture
async def store():
    async with aclosing(open_store(Database())) as store:
        yield store


async def test_moves_count_in_the_usage_and_are_made_for_the_user_with_the_movers_own_scopes(bank, paid):
    with ScriptedModel(OPEN, call("pay"), call("accept"), "Done.") as model:
        result = await bank(model).run("Go.", user="ada")
    assert (result.usage.steps, paid, result.agent) == (4, ["ada"], "front")
    assert [message["role"] for message in result.messages] == ["user", "assistant", "tool", "assistant"]


async def test_a_limit_stops_the_run_and_a_higher_one_lets_the_same_dialogue_go_on(bank, store):
    haggling = [call("propose_counter", text=str(price)) for price in range(4)]
    with ScriptedModel(OPEN, *haggling, call("accept"), "Done.") as model:
        with pytest.raises(RunFailed, match="limit of 3 steps") as failure:
            await bank(model, limits={"steps": 3}).run("Go.")
        assert len(model.requests) == 3
        result = await bank(model).resume(failure.value.result.run_id)
    assert (result.output, result.usage.steps) == ("Done.", 7)
    assert [run.output for run in await store.runs(RunFilter(kind="dialogue")) if run.output] == [
        "agreed"
    ] * 2


@pytest.mark.parametrize("approved", [True, False])
async def test_a_move_waits_for_approval_with_its_clock_stopped_and_goes_on_elsewhere(
    bank, paid, store, approved
):
    rows = ("open a request asked", "asked b agree done", "asked 30 expired")
    protocol = str(write_protocol(*rows, final="done expired"))
    roles = [each | {"protocol": protocol, "role": role} for each, role in zip(ROLES, "ab", strict=True)]
    with ScriptedModel(call("request_p", text="Pay."), [call("pay"), call("agree")], "Done.") as model:
        async with bank(model, True, roles) as first:  # It stays open, as a worker's team does.
            waiting = await first.run("Go.")
            assert [(asked.agent, asked.tool) for asked in waiting.pending] == [("treasurer", "pay")]
            await RunService(store).decide(waiting.run_id, approved=approved)
            async with bank(model, True, roles) as second:
                for peer in second._runner.team.capabilities[-1].peers.values():
                    peer.clock = lambda clock=peer.clock: clock() + 600
                assert (await second.resume(waiting.run_id)).output == "Done."
    assert len(paid) == approved
    assert "Outcome with treasurer: done" in model.requests[-1].messages[-1]["content"]


async def test_the_answer_to_a_clarifying_question_can_wait_for_approval_too(bank, paid, store):
    roles = [
        ROLES[0] | {"clarify": True},
        ROLES[1],
        {"agent": "treasurer", "protocol": "query", "role": "answerer"},
    ]
    asking = [call("propose_counter", text="Less."), call("ask_for_clarification", question="Why?")]
    with ScriptedModel(
        OPEN, *asking, call("pay"), call("inform", text="So."), call("accept"), "Done."
    ) as model:
        waiting = await bank(model, True, roles).run("Go.")
        await RunService(store).decide(waiting.run_id, approved=True)
        assert (await bank(model, True, roles).resume(waiting.run_id)).usage.steps == 7
    assert len(paid) == 1 and model.requests[5].messages[-1]["content"] == 'inform "So."'


async def test_runs_that_are_resumed_at_once_do_not_disturb_each_others_dialogues(bank, paid, store, caplog):
    def reply(request):
        has_result = request.messages[-1]["role"] == "tool"
        if request.agent == "front":
            return request.messages[-1]["content"] if has_result else OPEN
        return call("accept") if has_result else call("pay")

    async def approve_and_resume():
        waiting = await team.run("Go.")
        await RunService(store).decide(waiting.run_id, approved=True)
        return (await team.resume(waiting.run_id)).output

    async with bank(ScriptedModel(*[reply] * 32), True) as team:
        outputs = await asyncio.gather(*(approve_and_resume() for _ in range(8)))
    assert all("agreed" in output for output in outputs)
    assert len(paid) == 8 and not caplog.records


async def test_no_tool_starts_in_a_move_once_the_run_is_cancelled(bank, paid, store):
    async def cancel_meanwhile(context: Context):
        paid.append(await RunService(store).cancel(context.run_id))

    model = ScriptedModel(OPEN, [call("pay"), call("pay"), call("accept")])
    async with bank(model, pay=cancel_meanwhile) as team:
        assert (await team.result(await team.start("Go."))).status == "cancelled"
        await asyncio.sleep(0.3)
    async with bank(model):  # Nor does the next process take the dialogue up.
        await asyncio.sleep(0.3)
    assert (paid, len(model.requests)) == ([True], 2)


async def test_a_pause_reaches_a_move(bank, store):
    async def pause_meanwhile(context: Context):
        await RunService(store).pause(context.run_id)

    with ScriptedModel(OPEN, call("pay"), call("accept"), "Done.") as model:
        team = bank(model, pay=pause_meanwhile)
        paused = await team.result(await team.start("Go."))
        assert (paused.status, len(model.requests)) == ("paused", 2)
        assert (await team.resume(paused.run_id)).output == "Done."


async def test_what_a_partner_says_passes_the_input_hooks(bank):
    def screen(text, context):
        if "Lower" in text:
            raise Refusal("No.")

    with ScriptedModel(OPEN, call("propose_counter", text="Lower."), "Done.") as model:
        await bank(model, hooks={"input": screen}).run("Go.")
    assert "The input was refused: No." in model.requests[-1].messages[-1]["content"]


@pytest.fixture
def outside():
    """An agent in another process, and the team's section that reaches it."""
    ours, theirs = free_port(), free_port()
    for name in ("front", "treasurer", "outsider"):
        Keys().generate(name, "keys")
    peer = Peer("outsider", WebSocket(theirs, [f"ws://127.0.0.1:{ours}"]), keys=Keys.load("keys"))
    return peer, {"listen": ours, "peers": [f"ws://127.0.0.1:{theirs}"], "keys": "keys"}


async def test_a_move_that_answers_an_outsider_waits_for_approval_in_its_own_run(bank, paid, store, outside):
    outsider, section = outside
    with ScriptedModel(call("pay"), call("accept")) as model:
        async with bank(model, True, dialogues=section), outsider:
            dialogue = await outsider.open("negotiation", "propose", "Pay me.", to="treasurer")
            while not (waiting := await store.runs(RunFilter(kind="move", status="waiting"))):
                await asyncio.sleep(0.02)
            assert not paid
            await RunService(store).decide(waiting[0].run_id, approved=True, then_restart=True)
            assert (await dialogue.ended(), len(paid)) == ("agreed", 1)


async def test_a_dialogue_with_an_outsider_stays_open_while_its_run_waits(bank, paid, store, outside):
    async def counter(dialogue, message):
        heard.append(message.performative)
        if dialogue.moves:
            await dialogue.send("propose_counter", "More.")

    (outsider, section), heard = outside, []
    outsider.play("negotiation", "responder", counter)
    roles = [ROLES[0] | {"agent": "treasurer"}]
    with ScriptedModel(OPEN, call("pay"), call("accept"), "Done.") as model:
        keys = {"dialogues": section, "session": {"turn_order": ["treasurer"], "max_turns": 1}}
        async with outsider:
            waiting = await bank(model, True, roles, **keys).run("Go.")
            await RunService(store).decide(waiting.run_id, approved=True)
            assert (await bank(model, True, roles, **keys).resume(waiting.run_id)).status == "completed"
            await eventually(lambda: heard == ["propose", "accept"])
    assert len(paid) == 1


def test_check_graph_replay_and_an_experiment_know_of_moves(model_server):
    tools = {"pay": {"function": "os:getpid", "oauth_scopes": ["money"]}}
    path = write_team(agents=AGENTS, llm=model_server.llm, tools=tools, dialogues={"roles": ROLES})
    assert "front\n    by dialogue with treasurer: pay\n" in retinue("check", path).stdout
    assert "|opens a dialogue with|" in retinue("graph", path).stdout

    model_server.script(*[OPEN, call("pay"), call("accept"), "Done."] * 2)
    result = Team.load(path).run_sync("Go.")
    assert retinue("replay", result.run_id).returncode == 0

    Path("cases.jsonl").write_text('{"input": "Go."}\n{"input": "Again."}')
    tokens = result.usage.input_tokens + result.usage.output_tokens
    experiment = {"team": str(path), "variants": {"one": {}}, "cases": "cases.jsonl", "concurrency": 1}
    experiment |= {"score": [{"regex": "Done"}], "budget": {"tokens": tokens - 1}}
    Path("e.yaml").write_text(json.dumps(experiment))
    assert "budget" in retinue("experiment", "e.yaml").stderr
    assert len(model_server.requests) == 8
