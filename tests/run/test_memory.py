import asyncio
import re

import pytest

from retinue import ModelError, RunFailed, Team
from retinue.config.load import build_team
from retinue.config.schema import Database
from retinue.journal.open import open_store
from retinue.memory.erasing import ORIGINS, erase_memory
from retinue.memory.ledger import SPACE, Ledger, Owner
from retinue.memory.wording import reminder
from retinue.models.base import Reply
from retinue.run.runner import Runner
from retinue.services import memory_client
from retinue.testing import ScriptedModel, call
from retinue.tools.http import MAX_ANSWER_BYTES
from tests.support import free_port
from tests.support.services import silent_port

ADA = [{"name": "ada"}]


def prompt(request):
    return "\n".join(message["content"] for message in request.messages)


class Talker:
    """Numbers its answers. Its summary keeps every CODE that it is shown, and nothing else."""

    def __init__(self):
        self.prompts, self.summaries = [], 0

    async def complete(self, request):
        text = prompt(request)
        if text.startswith("Summarise"):
            self.summaries += 1
            return Reply("Codes: " + " ".join(sorted(set(re.findall(r"CODE\d+", text)))), output_tokens=7)
        self.prompts.append(text)
        return Reply(f"answer {len(self.prompts):04} by {request.agent}")


async def originals(agent):
    return await Ledger(open_store(Database()), "team").originals(Owner(agent))


@pytest.fixture(params=["embedded", "service"])
def memory(request):
    return {"port": free_port()} if request.param == "service" else {}


async def test_an_agent_remembers_across_runs_and_another_does_not(memory):
    model = Talker()
    await Team(agents=ADA, llm=model, memory_service=memory).run("The word is CODE1.")
    await Team(agents=[{"name": "bo"}, *ADA], llm=model, memory_service=memory).run("Which word?")
    await Team(agents=ADA, llm=model, memory_service=memory).run("Which word?")
    assert "CODE1" not in model.prompts[1]
    assert "You were told: The word is CODE1.\nYou said: answer 0001 by ada" in model.prompts[2]


@pytest.mark.parametrize(
    ("keys", "remembers"),
    [
        ({}, False),
        ({"session": {"enable_memory": True}}, True),
        ({"memory_service": {}, "session": {"enable_memory": False}}, False),
    ],
)
async def test_the_switch(keys, remembers):
    team = Team(agents=ADA, llm=(model := Talker()), **keys)
    await team.run("CODE1")
    await team.run("Which word?")
    assert ("CODE1" in model.prompts[1]) == remembers


async def test_a_thousand_rounds_keep_prompts_bounded_and_lose_no_original():
    model = Talker()
    team = Team(agents=ADA, llm=model, memory_service={}, session={"max_turns": 1000})
    result = await team.run("CODE1")
    assert max(map(len, model.prompts)) == max(map(len, model.prompts[:30]))
    assert [turn.said for turn in await originals("ada")] == [f"answer {n:04} by ada" for n in range(1, 1001)]
    assert 100 < model.summaries < 200
    assert result.usage.output_tokens == 7 * model.summaries


async def test_a_long_session_is_summarised_and_nothing_is_shown_twice(memory):
    model = Talker()
    async with Team(agents=ADA, llm=model, memory_service=memory | {"compression_threshold": 4}) as team:
        for number in range(40):
            await team.run(f"line {number:02}" if number else "CODE1", session="long")
    assert all("CODE1" in text for text in model.prompts)
    assert max(map(len, model.prompts)) == max(map(len, model.prompts[:15]))
    assert re.findall(r"line (\d+)", model.prompts[-1]) == ["35", "36", "37", "38", "39"]
    assert len(await originals("ada")) == 40


async def test_in_rounds_each_remembers_only_the_input_and_its_own_words():
    await Team(agents=[*ADA, {"name": "bo"}], llm=Talker(), memory_service={}, session={"max_turns": 2}).run(
        "Go"
    )
    remembered = [(turn.heard, turn.said) for turn in await originals("bo")]
    assert remembered == [("Go", "answer 0002 by bo"), ("", "answer 0004 by bo")]


async def test_callers_and_trials_are_kept_apart_and_sessions_on_request(memory):
    model = Talker()
    runner = Runner(build_team(agents=ADA, llm=model, memory_service=memory | {"per_session": True}))
    owners = [{}, {"caller": "a"}, {"caller": "b"}, {"labels": {"memory": "a"}}, {"session": "a"}]
    async with runner.team.at_work():
        for number, owner in [*enumerate(owners)] * 2:
            await runner.drive(await runner.begin(f"CODE{number}", **owner))
    assert [re.findall(r"CODE(\d)", text) for text in model.prompts[5:]] == [[n, n] for n in "01234"]


async def test_a_failed_summary_loses_nothing_and_is_tried_again():
    model = ScriptedModel("one", "two", ModelError("It is down."), "three", "one and two", "four")
    team = Team(agents=ADA, llm=model, memory_service={"compression_threshold": 1})
    with model:
        assert [(await team.run("Go")).output for _ in range(4)] == ["one", "two", "three", "four"]
    assert re.findall(r"You said: (\w+)", prompt(model.requests[-2])) == ["one", "two", "three"]
    assert "Earlier summary: one and two" in prompt(model.requests[-1])


async def test_a_resumed_run_remembers_each_turn_once():
    def pay(): ...

    model = ScriptedModel("one", "two", "so far", call("pay"), "three")
    team = Team(
        agents=[{"name": "ada", "tools": ["pay"]}],
        tools={"pay": {"function": pay, "approval": True}},
        llm=model,
        memory_service={"compression_threshold": 1},
        session={"max_turns": 3},
    )
    waiting = await team.run("Go")
    await team.approve(waiting.run_id)
    await team.resume(waiting.run_id)
    assert [turn.said for turn in await originals("ada")] == ["one", "two", "three"]


async def test_a_long_turn_is_stored_whole_and_shown_clipped(memory):
    team = Team(agents=ADA, llm=(model := Talker()), memory_service=memory)
    text = "first " + "é" * (MAX_ANSWER_BYTES // 2) + " last"
    await team.run(text)
    await team.run("Again")
    assert (await originals("ada"))[0].heard == text
    assert re.search(r"first é+ \[\.\.\.\] é+ last", model.prompts[1])
    assert len(model.prompts[1]) < 2200


async def test_a_service_that_is_down_names_the_remedy():
    unreachable = {"base_url": f"https://127.0.0.1:{free_port()}"}
    with pytest.raises(RunFailed, match=r"Cannot use the memory service.*enable_memory"):
        await Team(agents=ADA, llm=Talker(), memory_service=unreachable).run("Go")


async def test_a_silent_service_is_given_up_on(monkeypatch):
    monkeypatch.setattr(memory_client, "TIMEOUT_SECONDS", 0.05)
    with silent_port() as port, pytest.raises(RunFailed, match=r"Cannot use the memory service.*Timeout"):
        await Team(agents=ADA, llm=Talker(), memory_service={"base_url": f"https://127.0.0.1:{port}"}).run(
            "Go"
        )


def test_a_long_summary_is_shown_clipped():
    [notes] = reminder("#" * 9000, [])
    assert notes["content"].count("#") == 4000


async def stored_text():
    store = open_store(Database())
    return str(await store.scan(SPACE) + await store.scan(ORIGINS))


async def test_each_user_has_a_memory_that_can_be_erased_alone(memory):
    model = Talker()
    async with Team(agents=ADA, llm=model, memory_service=memory | {"compression_threshold": 2}) as team:
        for user, text in [("ann", "CODE1"), ("bob", "CODE2"), (None, "CODE3")] * 4:
            await team.run(text, user=user)
        assert all(len(set(re.findall(r"CODE\d", text))) == 1 for text in model.prompts)
        assert await erase_memory(open_store(Database()), user="ann", caller="another") == 0
        assert await erase_memory(open_store(Database()), user="ann") == 4
        assert not re.search("CODE1|ann", await stored_text())
        await team.run("Hello", user="ann")
        await team.run("Hello", user="bob")
    assert ["CODE" in text for text in model.prompts[-2:]] == [False, True]


async def test_a_session_is_erased_from_a_shared_memory_and_its_summary():
    team = Team(agents=ADA, llm=(model := Talker()), memory_service={"compression_threshold": 2})
    runs = [await team.run(f"CODE{n}", session=session) for n, session in enumerate(["a", "b", None] * 2)]
    assert await erase_memory(open_store(Database()), [runs[2].run_id], session="a") == 3
    assert set(re.findall(r"CODE(\d)", await stored_text())) == set("145")
    await team.run("Hello")
    assert set(re.findall(r"CODE(\d)", model.prompts[-1])) == set("145")


async def test_runs_at_once_share_the_summarising_and_it_keeps_up():
    async with Team(agents=ADA, llm=(model := Talker()), memory_service={}) as team:
        for wave in range(4):
            await asyncio.gather(*(team.run(f"CODE{wave}{n}") for n in range(25)))
        await team.run("Hello")
    assert len(set(re.findall(r"CODE\d+", model.prompts[-1]))) == 100
    assert model.summaries <= 20
