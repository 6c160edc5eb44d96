import re

import pytest

from retinue import Agent, ModelError, Team
from retinue.config.schema import Database
from retinue.console.timeline import prompt_at
from retinue.events import ModelAsked, Noted
from retinue.journal.open import open_store
from retinue.models.base import Reply
from retinue.run.core.window import TRIM_MARK, tokens_in
from retinue.testing import call

RULE = "Never touch f3.py."


def text_of(messages):
    return "\n".join(message["content"] for message in messages)


class Reader:
    """Reads as many files as it is told to. Its summary keeps every CODE that it is shown, and no rule."""

    context_window = 4000

    def __init__(self, thinking="", can_summarise=True):
        self.prompts, self.summaries, self.reads = [], 0, 0
        self.thinking, self.can_summarise = thinking, can_summarise

    async def complete(self, request):
        messages = list(request.messages)
        assert sum(map(tokens_in, messages)) <= self.context_window
        calls = [each["id"] for message in messages for each in message.get("tool_calls", ())]
        assert calls == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        if text_of(messages).startswith("Summarise"):
            self.summaries += 1
            if not self.can_summarise:
                raise ModelError("It is down.")
            return Reply(" ".join(dict.fromkeys(re.findall(r"CODE\d+", text_of(messages)))) or "-", cost=1)
        self.prompts.append(messages)
        wanted = re.search(
            r"Read to (\d+)", [each for each in messages if each["role"] == "user"][-1]["content"]
        )
        if not wanted or self.reads >= int(wanted[1]):
            return Reply("Done.", cost=0)
        self.reads += 1
        return Reply(self.thinking, [call("pay") if self.reads == 20 else call("read", n=self.reads)], cost=0)


def read(n: int):
    return f"{'x' * 1000} CODE{n} {'y' * 900}"


def team_of(model, history="summarise", approval=False, **keys):
    tools = {"read": read, "pay": {"function": lambda: "CODE20", "approval": approval}}
    return Team(llm=model, tools=tools, agents=[Agent(name="a", tools=[*tools], history=history)], **keys)


async def test_trimming_leaves_a_mark_for_the_model_and_one_note_for_the_user():
    model = Reader()
    notes = [
        event.text async for event in team_of(model, "trim").stream("Read to 12") if type(event) is Noted
    ]
    marked = [TRIM_MARK["content"] in text_of(prompt) for prompt in model.prompts]
    assert marked == ["CODE1 " not in text_of(prompt) for prompt in model.prompts[1:2] + model.prompts[1:]]
    assert marked[-1] and len(notes) == 1 and "left out" in notes[0]


async def test_old_results_are_cleared_before_anything_is_summarised():
    team = team_of(model := Reader())
    await team.run(RULE, session="s")
    result = await team.run("Read to 12", session="s")
    last = text_of(model.prompts[-1])
    assert (model.summaries, RULE in last, "CODE12" in last, "CODE1 " in last) == (0, True, True, False)
    assert sum(message["role"] == "tool" for message in model.prompts[-1]) == 12
    assert "CODE1 " in text_of(result.messages)


async def test_a_summary_misses_nothing_keeps_the_users_words_and_is_paid_for():
    team = team_of(model := Reader(thinking="Hm. " * 150))
    await team.run(RULE, session="s")
    result = await team.run("Read to 40", session="s")
    assert all(RULE in text_of(prompt) for prompt in model.prompts)
    assert text_of(model.prompts[-1]).count("Read to 40") == 1
    assert TRIM_MARK["content"] not in text_of(model.prompts[-1])
    summary = next(each["content"] for each in model.prompts[-1] if each["content"].startswith("My summary"))
    codes = re.findall(r"CODE(\d+)", summary)
    assert codes == [str(n) for n in range(1, len(codes) + 1)] and len(codes) > 30
    assert result.usage.cost == model.summaries < 20


async def test_a_resumed_run_sends_the_same_prompts_and_the_journal_shows_them():
    straight, resumed = Reader("Hm. " * 150), Reader("Hm. " * 150)
    await team_of(straight).run("Read to 30")
    waiting = await team_of(resumed, approval=True).run("Read to 30")
    await (team := team_of(resumed, approval=True)).approve(waiting.run_id)
    await team.resume(waiting.run_id)
    assert list(map(text_of, resumed.prompts)) == list(map(text_of, straight.prompts))
    assert resumed.summaries == straight.summaries > 0
    store = open_store(Database())
    asked = [event for event in await store.events(waiting.run_id) if isinstance(event, ModelAsked)]
    shown = await prompt_at(store, waiting.run_id, asked[-1].seq)
    assert "\n".join(each["text"] for each in shown["messages"]) == text_of(resumed.prompts[-1])


async def test_a_long_session_builds_on_its_summary_and_keeps_a_rule_from_the_middle():
    async with team_of(model := Reader()) as team:
        for n in range(100):
            await team.run(RULE if n == 20 else f"CODE{n} {'chat ' * 100}", session="s")
            assert len(set(re.findall(r"CODE\d+", text_of(model.prompts[-1])))) == n + (n < 20)
    assert RULE in text_of(model.prompts[-1])
    assert model.summaries < 25


async def test_a_turn_that_came_between_a_wait_and_its_resume_is_not_lost():
    team = team_of(model := Reader("Hm. " * 150), approval=True)
    await team.run("Hello.", session="s")
    waiting = await team.run("Read to 30", session="s")
    await team.run(RULE, session="s")
    await team.approve(waiting.run_id)
    await team.resume(waiting.run_id)
    await team.run("And now?", session="s")
    assert RULE in text_of(model.prompts[-1])


async def test_when_summarising_fails_the_run_goes_on_trimmed_with_the_users_words():
    team = team_of(model := Reader("Hm. " * 150, can_summarise=False))
    await team.run(RULE, session="s")
    assert (await team.run("Read to 19", session="s")).output == "Done."
    assert RULE in text_of(model.prompts[-1]) and TRIM_MARK["content"] in text_of(model.prompts[-1])


@pytest.mark.parametrize("session", [None, "s"])
async def test_memory_keeps_in_a_session_what_it_keeps_without_one(session):
    team = team_of(model := Reader(), "trim", memory_service={"per_session": True})
    for text in (RULE, "Read to 12", "And now?"):
        await team.run(text, session=session)
    assert all(text_of(prompt).count(RULE) == 1 for prompt in model.prompts)
