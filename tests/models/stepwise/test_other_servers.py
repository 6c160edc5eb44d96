"""The method on a server that offers only chat under a JSON Schema."""

import json

import pytest

from retinue import Agent, RunFailed, Team
from retinue.config.schema.llm import LLM
from retinue.errors import InputError
from retinue.models.connect import open_model


def get_order(order_id: str) -> str:
    """Get an order."""
    return "a lamp"


def team_on(server, **settings):
    return Team(
        agents=[Agent(name="clerk", tools=[get_order])],
        llm=server.llm | {"tool_calling": "stepwise"} | settings,
    )


async def test_the_legal_moves_and_ids_become_schemas(model_server):
    answers = [
        {"next_word": "reads"},
        {"next_word": "tools"},
        {"function": "get_order"},
        {"order_id": "O-2"},
        {"function": "reply"},
        {"reply": "It holds a lamp."},
    ]
    model_server.script(*map(json.dumps, answers))
    assert (await team_on(model_server).run("What is in O-2, not O-1?")).output == "It holds a lamp."
    schemas = [body["response_format"]["json_schema"]["schema"] for body in model_server.requests]
    assert schemas[3]["properties"] == {"order_id": {"enum": ["O-1", "O-2"]}}
    assert 'get_order(order_id="O-2")' in model_server.requests[-1]["messages"][0]["content"]


async def test_a_server_that_ignores_the_schema_is_found_out(model_server):
    model_server.script("It reads, I think.")
    with pytest.raises(RunFailed, match="tool_calling to text"):
        await team_on(model_server).run("What is in O-2?")


@pytest.mark.parametrize(
    ("preset", "sent"),
    [
        ("vllm", {"chat_template_kwargs": {"enable_thinking": False}}),
        ("ollama", {"reasoning_effort": "none"}),
    ],
)
async def test_thinking_is_switched_in_the_server_s_own_way(model_server, preset, sent):
    model_server.script("Hello.")
    await Team(agents=[Agent(name="a")], llm=model_server.llm | {"preset": preset, "thinking": False}).run(
        "Hi"
    )
    assert sent.items() <= model_server.requests[0].items()


def test_a_hosted_vendor_refuses_the_setting_that_it_would_ignore():
    with pytest.raises(InputError, match="extra_body"):
        open_model(LLM(preset="openai", model="m", thinking=True))
