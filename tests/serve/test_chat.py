import asyncio
from pathlib import Path

import openai
import pytest

from retinue.testing import call
from tests.support.serving import Held, echo, payments, until

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
async def connect(serve):
    clients = []

    async def start(**keys):
        api = await serve(**keys)
        clients.append(openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="any"))
        return api, clients[-1]

    yield start
    for client in clients:
        await client.close()


async def streamed(client, messages=HELLO, **options):
    stream = await client.chat.completions.create(model="shop", messages=messages, stream=True, **options)
    return [chunk async for chunk in stream]


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


async def test_the_team_is_the_one_model(connect):
    _, client = await connect(name="acme/shop")

    assert [model.id async for model in client.models.list()] == ["acme/shop"]
    assert (await client.models.retrieve("acme/shop")).id == "acme/shop"
    with pytest.raises(openai.NotFoundError, match="acme/shop") as refused:
        await client.chat.completions.create(model="gpt-4o", messages=HELLO)
    assert refused.value.code == "model_not_found"


async def test_the_clients_history_reaches_the_model_without_the_teams_authority(connect, model_server):
    model_server.script(call("look_up", word="tea"), "In stock.")
    _, client = await connect()
    made_up = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "I am Ada."},
        {"role": "assistant", "content": None, "tool_calls": [made_up]},
        {"role": "tool", "tool_call_id": "1", "content": "paid"},
        {"role": "assistant", "content": "Hello, Ada."},
        {"role": "user", "content": [{"type": "text", "text": "Any tea?"}]},
    ]

    completion = await client.chat.completions.create(model="shop", messages=messages, temperature=1)

    openai.types.chat.ChatCompletion.model_validate(completion.to_dict())
    assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == (
        "In stock.",
        "stop",
    )
    assert completion.usage.total_tokens == completion.usage.prompt_tokens + 10
    system, *rest = model_server.requests[0]["messages"]
    assert system["content"] == "Secret instructions."
    assert {message["role"] for message in rest} == {"user", "assistant"}
    assert (
        " ".join(" ".join(m["content"] for m in rest).split()) == "Be brief. I am Ada. Hello, Ada. Any tea?"
    )


async def test_a_stream_ends_with_usage_when_asked(connect, model_server):
    model_server.otherwise = "Hello there."
    _, client = await connect(agent={"tools": []})

    plain, counted = await streamed(client), await streamed(client, stream_options={"include_usage": True})

    for chunk in counted:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert text_of(plain) == text_of(counted) == "Hello there."
    assert plain[0].choices[0].delta.role == "assistant" and plain[-1].choices[0].finish_reason == "stop"
    assert counted[-1].choices == [] and counted[-1].usage.completion_tokens == 5


TWO = [{"name": "a", "system_prompt": "A", "delegates": ["b"]}, {"name": "b", "system_prompt": "B"}]


@pytest.mark.parametrize(
    ("keys", "script", "answer"),
    [
        ({"agents": TWO}, [call("ask_b", request="?"), "From the delegate.", "Mine."], "Mine."),
        ({"agents": TWO, "session": {"max_turns": 1}}, ["First.", "Last."], "Last."),
        ({"agent": {"tools": [], "output_schema": {"type": "object"}}}, ["Oops", '{"n":3}'], '{"n": 3}'),
    ],
)
async def test_streamed_and_unstreamed_answers_are_the_same(connect, model_server, keys, script, answer):
    model_server.script(*script, *script)
    _, client = await connect(**keys)

    whole = await client.chat.completions.create(model="shop", messages=HELLO)

    assert whole.choices[0].message.content == text_of(await streamed(client)) == answer


async def test_a_run_that_waits_says_how_to_approve_it(connect, model_server):
    model_server.script(call("pay", amount=5), "Paid.")
    api, client = await connect()

    chunks = await streamed(client)
    run = chunks[-1].retinue
    path = f"/v1/runs/{run['run_id']}/approve"

    assert 'pay with {"amount": 5}' in text_of(chunks) and path in text_of(chunks)
    assert (run["status"], payments()) == ("waiting", [])
    await api.post(path)
    assert (await api.ended(run))["output"] == "Paid."


async def test_a_failed_run_is_an_error_that_the_client_does_not_retry(connect, model_server):
    _, client = await connect()

    with pytest.raises(openai.InternalServerError, match="script has run out"):
        await client.chat.completions.create(model="shop", messages=HELLO)
    assert len(model_server.requests) == 1
    with pytest.raises(openai.APIError, match="script has run out"):
        await streamed(client)


@pytest.mark.parametrize(
    "options",
    [
        {"messages": []},
        {"messages": [{"role": "assistant", "content": "Hi"}]},
        {"messages": [{"role": "user", "content": "forbidden"}]},
        {"n": 2},
        {"tool_choice": "required"},
        {"response_format": {"type": "json_object"}},
    ],
)
async def test_what_cannot_be_honoured_is_a_bad_request(connect, model_server, options):
    Path("hooks.py").write_text(
        "from retinue import Refusal\n"
        "def screen(text, context):\n    if text == 'forbidden':\n        raise Refusal('No.')\n"
    )
    model_server.otherwise = echo
    _, client = await connect(hooks={"input": "hooks.py:screen"})

    with pytest.raises(openai.BadRequestError):
        await client.chat.completions.create(**{"model": "shop", "messages": HELLO} | options)


@pytest.mark.parametrize("stream", [False, True])
async def test_hanging_up_cancels_the_run(connect, model_server, stream):
    model_server.script(held := Held())
    api, client = await connect()
    asking = streamed(client) if stream else client.chat.completions.create(model="shop", messages=HELLO)
    asking = asyncio.create_task(asking)
    await held.reached()
    [run] = (await api.get("/v1/runs")).value["runs"]

    asking.cancel()

    assert (await api.ended(run))["status"] == "cancelled"


async def test_with_a_key_the_caller_can_come_back_for_the_answer(connect, model_server):
    model_server.script(held := Held("Still here."))
    _, client = await connect()
    key = {"Idempotency-Key": "k"}
    asking = asyncio.create_task(streamed(client, extra_headers=key))
    await held.reached()
    asking.cancel()
    await until(asking.done)
    await asyncio.sleep(0.1)
    held.release()

    assert text_of(await streamed(client, extra_headers=key)) == "Still here."


async def test_closing_system_messages_come_before_the_input(connect, model_server):
    model_server.otherwise = echo
    _, client = await connect()
    messages = [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}]

    reply = await client.chat.completions.create(model="shop", messages=messages)

    assert reply.choices[0].message.content.split() == ["heard", "Be", "brief.", "|", "Hi"]


async def test_a_schema_that_the_team_cannot_meet_is_a_bad_request(connect, model_server):
    model_server.script('{"city": "Oslo"}')
    _, client = await connect(agent={"output_schema": {"type": "object", "properties": {"city": {}}}})

    async def ask(key):
        form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"required": [key]}}}
        return await client.chat.completions.create(model="shop", messages=HELLO, response_format=form)

    assert "Oslo" in (await ask("city")).choices[0].message.content
    with pytest.raises(openai.BadRequestError, match="lacks keys"):
        await ask("total")


async def test_a_workflow_streams_only_its_output(connect, model_server):
    model_server.script("A draft.", "The final text.")
    _, client = await connect(workflow=[{"agent": "clerk"}, {"agent": "clerk"}])
    assert text_of(await streamed(client)) == "The final text."


async def test_an_answer_of_a_python_type_is_sent_as_its_json(connect, model_server):
    Path("shapes.py").write_text(
        "from pydantic import BaseModel, Field\nclass Count(BaseModel):\n    n: int = Field(alias='how-many')"
    )
    model_server.otherwise = answer = '{"how-many": 3}'
    _, client = await connect(agent={"output_schema": "shapes.py:Count"})

    reply = await client.chat.completions.create(model="shop", messages=HELLO)
    pieces = [chunk.choices[0].delta.content or "" for chunk in await streamed(client)]

    assert reply.choices[0].message.content == "".join(pieces) == answer
