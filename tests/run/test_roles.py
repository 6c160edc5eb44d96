import asyncio
from contextlib import aclosing, suppress

import pytest

from retinue import Team
from retinue.config.schema import Database
from retinue.dialogue.reputation import standings
from retinue.errors import InputError, Refusal
from retinue.journal.open import open_store
from retinue.journal.store import RunFilter
from retinue.testing import ScriptedModel, call
from tests.support import ROOT
from tests.support.dialogues import echo

PICKUP = str(ROOT / "examples" / "pickup" / "pickup.yaml")
WINDOW = {"start": "2027-01-04T08:30:00Z", "end": "2027-01-04T09:00:00Z"}
CRATE = {"item_id": "crate-9", "location": "bay-2", "pickup_window": WINDOW}


async def counter_once(dialogue, message):
    if dialogue.moves:
        await dialogue.send("propose_counter", message.content | {"location": "bay-7"})


def pickup_team(model, clarify=False, more_roles=(), **keys):
    roles = [
        {"agent": "picker", "protocol": PICKUP, "role": "requester", "clarify": clarify}
        | {"good_outcomes": ["agreed"]},
        {"agent": "carrier", "protocol": PICKUP, "role": "carrier", "handler": counter_once},
        *more_roles,
    ]
    agents = [{"name": "picker", "system_prompt": "You work for {{ firm }}."}, {"name": "carrier"}]
    return Team(agents=agents, llm=model, dialogues={"roles": roles}, **keys)


async def book(team):
    return await team.run("Book crate-9.", context={"firm": "Acme"})


def offered(request):
    return [tool.name for tool in request.tools]


async def test_a_model_is_offered_just_the_legal_moves_with_their_schemas():
    with ScriptedModel(call("propose_pickup", **CRATE), call("accept"), "Booked.") as model:
        assert (await book(pickup_team(model))).output == "Booked."
    opening, move, closing = model.requests
    assert (offered(opening), opening.tool_choice) == (["propose_pickup"], None)
    assert (offered(move), move.tool_choice) == (["accept", "propose_counter", "refuse"], "required")
    assert move.tools[1].parameters["properties"]["pickup_window"]["required"] == ["start", "end"]
    assert all(text in str(move.messages) for text in ("Acme", "Book crate-9.", "bay-7"))
    assert closing.messages[-1]["content"].startswith(
        "Outcome with carrier: agreed.\ncarrier: propose_counter"
    )


async def test_illegal_and_invalid_moves_come_back_as_errors_and_only_one_move_is_made():
    zoneless = CRATE | {"pickup_window": WINDOW | {"end": "2027-01-04T09:00:00"}}
    script = [
        call("inform"),
        call("propose_counter", **zoneless),
        "I accept!",
        [call("accept"), call("accept")],
    ]
    with ScriptedModel(call("propose_pickup", **CRATE), *script, "Booked.") as model:
        await book(pickup_team(model))
    said = [request.messages[-1]["content"] for request in model.requests]
    assert "no tool named 'inform'" in said[2]
    assert "needs its zone" in said[3]
    assert "Only a tool call counts" in said[4]
    assert said[5].count("you: accept") == 1


async def test_moves_pass_the_gate_and_are_journaled():
    def never_accept(tool, arguments, context):
        if tool == "accept":
            raise Refusal("Not without a manager.")

    script = [call("propose_pickup", **CRATE), call("accept"), call("refuse", reason="No."), "Sorry."]
    with ScriptedModel(*script) as model:
        result = await book(pickup_team(model, hooks={"tool_call": never_accept}))
    async with aclosing(open_store(Database())) as store:
        ended = [
            (each.tool, each.outcome)
            for each in await store.events(result.run_id)
            if each.type == "call_ended"
        ]
        assert ended == [("accept", "refused"), ("refuse", "ok"), ("propose_pickup", "ok")]
        assert [run.output for run in await store.runs(RunFilter(kind="dialogue"))] == ["refused"] * 2


async def test_a_model_that_never_moves_ends_the_dialogue_with_the_reason():
    with ScriptedModel(call("propose_pickup", **CRATE), "Hm.", "Hm.", "Hm.", "It failed.") as model:
        await book(pickup_team(model))
    assert "error. picker's model made no move in 3 attempts" in model.requests[-1].messages[-1]["content"]


async def test_a_model_can_ask_for_clarification_first():
    answering = {"agent": "carrier", "protocol": "query", "role": "answerer", "handler": echo}
    script = [call("propose_pickup", **CRATE), call("ask_for_clarification", question="Why?"), call("accept")]
    with ScriptedModel(*script, "Booked.") as model:
        await book(pickup_team(model, clarify=True, more_roles=[answering]))
    assert model.requests[2].messages[-1]["content"] == 'inform "Why?"'


async def test_a_model_as_manager_sees_every_bid_before_it_awards():
    async def bid(dialogue, message):
        if dialogue.moves:
            await dialogue.send("propose" if dialogue.state == "called" else "inform", dialogue.peer.name * 3)

    roles = [{"agent": name, "protocol": "contract_net", "role": "bidder", "handler": bid} for name in "xy"]
    roles.append({"agent": "boss", "protocol": "contract_net", "role": "manager"})
    script = [
        call("cfp_contract_net", text="Paint it."),
        call("accept_proposal"),
        call("reject_proposal"),
        "Done.",
    ]
    with ScriptedModel(*script) as model:
        team = Team(
            agents=[{"name": name} for name in ("boss", "x", "y")], llm=model, dialogues={"roles": roles}
        )
        await team.run("Get it painted.")
    _, first, second, last = (request.messages[-1]["content"] for request in model.requests)
    assert '"xxx"' in first and '"yyy"' in first
    assert "you: accept_proposal" in second
    assert ": done." in last and ": rejected." in last


async def test_two_models_talk_and_the_opener_chooses_whom_to_ask():
    roles = [{"agent": "a", "protocol": "query", "role": "asker"}]
    roles += [{"agent": name, "protocol": "query", "role": "answerer"} for name in "bc"]
    with ScriptedModel(
        call("open_query", text="Tea?", recipient="c"), call("inform", text="Yes."), "Tea."
    ) as model:
        await Team(agents=[{"name": name} for name in "abc"], llm=model, dialogues={"roles": roles}).run(
            "Ask."
        )
    assert model.requests[0].tools[0].parameters["properties"]["recipient"]["enum"] == ["b", "c"]
    assert model.requests[1].agent == "c"


async def test_trials_leave_standings_as_they_were_and_later_runs_move_them_again():
    async def scores_after(**labels):
        await runner.drive(await runner.begin("Book.", context={"firm": "Acme"}, labels=labels))
        return [each.score for each in await standings(runner.store)]

    with ScriptedModel(*[call("propose_pickup", **CRATE), call("accept"), "Booked."] * 2) as model:
        async with pickup_team(model) as team:  # It stays open between runs, as a worker's does.
            runner = team._runner
            assert await scores_after(experiment="bays") == []
            assert await scores_after() == [pytest.approx(2 / 3, abs=0.01)]


async def test_a_move_is_made_with_the_memory_of_the_caller_for_whom_the_dialogue_was_opened():
    with ScriptedModel("Noted.", call("propose_pickup", **CRATE), call("accept"), "Booked.") as model:
        async with pickup_team(model, memory_service={}) as team:
            for text in ("I hate bay-7.", "Book."):
                keys = {"context": {"firm": "Acme"}, "caller": "ada", "labels": {"memory": "trial-1"}}
                await team._runner.drive(await team._runner.begin(text, **keys))
    assert "I hate bay-7." in str(model.requests[2].messages)


async def test_a_call_that_was_cut_off_gets_the_outcome_of_the_dialogues_that_it_had_opened():
    async def decline(dialogue, message):
        await dialogue.send("refuse", "Busy.")

    async def hang_once(tool, result, context):
        if not cut_off.is_set():
            cut_off.set()
            await asyncio.Event().wait()

    roles = [
        {"agent": name, "protocol": "contract_net", "role": "bidder", "handler": decline} for name in "xy"
    ]
    roles.append({"agent": "boss", "protocol": "contract_net", "role": "manager"})
    agents, cut_off = [{"name": name} for name in ("boss", "x", "y")], asyncio.Event()
    with ScriptedModel(call("cfp_contract_net", text="Paint it."), "Nobody can.") as model:
        team = Team(agents=agents, llm=model, dialogues={"roles": roles}, hooks={"tool_result": hang_once})
        run = await team._runner.begin("Get it painted.")
        driving = asyncio.create_task(team._runner.drive(run))
        await cut_off.wait()
        driving.cancel()
        with suppress(asyncio.CancelledError):
            await driving
        assert (await team.resume(run.id)).output == "Nobody can."
    assert model.requests[1].messages[-1]["content"].count('refuse "Busy."') == 2
    async with aclosing(open_store(Database())) as store:
        assert len(await store.runs(RunFilter(kind="dialogue"))) == 4


async def test_a_delegate_cannot_open_a_dialogue():
    agents = [{"name": "boss", "delegates": ["a"]}, {"name": "a"}]
    roles = [{"agent": "a", "protocol": "query", "role": "asker"}]
    with ScriptedModel(call("ask_a", request="Ask around."), "I cannot.", "No luck.") as model:
        await Team(agents=agents, llm=model, dialogues={"roles": roles}).run("Go.")
    assert offered(model.requests[1]) == []


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"listen": 8000}, "keygen"),
        ({"peers": ["ws://127.0.0.1:1"]}, "Add `listen: PORT`"),
        ({"listen": 8000, "nats": "nats://127.0.0.1", "keys": "keys"}, "Choose one transport"),
        ({"roles": [{"agent": "askr", "protocol": "query", "role": "asker"}]}, "Did you mean 'asker'"),
    ],
)
def test_a_faulty_section_is_refused(keys, fault):
    roles = [{"agent": "asker", "protocol": "query", "role": "asker"}]
    with pytest.raises(InputError, match=fault):
        Team(agents=[{"name": "asker"}], dialogues={"roles": roles} | keys)


async def test_a_model_calls_ten_agents_at_most():
    called = []

    async def decline(dialogue, message):
        if dialogue.moves:
            called.append(dialogue.peer.name)
            await dialogue.send("refuse")

    roles = [{"agent": name, "role": "bidder", "handler": decline} for name in "abcdefghijkl"]
    roles = [role | {"protocol": "contract_net"} for role in (*roles, {"agent": "boss", "role": "manager"})]
    with ScriptedModel(call("cfp_contract_net", text="Paint it."), "Nobody will.") as model:
        agents = [{"name": role["agent"]} for role in reversed(roles)]
        await Team(agents=agents, llm=model, dialogues={"roles": roles}).run("Get it painted.")
    assert len(called) == 10
