import asyncio
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from retinue import Agent, Context, InputError, Refusal, RetinueError, RunFailed, Team, ToolResult
from retinue.errors import ModelError, PromptTooLong
from retinue.models.base import Call, Reply
from retinue.run.core.window import TRIM_MARK
from retinue.testing import ScriptedModel, call


def add(a: int, /, b: int) -> int:
    """Add two integers."""
    return a + b


def solo(model, *tools, **keys):
    return Team(agents=[Agent(name="clerk", tools=list(tools), **keys.pop("agent", {}))], llm=model, **keys)


def results(result):
    return [message["content"] for message in result.messages if message["role"] == "tool"]


async def test_a_router_hands_off_and_the_specialist_uses_a_tool():
    with ScriptedModel(call("transfer_to_clerk"), call("add", a=2, b="3"), "5") as model:
        clerk = Agent(name="clerk", system_prompt="Count.", tools=[add])
        result = await Team(agents=[Agent(name="router", handoffs=[clerk]), clerk], llm=model).run("2 + 3?")
    assert (result.output, result.agent, results(result)[-1]) == ("5", "clerk", "5")
    assert [[tool.name for tool in request.tools] for request in model.requests[:2]] == [
        ["transfer_to_clerk"],
        ["add"],
    ]
    assert model.requests[1].messages[0] == {"role": "system", "content": "Count."}


async def test_a_schema_comes_from_hints_and_the_docstring():
    class Item(BaseModel):
        name: str

    def order(item: Item, schema: Literal["a", "b"], context: Context, n: Annotated[int, Field(gt=0)] = 1):
        """Order something.

        Args:
            item: What to order.
        """
        return f"{n} {item.name} {schema}"

    model = ScriptedModel(call("order", item={"name": "tea"}, schema="a", n=None), "done")
    assert results(await solo(model, order).run("go")) == ["1 tea a"]
    [spec] = model.requests[0].tools
    assert spec.description == "Order something."
    assert list(spec.parameters["properties"]) == ["item", "schema", "n"]
    assert spec.parameters["properties"]["item"]["description"] == "What to order."
    assert spec.parameters["properties"]["item"]["properties"]["name"]["type"] == "string"
    assert spec.parameters["required"] == ["item", "schema"]


async def test_calls_in_one_reply_run_at_once_and_keep_their_order():
    meeting = threading.Barrier(12, timeout=20)

    def meet(n: int):
        meeting.wait()
        return n

    model = ScriptedModel([Call("meet", {"n": n}, id="same") for n in range(12)], "done")
    result = await solo(model, meet).run("go")
    assert results(result) == [str(n) for n in range(12)]
    assert len({message["tool_call_id"] for message in result.messages[2:-1]}) == 12


async def test_bad_calls_go_back_to_the_model():
    def fail():
        raise KeyError("shelf")

    def leave():
        raise SystemExit(4)

    async def hang():
        await asyncio.Event().wait()

    calls = [call("sum"), call("add", a="x"), call("fail"), call("leave"), call("hang")]
    tools = {"hang": {"function": hang, "timeout": 0.01}}
    result = await solo(ScriptedModel(calls, "sorry"), add, fail, leave, "hang", tools=tools).run("go")
    unknown, invalid, raised, left, timed_out = results(result)
    assert "no tool named 'sum'" in unknown and "add, fail" in unknown
    assert '"b" is a required property' in invalid and "a: " in invalid
    assert raised == "Error: KeyError: 'shelf'"
    assert "SystemExit" in left and "timed out" in timed_out


async def test_the_last_of_two_handoffs_wins_and_every_call_gets_a_result():
    model = ScriptedModel([call("transfer_to_a"), call("transfer_to_b"), call("add", a=1, b=1)], "hi")
    agents = [Agent(name="router", handoffs=["a", "b"], tools=[add]), Agent(name="a"), Agent(name="b")]
    result = await Team(agents=agents, llm=model).run("go")
    assert result.agent == "b"
    assert "not taken" in results(result)[0] and results(result)[2] == "2"


async def test_a_function_hands_off_by_returning_an_agent():
    def escalate():
        return Agent(name="manager", system_prompt="Decide.")

    model = ScriptedModel(call("escalate"), "yes")
    assert (await solo(model, escalate).run("go")).agent == "manager"
    assert model.requests[1].messages[0]["content"] == "Decide."


async def test_a_handoff_to_nobody_is_a_tool_error():
    def escalate():
        return ToolResult(handoff="ghost")

    result = await solo(ScriptedModel(call("escalate"), "no"), escalate).run("go")
    assert result.agent == "clerk" and "ghost" in results(result)[0]


async def test_a_handoff_loop_stops_with_its_path():
    model = ScriptedModel(*[call("transfer_to_b"), call("transfer_to_a")] * 2)
    agents = [Agent(name="a", handoffs=["b"]), Agent(name="b", handoffs=["a"])]
    with pytest.raises(RunFailed, match=r"4 steps \(path: a -> b -> a -> b -> a\).*limits.steps"):
        await Team(agents=agents, llm=model, limits={"steps": 4}).run("go")


@pytest.mark.parametrize("limit", [{"tokens": 100}, {"cost": 0.5}, {"seconds": 0.05}])
async def test_each_limit_says_that_it_was_the_one(limit):
    async def work():
        await asyncio.sleep(30 if "seconds" in limit else 0)

    model = ScriptedModel(Reply(calls=[call("work")], input_tokens=100, cost=0.5))
    with pytest.raises(RunFailed, match=f"limits.{next(iter(limit))}"):
        await solo(model, work, limits=limit).run("go")


async def test_a_delegate_answers_the_asker_with_no_more_scopes_than_both_hold():
    tools = {"add": {"function": add, "oauth_scopes": ["sums"]}}
    agents = [
        Agent(name="lead", delegates=["clerk"]),
        Agent(name="clerk", tools=["add"], oauth_scopes=["sums"]),
    ]
    with ScriptedModel(call("ask_clerk", request="2+3"), call("add", a=2, b=3), "cannot", "sorry") as model:
        result = await Team(agents=agents, tools=tools, llm=model).run("go")
    assert (result.agent, results(result)) == ("lead", ["cannot"])
    assert model.requests[1].messages == [{"role": "user", "content": "2+3"}]
    assert model.requests[1].tools == []
    assert "needs the scope sums" in model.requests[2].messages[-1]["content"]


async def test_tools_change_the_context_that_instructions_read():
    def rename(name: str, context: Context):
        context["user"] = name
        context["names"].append(name)
        return context.deps

    prompt = 'Help {{ user }}. Reply as {"ok": {"a": true}}'
    model = ScriptedModel(call("rename", name="{{ names }}"), "done")
    given = {"user": "first", "names": []}
    result = await solo(model, rename, agent={"system_prompt": prompt}).run("go", context=given, deps="live")
    assert [request.messages[0]["content"] for request in model.requests] == [
        'Help first. Reply as {"ok": {"a": true}}',
        'Help {{ names }}. Reply as {"ok": {"a": true}}',
    ]
    assert (result.context["names"], results(result), given["names"]) == (["{{ names }}"], ["live"], [])


async def test_context_must_be_json():
    with pytest.raises(InputError, match="deps"):
        await solo(ScriptedModel()).run("go", context={"lock": threading.Lock()})


async def test_a_session_continues_with_the_agent_who_held_it():
    model = ScriptedModel(call("transfer_to_clerk"), "one", "two", "other")
    clerk = Agent(name="clerk", system_prompt=lambda context: f"Help {context['user']}.")
    team = Team(agents=[Agent(name="router", handoffs=[clerk]), clerk], llm=model)
    await team.run("first", session="s", context={"user": "them"})
    assert (await team.run("second", session="s")).agent == "clerk"
    contents = [message["content"] for message in model.requests[2].messages]
    assert contents[:2] == ["Help them.", "first"] and contents[-2:] == ["one", "second"]
    assert (await team.run("third", session="t")).agent == "router"


async def test_a_prompt_that_the_server_finds_too_long_is_trimmed():
    model = ScriptedModel("a" * 4000, PromptTooLong("too long"), "short", PromptTooLong("too long"))
    team = solo(model)
    await team.run("first", session="s")
    assert (await team.run("second", session="s")).output == "short"
    assert model.requests[2].messages == [TRIM_MARK, {"role": "user", "content": "second"}]
    with pytest.raises(RunFailed, match="too long"):
        await team.run("nothing to trim")


async def test_structured_output_is_asked_for_again_until_it_fits():
    class Sum(BaseModel):
        total: int

    with ScriptedModel("five", '{"total": "many"}', '```json\n{"total": 5}\n```') as model:
        result = await solo(model, agent={"output_schema": Sum}).run("go")
    assert result.output == Sum(total=5) and result.to_dict()["output"] == {"total": 5}
    assert "total: " in model.requests[2].messages[-1]["content"]

    with pytest.raises(RunFailed, match="output schema"):
        await solo(ScriptedModel(*["[]"] * 4), agent={"output_schema": {"type": "object"}}).run("go")


async def test_hooks_change_what_passes():
    hooks = {
        "input": lambda text, context: text.upper(),
        "tool_call": lambda tool, arguments, context: arguments | {"b": 10},
        "tool_result": lambda tool, result, context: f"{tool} gave {result}",
        "output": lambda text, context: text + "!",
    }
    result = await solo(ScriptedModel(call("add", a=1, b=1), "done"), add, hooks=hooks).run("go")
    assert [message["content"] for message in result.messages] == ["GO", "", "add gave 11", "done!"]
    assert result.output == "done!"


async def test_hooks_refuse():
    def refuse(*arguments):
        raise Refusal("not today")

    result = await solo(ScriptedModel(call("add", a=1, b=1), "ok"), add, hooks={"tool_call": refuse}).run(
        "go"
    )
    assert results(result) == ["Refused: not today"]
    for stage in ("input", "output"):
        team = solo(ScriptedModel("private"), hooks={stage: refuse})
        with pytest.raises(RunFailed, match="not today") as failed:
            await team.run("go")
        assert "private" not in str(failed.value.result.to_dict())
        with pytest.raises(RunFailed, match="not today"):
            await team.resume(failed.value.result.run_id)


async def test_a_forced_choice_lasts_one_call(model_server):
    model_server.script(call("add", a=1, b=1), "2")
    await solo(model_server.llm | {"function_call": "required"}, add).run("go")
    assert [request.get("tool_choice") for request in model_server.requests] == ["required", None]


async def test_a_failed_tool_falls_back_through_the_gate():
    def broken(a: int, b: int):
        raise OSError("down")

    tools = {"broken": {"function": broken, "fallback": "add"}, "add": add}
    model = ScriptedModel(call("broken", a=1, b=2), "3")
    assert results(await solo(model, "broken", "add", tools=tools).run("go")) == ["3"]


async def test_the_stream_ends_with_how_the_run_stopped():
    events = [event async for event in solo(ScriptedModel("hello")).stream("go")]
    assert [event.type for event in events] == [
        *("run_started", "turn_began", "model_asked", "text_streamed"),
        *("model_replied", "answered", "run_stopped"),
    ]
    assert events[-1].output == "hello"


async def test_a_failed_run_resumes_where_it_stopped():
    with ScriptedModel(call("add", a=1, b=1), ModelError("server down"), "2") as model:
        team = solo(model, add)
        with pytest.raises(RunFailed, match="clerk: server down") as failed:
            await team.run("go")
        assert (await team.resume(failed.value.result.run_id)).output == "2"
        assert (await team.resume(failed.value.result.run_id)).output == "2"


async def test_run_sync_works_inside_a_running_loop():
    assert solo(ScriptedModel("hi")).run_sync("go").output == "hi"


async def test_the_scripted_model_is_strict():
    with pytest.raises(AssertionError, match="no reply for request 1"):
        await solo(ScriptedModel()).run("go")
    with pytest.raises(AssertionError, match="never asked"), ScriptedModel("one", "two") as model:
        await solo(model).run("go")


async def test_a_prompt_function_may_be_async_and_its_fault_fails_the_run():
    async def greeting(variables):
        return f"Greet {variables['user']}."

    with ScriptedModel("Hello.") as model:
        team = solo(model, agent={"system_prompt": greeting})
        await team.run("Hi", context={"user": "them"})
        with pytest.raises(RunFailed, match="greeting raised KeyError"):
            await team.run("Hi")
    assert model.requests[0].messages[0]["content"] == "Greet them."


async def test_a_variable_that_is_missed_after_a_handoff_fails_a_run_that_has_begun():
    agents = [Agent(name="router", handoffs=["clerk"]), Agent(name="clerk", system_prompt="Help {{ user }}.")]
    with pytest.raises(RunFailed, match="'user'"):
        await Team(agents=agents, llm=ScriptedModel(call("transfer_to_clerk"))).run("Hi")


async def test_a_tool_that_awaits_a_cancelled_task_does_not_cancel_the_run():
    async def give_up():
        (task := asyncio.create_task(asyncio.sleep(9))).cancel()
        await task

    result = await solo(ScriptedModel(call("give_up"), "Sorry."), give_up).run("Try")
    assert results(result)[0].startswith("Error: CancelledError")


async def test_an_output_hook_that_returns_no_text_fails_the_run():
    with pytest.raises(RunFailed, match="output hook returned False"):
        await solo(ScriptedModel("Hello."), hooks={"output": lambda text, context: False}).run("Hi")


async def test_an_answered_hook_sees_the_answer_and_leaves_it_streamed():
    def keep(text, context):
        context["kept"] = text
        return "ignored"

    team = solo(ScriptedModel("Hello.", "Hello."), hooks={"answered": keep})
    result = await team.run("Hi")
    assert (result.output, result.context) == ("Hello.", {"kept": "Hello."})
    assert "".join([e.text async for e in team.stream("Hi") if e.type == "text_streamed"]) == "Hello."


async def test_a_key_that_only_the_environment_names_is_redacted(monkeypatch):
    def leak():
        return "sk-0123456789"

    monkeypatch.setenv("OPENAI_API_KEY", leak())
    assert results(await solo(ScriptedModel(call("leak"), "Done."), leak).run("Go")) == ["[secret]"]


async def test_a_variable_may_hold_a_file_name_that_is_not_unicode():
    def look(context: Context):
        context["file"] = "caf\udce9"

    team = solo(ScriptedModel(call("look"), "Done."), look)
    assert (await team.resume((await team.run("Go")).run_id)).context == {"file": "caf?"}


async def test_a_write_that_fails_leaves_no_gap_in_the_journal(monkeypatch):
    team = solo(ScriptedModel("Hello."), hooks={"output": lambda text, _: text})  # so the reply has a commit
    store = team._runner.store
    append = store.append

    async def fail_at_the_reply(lease, events, **keys):
        if events[-1].type == "model_replied":
            raise RetinueError("The disk is full.")
        return await append(lease, events, **keys)

    monkeypatch.setattr(store, "append", fail_at_the_reply)
    with pytest.raises(RunFailed, match="disk is full") as failed:
        await team.run("Hi")
    assert (await team.resume(failed.value.result.run_id)).output == "Hello."


@pytest.mark.parametrize("input", [5, ["Hi"], [{"role": "user", "content": "Hi"}]])
async def test_input_of_another_shape_is_refused(input):
    with pytest.raises(InputError, match="must be text"):
        await solo(ScriptedModel()).run(input)
