"""Each kind of step, as written in a team file."""

import asyncio
import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from retinue import Agent, Context, InputError, ModelError, RunFailed, ToolError
from retinue.journal import events as ev
from retinue.testing import call
from tests.support.workflows import Echo, events_of, schema, team_of

TRIAGE = schema(topics={"type": "array", "items": {"type": "string"}}, urgent={"type": "boolean"})
REVIEW = schema(passed={"type": "boolean"}, advice={"type": "string"})


def outage(text):
    raise ModelError("The server is down.")


async def failure_of(work):
    with pytest.raises(RunFailed) as failed:
        await work
    return failed.value.result


async def test_a_whole_pipeline():
    published = []

    def publish(text: str):
        published.append(text)

    model = Echo(
        classifier=lambda _: '{"topics": ["x", "y"], "urgent": true}',
        critic=lambda draft: json.dumps({"passed": "more" in draft, "advice": "more"}),
    )
    agents = [
        Agent(name="classifier", output_schema=TRIAGE),
        Agent(name="critic", output_schema=REVIEW),
        Agent(name="writer", tools=["publish"], oauth_scopes=["press"]),
        *(Agent(name=name) for name in ("researcher", "editor", "translator")),
    ]
    steps = [
        {"name": "triage", "agent": "classifier"},
        {"name": "notes", "for_each": "triage.topics", "as": "topic"}
        | {"steps": [{"agent": "researcher", "input": "On {{ topic }}"}]},
        {
            "repeat": [
                {"name": "draft", "agent": "writer", "input": "{{ notes }} {{ review.advice if review }}"},
                {"name": "review", "agent": "critic"},
            ],
            "until": "review.passed",
            "at_most": 3,
        },
        {"if": "triage.urgent"}
        | {"then": [{"tool": "publish", "arguments": {"text": "{{ draft }}"}, "agent": "writer"}]},
        {"parallel": [{"name": "short", "agent": "editor"}, {"name": "german", "agent": "translator"}]},
        {"output": "{{ draft }}"},
    ]
    tools = {"publish": {"function": publish, "oauth_scopes": ["press"]}}
    result = await team_of(steps, model, agents, tools=tools).run("Write.")
    draft = 'writer(["researcher(On x)", "researcher(On y)"] more)'
    assert (result.output, published) == (draft, [draft])
    assert result.steps["review"] == {"passed": True, "advice": "more"}
    assert result.steps["notes"] == result.steps["researcher"] == ["researcher(On x)", "researcher(On y)"]
    assert [message["content"] for message in result.messages] == ["Write.", draft]
    replies = [event.step for event in await events_of(result.run_id) if isinstance(event, ev.ModelReplied)]
    assert replies[:4] == ["triage", "notes/1/researcher", "notes/2/researcher", "repeat/round_1/draft"]


@pytest.mark.parametrize(
    ("steps", "output"),
    [
        ([{"agent": "a"}, {"agent": "a"}], "a(a(in))"),
        ([{"parallel": [{"agent": "a"}, {"agent": "a", "input": "2"}]}], {"a": "a(in)", "a 2": "a(2)"}),
        ([{"agent": "a"}, {"if": "false", "then": [{"agent": "b"}]}], "a(in)"),
        ([{"if": "{{ input == 'in' }}", "then": [{"output": "early"}]}, {"agent": "a"}], "early"),
        ([{"name": "x", "if": "true", "then": [{"output": "y"}]}, {"agent": "a"}], "a(y)"),
        ([{"for_each": [1, {"k": "{{ input }}"}], "steps": [{"agent": "a"}]}], ["a(1)", 'a({"k": "in"})']),
        ([{"for_each": "[]", "steps": [{"agent": "a"}]}], []),
        ([{"repeat": [{"agent": "a"}], "at_most": 2}], "a(a(in))"),
        ([{"repeat": [{"agent": "a"}], "at_most": 1, "until": "false", "at_limit": "continue"}], "a(in)"),
        (
            [{"output": {"n": "{{ 1 + 1 }}", "text": "n={{ [true, none] }}"}}],
            {"n": 2, "text": "n=[true, null]"},
        ),
        ([{"output": False}], False),
    ],
)
async def test_values(steps, output):
    assert (await team_of(steps, Echo()).run("in")).output == output


async def test_what_is_inserted_stays_text():
    picture = [{"type": "image_url", "image_url": {"url": "file:///x"}}]
    steps = [
        {"name": "x", "agent": "a"},
        {"agent": "b", "input": "<{{ x }}>"},
        {"tool": "parts"},
        {"agent": "c"},
    ]
    model = Echo(a=lambda _: "{{ 7 * 7 }} {% for %}")
    await team_of(steps, model, tools={"parts": lambda: json.dumps(picture)}).run("in")
    assert model.asked[1:] == [("b", "<{{ 7 * 7 }} {% for %}>"), ("c", json.dumps(picture))]


async def test_a_tool_result_is_whole_and_keeps_its_kind():
    def code() -> str:
        return "42"

    tools = {"code": code, "count": lambda: 42, "many": lambda: list(range(20_000))}
    steps = [{"name": name, "tool": name} for name in tools] + [
        {"output": "{{ [code, count, many|length] }}"}
    ]
    assert (await team_of(steps, Echo(), tools=tools).run()).output == ["42", 42, 20_000]


async def test_the_output_is_typed_if_it_is_an_agents():
    class Verdict(BaseModel):
        good: bool

    steps = [{"name": "v", "agent": "judge"}, {"if": "v.good", "then": [{"output": "{{ v }}"}]}]
    team = team_of(
        steps, Echo(judge=lambda _: '{"good": true}'), [Agent(name="judge", output_schema=Verdict)]
    )
    assert (await team.run("x")).output == Verdict(good=True)


async def test_an_agent_keeps_its_handoffs_and_delegates():
    model = Echo(
        a=lambda _: call("transfer_to_b"),
        b=lambda text: "done" if text == "c(help)" else call("ask_c", request="help"),
    )
    agents = [Agent(name="a", handoffs=["b"]), Agent(name="b", delegates=["c"]), Agent(name="c")]
    result = await team_of([{"name": "s", "agent": "a"}], model, agents).run("x")
    assert result.output == "done"
    assert {event.step for event in await events_of(result.run_id) if event.turn} == {"s"}


async def test_a_loop_that_never_passes_fails_and_can_be_given_more_rounds():
    def steps(rounds):
        return [{"repeat": [{"name": "x", "agent": "a"}], "until": "x|length > 9", "at_most": rounds}]

    model = Echo()
    failed = await failure_of(team_of(steps(2), model).run("in"))
    assert "Step repeat failed: `x|length > 9` is still not true after 2 rounds" in failed.error
    assert (await team_of(steps(3), model).resume(failed.run_id)).output == "a(a(a(in)))"
    assert len(model.asked) == 3


async def test_concurrency_is_bounded_and_order_is_kept():
    at_once = most = 0

    async def slow(text):
        nonlocal at_once, most
        most = max(most, at_once := at_once + 1)
        await asyncio.sleep(0.002 * (int(text) % 3))
        at_once -= 1
        return text

    steps = [{"for_each": "range(12)", "concurrency": 3, "steps": [{"agent": "a"}]}]
    assert (await team_of(steps, Echo(a=slow)).run()).output == list(map(str, range(12)))
    assert most == 3


async def test_failed_items_are_named_and_only_they_are_done_again():
    model = Echo(a=lambda text: outage(text) if text in "yz" else text)
    team = team_of([{"name": "all", "for_each": list("xyzw"), "steps": [{"agent": "a"}]}], model)
    failed = await failure_of(team.run())
    assert failed.error == "Step all > item 2 (y) > a failed: a: The server is down. (1 more failed too.)"
    assert failed.steps == {"a": ["x", "w"]}
    model.replies, model.asked = {}, []
    assert (await team.resume(failed.run_id)).output == ["x", "a(y)", "a(z)", "w"]
    assert model.asked == [("a", "y"), ("a", "z")]


async def test_a_retry_after_an_outage_repeats_no_tool():
    paid, script = [], iter([call("pay"), None, None, "done"])
    model = Echo(a=lambda text: next(script) or outage(text))
    tools = {"pay": lambda: paid.append(1)}
    team = team_of([{"agent": "a", "retries": 2}], model, [Agent(name="a", tools=["pay"])], tools=tools)
    assert ((await team.run("x")).output, paid) == ("done", [1])


async def test_an_agent_that_never_fits_its_schema_starts_afresh():
    script = iter(["no"] * 4 + ['{"passed": true, "advice": ""}'])
    model = Echo(a=lambda _: next(script))
    team = team_of([{"agent": "a", "retries": 1}], model, [Agent(name="a", output_schema=REVIEW)])
    assert (await team.run("x")).output["passed"]
    assert model.asked[-1] == ("a", "x")


async def test_a_tool_is_retried_and_then_falls_back():
    tries = []

    def flaky():
        tries.append(1)
        raise ToolError("No line.")

    steps = [
        {"name": "x", "tool": "flaky", "retries": 2, "fallback": [{"output": "{{ error }}"}]},
        {"ask": "?"},
    ]
    team = team_of([*steps, {"output": "{{ x }}"}], Echo(), tools={"flaky": flaky})
    run_id = (await team.run()).run_id
    await team.approve(run_id, result="")
    assert ((await team.resume(run_id)).output, len(tries)) == ("Step x failed: No line.", 3)


async def test_a_fallback_does_not_swallow_a_limit_of_the_run():
    steps = [{"agent": "a"}, {"agent": "b", "fallback": [{"output": "quiet"}]}]
    failed = await failure_of(team_of(steps, Echo(), limits={"tokens": 5}).run("x"))
    assert "limits.tokens" in failed.error
    assert (await team_of(steps, Echo()).resume(failed.run_id)).output == "b(a(x))"


async def test_items_wait_for_approval_while_the_others_go_on():
    sent, model = [], Echo()

    def send(n):
        sent.append(n)

    body = [{"if": "item is odd", "then": [{"tool": "send", "arguments": {"n": "{{ item }}"}}]}]
    steps = [{"name": "all", "for_each": [1, 2, 3, 4], "concurrency": 1}]
    steps[0]["steps"] = [*body, {"agent": "a", "input": "{{ item }}"}]
    team = team_of(steps, model, tools={"send": {"function": send, "approval": True}})
    waiting = await team.run()
    assert [asked.step for asked in waiting.pending] == ["all/1/if/send", "all/3/if/send"]
    assert (model.asked, sent) == ([("a", "2"), ("a", "4")], [])
    await team.approve(waiting.run_id, waiting.pending[1].call)
    assert len((await team.resume(waiting.run_id)).pending) == 1
    await team.deny(waiting.run_id, reason="Not one.")
    failed = await failure_of(team.resume(waiting.run_id))
    assert "item 1 (1) > if > send failed: A person denied" in failed.error
    assert sent == [3]


async def test_a_step_that_read_the_context_is_not_upset_by_a_later_change():
    def rename(context: Context):
        context["who"] = "Bo"

    steps = [
        {"name": "x", "agent": "a", "input": "{{ context.who }}"},
        {"tool": "rename"},
        {"name": "reply", "ask": "Is {{ context.who }} there?"},
        {"output": "{{ x }} {{ reply }}"},
    ]
    team = team_of(steps, Echo(), tools={"rename": rename})
    waiting = await team.run(context={"who": "Al"})
    assert waiting.pending[0].arguments == {"question": "Is Bo there?"}
    await team.approve(waiting.run_id, result="Yes")
    assert (await team.resume(waiting.run_id)).output == "a(Al) Yes"


async def test_a_failed_step_may_be_changed_but_a_finished_one_may_not():
    def steps(first, second):
        return [{"agent": "a", "input": first}, {"name": "last", "agent": "b", "input": second}]

    model = Echo(b=lambda text: outage(text) if text == "bad" else text)
    failed = await failure_of(team_of(steps("1", "{{ context.missing }}"), model).run())
    assert "Step last failed: In '{{ context.missing }}', `context.missing` has no value" in failed.error
    assert (
        "server is down" in (await failure_of(team_of(steps("1", "bad"), model).resume(failed.run_id))).error
    )
    changed = await failure_of(team_of(steps("2", "good"), model).resume(failed.run_id))
    assert "step 'a' is not given what it was given before (event 2)" in changed.error
    assert (await team_of(steps("1", "good"), model).resume(failed.run_id)).output == "good"


async def test_a_session_holds_inputs_and_outputs_and_a_step_may_see_it():
    seen = []

    class Watching(Echo):
        async def complete(self, request):
            seen.append([message["content"] for message in request.messages])
            return await super().complete(request)

    team = team_of([{"agent": "a"}, {"agent": "b", "history": True}], Watching())
    await team.run("1", session="s")
    await team.run("2", session="s")
    assert seen[2:] == [["2"], ["1", "b(a(1))", "a(2)"]]


async def test_the_journal_grows_in_step_with_the_items():
    async def size(count):
        steps = [{"for_each": f"range(1000, {1000 + count})", "steps": [{"agent": "a"}]}]
        result = await team_of(steps, Echo()).run()
        return sum(len(ev.encode(event)) for event in await events_of(result.run_id))

    assert await size(400) < 4.2 * await size(100)


async def test_a_step_may_search_documents_and_use_the_workspace():
    Path("help").mkdir()
    Path("help/a.md").write_text("Refunds take a week.")
    workspace = {"path": "help", "write": {"oauth_scopes": ["edit"]}}
    keys = {"documents": {"help": {"path": "help", "embedding_model": "off"}}, "workspace": workspace}
    agents = [Agent(name="a", tools=["help", "workspace"]), Agent(name="b")]
    search = {"name": "found", "tool": "search_help", "agent": "a", "arguments": {"query": "{{ input }}"}}
    read = {"tool": "read_file", "agent": "a", "arguments": {"path": "a.md"}}
    result = await team_of([search, read], Echo(), agents, **keys).run("refunds")
    assert result.steps["found"].startswith("[a.md#1]") and result.output == "Refunds take a week."
    for step, message in [
        (read | {"agent": "b"}, "Add 'workspace' to that agent's"),
        (read | {"tool": "write_file"}, "without the scope edit"),
        (search | {"tool": "help"}, "Name one of its tools: search_help"),
    ]:
        with pytest.raises(InputError, match=message):
            team_of([step], Echo(), agents, **keys)


async def test_templates_know_the_user_and_optional_text_stays_text():
    def postcode(name: str) -> str | None:
        return {"ada": "8001"}.get(name)

    steps = [{"tool": "postcode", "arguments": {"name": "{{ user }}"}}]
    team = team_of(steps, Echo(), tools={"postcode": postcode})
    assert (await team.run("Go.", user="ada", context={"user": "eve"})).steps["postcode"] == "8001"
    assert (await team.run("Go.", user="eve")).steps["postcode"] is None
