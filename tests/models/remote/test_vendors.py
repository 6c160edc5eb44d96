"""Hosted models work with their preset alone. The stand-ins refuse what the vendors are known to refuse."""

import base64
import json
from types import SimpleNamespace

import pytest
from genai_prices import Usage, calc_price

from retinue import Agent, RunFailed, Team
from retinue.config.schema import LLM
from retinue.errors import ModelError
from retinue.models import Reply, Request, ToolSpec, retries
from retinue.models.wire.endpoint import Endpoint
from retinue.testing import ScriptedModel
from tests.models.remote.server import HELLO, TOOLS, Raw, call, refusal, stored, stream, whole

CLAUDE = {"preset": "anthropic", "api_key": "a-test-key", "model": "claude-opus-5-5"}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
SAID = {"type": "text", "text": "Fine."}


def message(*blocks, **more):
    return {"content": list(blocks), "usage": {"input_tokens": 10, "output_tokens": 2}, **more}


def use(name, **arguments):
    return {"type": "tool_use", "id": "toolu_1", "name": name, "input": arguments}


def response(text="Fine.", **more):
    return {"output": [{"type": "message", "content": [{"type": "output_text", "text": text}]}], **more}


@pytest.fixture
def waits(monkeypatch):
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: sum(taken)))
    return taken


@pytest.mark.parametrize(
    ("model", "api", "temperature"),
    [
        ("gpt-4o", "chat", True),
        ("gpt-5-chat-latest", "chat", True),
        ("gpt-5-mini", "chat", False),
        ("gpt-5.4", "chat", True),
        ("gpt-5.1-codex", "responses", False),
        ("gpt-5.6-sol", "responses", False),
        ("gpt-6.2-astra", "responses", False),
        ("o3-pro", "responses", False),
    ],
)
def test_an_openai_model_gets_its_api_and_only_the_settings_that_it_takes(model, api, temperature):
    endpoint = Endpoint(LLM(preset="openai", model=model))
    assert (endpoint.api, endpoint.quirks.temperature) == (api, temperature)


@pytest.mark.parametrize(
    ("model", "temperature", "forced_calls"),
    [
        ("claude-sonnet-4-20250514", True, True),
        ("claude-sonnet-4-6", True, True),
        ("claude-opus-4-7", False, True),
        ("claude-opus-5", False, True),
        ("claude-fable-5", False, False),
        ("anthropic/claude-opus-5.5", False, False),
    ],
)
def test_a_claude_model_gets_only_the_settings_that_it_takes(model, temperature, forced_calls):
    quirks = Endpoint(LLM(preset="anthropic", model=model)).quirks
    assert (quirks.temperature, quirks.forced_calls) == (temperature, forced_calls)


async def test_an_unknown_model_is_moved_to_the_api_that_its_refusal_names(server):
    moved = refusal("Function tools are not supported for x in /v1/chat/completions. Use /v1/responses.")
    reply = await server.ask(moved, response(), llm={"extra_body": {"reasoning_effort": "low"}})
    assert (reply.text, server.requests[1].path) == ("Fine.", "/v1/responses")
    assert server.bodies[1]["reasoning"] == {"effort": "low"}


async def test_fields_that_the_user_never_asked_for_are_dropped_when_refused(server):
    def strict(body):
        unknown = [name for name in ("store", "include") if name in body]
        return refusal(f"Unknown parameter: '{unknown[0]}'.") if unknown else response()

    assert (await server.ask(strict, llm={"api": "responses"})).text == "Fine."


async def test_a_refused_temperature_is_dropped_and_the_run_is_told(server):
    refused = refusal("`temperature` is deprecated for this model.")
    reply = await server.ask(refused, whole("Fine."), llm={"temperature": 0})
    assert "temperature" not in server.bodies[1]
    assert any("takes no temperature" in note for note in reply.notes)


async def test_a_guess_that_did_not_help_is_forgotten(server):
    wrong = refusal("temperature: only this is wrong")
    model = server.model(wrong, wrong, whole("Fine."), temperature=0)
    with pytest.raises(ModelError):
        await model.complete(Request(HELLO))
    await model.complete(Request(HELLO))
    assert server.bodies[-1]["temperature"] == 0


async def test_a_call_that_cannot_be_forced_is_asked_for_until_it_comes(server, waits):
    llm = CLAUDE | {"retries": 1}
    reply = await server.ask(message(SAID), message(use("clock")), llm=llm, tool_choice="clock")
    assert (reply.calls[0].name, reply.input_tokens) == ("clock", 20)
    assert not any("tool_choice" in body for body in server.bodies)
    assert "calling the tool clock" in json.dumps(server.bodies[0])


@pytest.mark.parametrize(
    ("instructions", "tools", "is_sent"), [("A", TOOLS, True), ("B", TOOLS, False), ("A", TOOLS[1:], False)]
)
async def test_thinking_goes_back_only_under_the_prompt_that_it_was_made_with(
    server, instructions, tools, is_sent
):
    model = server.model(message(THOUGHT, use("clock")), message(SAID), **CLAUDE)
    first = await model.complete(Request([{"role": "system", "content": "A"}, *HELLO], TOOLS))
    await model.complete(
        Request([{"role": "system", "content": instructions}, *HELLO, *stored(first)], tools)
    )
    assert (THOUGHT in server.bodies[1]["messages"][1]["content"]) == is_sent


async def test_argument_names_that_claude_refuses_get_aliases_both_ways(server):
    def answer(body):
        [alias] = body["tools"][0]["input_schema"]["properties"]
        assert "[" not in alias
        return message(use("orders", **{alias: "open"}))

    orders = ToolSpec("orders", "", {"type": "object", "properties": {"states[]": {"type": "string"}}})
    reply = await server.ask(answer, tools=[orders], llm=CLAUDE)
    assert reply.calls[0].arguments == {"states[]": "open"}


async def test_an_image_is_left_out_or_relabelled_to_suit_the_model(server):
    def image(kind, data):
        return {
            "type": "image_url",
            "image_url": {"url": f"data:{kind};base64,{base64.b64encode(data).decode()}"},
        }

    content = [
        image("image/svg+xml", b"<svg></svg>    "),
        image("image/jpeg", b"\x89PNG\r\n\x1a\n" + bytes(8)),
    ]
    reply = await server.ask(message(SAID), messages=[{"role": "user", "content": content}], llm=CLAUDE)
    left_out, sent = server.bodies[0]["messages"][0]["content"]
    assert ("image/svg+xml" in left_out["text"], sent["source"]["media_type"]) == (True, "image/png")
    assert any("left out" in note for note in reply.notes)


@pytest.mark.parametrize("reason", ["content_filter", "SAFETY", "RECITATION", "sensitive", "refusal"])
async def test_a_filtered_answer_is_a_failure(server, reason):
    with pytest.raises(ModelError, match="withheld"):
        await server.ask(whole("Half an ans", finish=reason))


@pytest.mark.parametrize("reason", ["length", "MAX_TOKENS", "model_length", "model_context_window_exceeded"])
async def test_a_cut_answer_is_marked(server, reason):
    assert (await server.ask(whole("Half an ans", finish=reason))).truncated


async def test_a_finish_reason_that_nobody_knows_is_reported(server):
    assert "'moon_phase'" in (await server.ask(whole("Fine.", finish="moon_phase"), tools=())).notes[0]


async def test_an_empty_function_call_is_no_call(server):
    reply = await server.ask(whole("Four.", function_call={"name": "", "arguments": ""}))
    assert (reply.text, reply.calls) == ("Four.", [])


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"message": "Quota", "details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "7s"}]}, 7),
        ({"message": "Rate limit reached. Please try again in 1m2.5s."}, 62.5),
    ],
)
async def test_a_wait_in_the_body_is_kept(server, waits, error, seconds):
    await server.ask(Raw(json.dumps({"error": error}), 429), whole("Fine."), llm={"retries": 1})
    assert seconds <= waits[0] <= seconds + 1


async def test_a_minute_of_rate_limits_is_waited_out_within_the_time_limit(server, waits):
    def limited(_):
        return refusal("Slow down", 429) if sum(waits) < 60 else whole("Fine.")

    assert (await server.ask(limited, llm={"retries": 3})).text == "Fine."
    waits.clear()
    with pytest.raises(ModelError, match="time limit"):
        await server.ask(limited, llm={"retries": 3}, seconds_left=20)
    assert sum(waits) < 20


async def test_thinking_that_is_only_in_the_total_is_output(server):
    usage = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}
    assert (await server.ask(whole("Fine.") | {"usage": usage})).output_tokens == 74


async def test_a_compaction_is_counted_once(server):
    compaction = {
        "type": "compaction",
        "input_tokens": 100,
        "cache_read_input_tokens": 5000,
        "output_tokens": 80,
    }
    last = {"input_tokens": 180, "cache_read_input_tokens": 0, "output_tokens": 8, "iterations": [compaction]}
    events = stream(
        {"type": "message_start", "message": {"usage": compaction}},
        {"type": "content_block_start", "index": 0, "content_block": SAID},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        done=False,
    )
    usage = (await Team(agents=[Agent(name="a")], llm=team_llm(server, events, **CLAUDE)).run("Hi")).usage
    assert (usage.input_tokens, usage.output_tokens, usage.steps) == (5280, 88, 1)


def team_llm(server, *replies, **settings):
    server.replies = list(replies)
    return server.llm(**settings)


async def test_cache_writes_have_their_own_price(server):
    usage = {"input_tokens": 1000, "output_tokens": 10, "input_tokens_details": {"cache_write_tokens": 1000}}
    llm = team_llm(server, response(usage=usage), preset="openai", api_key="a-test-key", model="gpt-5.6-sol")
    result = await Team(agents=[Agent(name="a")], llm=llm, limits={"cost": 1}).run("Hi")
    due = calc_price(Usage(input_tokens=1000, cache_write_tokens=1000, output_tokens=10), "gpt-5.6-sol")
    assert result.usage.cost == pytest.approx(float(due.total_price))


@pytest.mark.parametrize("kind", ["web_search_call", "file_search_call"])
async def test_the_servers_own_searches_are_charged(server, kind):
    plain = response(usage={"input_tokens": 10, "output_tokens": 1})
    searched = plain | {"output": [{"type": kind}, *plain["output"]]}
    llm = team_llm(server, plain, searched, preset="openai", api_key="a-test-key", model="gpt-5.6-sol")
    team = Team(agents=[Agent(name="a")], llm=llm, limits={"cost": 1})
    assert (await team.run("Hi")).usage.cost < (await team.run("Hi")).usage.cost


async def test_a_failed_run_counts_what_it_was_billed(server):
    filtered = whole("Ha", finish="content_filter", usage=(1000, 5))
    llm = team_llm(server, filtered, price={"input": 1, "output": 0})
    with pytest.raises(RunFailed) as failed:
        await Team(agents=[Agent(name="a")], llm=llm).run("Hi")
    usage = failed.value.result.usage
    assert (usage.input_tokens, usage.cost) == (1000, 0.001)


async def test_a_fallback_without_a_price_leaves_the_cost_incomplete(server):
    replies = (
        whole(calls=[call("clock", '{"a":')], finish="length", usage=(1000, 5)),
        whole("Fine.", usage=(9, 1)),
    )
    llm = team_llm(server, *replies, price={"input": 1, "output": 0}, fallbacks=[{"model": "another"}])
    team = Team(agents=[Agent(name="a")], llm=llm)
    usage = (await team.run("Hi")).usage
    assert (usage.input_tokens, usage.cost, usage.unpriced) == (1009, 0.001, 1)
    assert [(run.cost, run.unpriced) for run in await team.runs()] == [(0.001, 1)]


async def test_a_free_model_leaves_no_gap_in_a_cost():
    agents = [
        Agent(name="a", llm=ScriptedModel(Reply("One", is_free=True))),
        Agent(name="b", llm=ScriptedModel(Reply("Two", cost=0.5))),
    ]
    usage = (await Team(agents=agents, session={"turn_order": ["a", "b"], "max_turns": 1}).run("Hi")).usage
    assert (usage.cost, usage.unpriced) == (0.5, 0)
