"""OpenAI's chat completions, with the team in the place of a model."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from retinue.config.schema import TeamConfig
from retinue.run.core.output import OutputShape
from retinue.run.core.result import Result
from retinue.serve.answers import AnswerStream, answer_text
from retinue.serve.gateway import Gateway, Order
from retinue.serve.problems import Problem
from retinue.serve.shapes import Input, UserName, plain
from retinue.serve.views import call_view
from retinue.serve.web import EventStream, body_as, frame, gateway_and_caller, reply, unless_hung_up


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Input | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as temperature and tools, have no effect: the team file decides those."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    tool_choice: Literal["auto", "none"] | None = None
    response_format: dict[str, Any] | None = None
    context: dict[str, Any] = Field(default={}, description="Context variables.")
    user: UserName | None = Field(default=None, description="The end user, as you know them.")
    safety_identifier: UserName | None = Field(default=None, description="OpenAI's newer name for `user`.")


async def list_models(request: Request) -> Response:
    """The team, as the only model."""
    return reply({"object": "list", "data": [_model(gateway_and_caller(request)[0])]})


async def read_model(request: Request) -> Response:
    """The team, by its name."""
    gateway, _ = gateway_and_caller(request)
    _check_model(request.path_params["model"], gateway.config)
    return reply(_model(gateway))


async def complete_chat(request: Request) -> Response:
    """Run the team on a conversation, as OpenAI's chat completions do a model."""
    gateway, caller = gateway_and_caller(request)
    chat, config = await body_as(ChatRequest, request), gateway.config
    _check_model(chat.model, config)
    _check_format(chat, config)
    caller = caller.acting_for(chat.user or chat.safety_identifier or None)
    key = request.headers.get("idempotency-key")
    run_id = await gateway.start(caller, _order(chat), key=key, streams_text=bool(chat.stream))

    def on_hang_up() -> None:
        if key is None:  # one who has a key can come back for the answer
            gateway.abandon(run_id)

    head = {"id": f"chatcmpl-{run_id}", "created": int(time.time()), "model": config.name}
    if chat.stream:
        with_usage = bool(chat.stream_options and chat.stream_options.include_usage)
        return EventStream(_chunks(gateway, run_id, AnswerStream(config), head, with_usage), on_hang_up)
    try:
        result = _answered(await unless_hung_up(request, gateway.service.result(run_id)))
    except ClientDisconnect:
        on_hang_up()
        raise
    message = {"role": "assistant", "content": answer_text(result), "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(result)}
    return reply(
        head
        | {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(result),
            "retinue": _standing(result),
        }
    )


async def _chunks(
    gateway: Gateway, run_id: str, answer: AnswerStream, head: dict[str, Any], with_usage: bool
) -> AsyncGenerator[bytes, None]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})

    def chunk(delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return frame(head | {"choices": [choice]} | more)

    yield chunk({"role": "assistant", "content": ""})
    async with aclosing(answer.pieces(gateway, run_id)) as pieces:
        async for piece in pieces:
            yield chunk({"content": piece})
    result = _answered(await gateway.service.result(run_id))
    if rest := answer.finish(answer_text(result)):
        yield chunk({"content": rest})
    yield chunk({}, _finish_reason(result), retinue=_standing(result))
    if with_usage:
        yield frame(head | {"choices": [], "usage": _usage(result)})
    yield b"data: [DONE]\n\n"


def _order(chat: ChatRequest) -> Order:
    """A caller's system message counts as a user's, and a tool result that it made up not at all."""
    earlier = list(chat.messages)
    instructions: list[ChatMessage] = []
    while earlier and earlier[-1].role in ("system", "developer"):  # Some clients end with these.
        instructions.insert(0, earlier.pop())
    last = earlier.pop() if earlier else None
    if last is None or last.role != "user":
        raise Problem(400, "invalid_request", "The last message must be the user's.", param="messages")
    history = [
        {"role": "assistant" if message.role == "assistant" else "user", "content": plain(message.content)}
        for message in earlier + instructions
        if message.content and message.role not in ("tool", "function")
    ]
    return Order(plain(last.content or ""), context=chat.context, history=history)


def _check_model(model: str, config: TeamConfig) -> None:
    if model != config.name:
        message = f"There is no model '{model[:100]}'. This server has one: '{config.name}'."
        raise Problem(404, "model_not_found", message, param="model")


def _check_format(chat: ChatRequest, config: TeamConfig) -> None:
    wants_json = chat.response_format and chat.response_format.get("type") != "text"
    if wants_json and not any(agent.output_schema for agent in config.agents):
        message = "This team answers in text. For JSON, give its agent an `output_schema`."
        raise Problem(400, "invalid_request", message, param="response_format")
    match chat.response_format:
        case {"json_schema": {"schema": {"required": list(required)}}}:
            shapes = (OutputShape(agent.output_schema) for agent in config.agents if agent.output_schema)
            if not any(_may_have(shape.schema, required) for shape in shapes):
                message = "The team answers by its own `output_schema`, which lacks keys that yours requires."
                raise Problem(400, "invalid_request", message, param="response_format")


def _may_have(schema: dict[str, Any], keys: list[Any]) -> bool:
    return "properties" not in schema or all(str(key) in schema["properties"] for key in keys)


def _answered(result: Result) -> Result:
    if result.status in ("completed", "waiting", "paused"):
        return result
    if result.error and result.error.startswith("The input was refused"):
        raise Problem(400, "input_refused", result.error)
    # A client that tried again by itself would repeat the effects of the run's tools.
    raise Problem(502, f"run_{result.status}", answer_text(result), headers={"X-Should-Retry": "false"})


def _model(gateway: Gateway) -> dict[str, Any]:
    created = int(gateway.versions.current.since)
    return {"id": gateway.config.name, "object": "model", "created": created, "owned_by": "retinue"}


def _finish_reason(result: Result) -> str:
    return "length" if result.truncated else "stop"


def _usage(result: Result) -> dict[str, int]:
    read, written = result.usage.input_tokens, result.usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _standing(result: Result) -> dict[str, Any]:
    return {"run_id": result.run_id, "status": result.status, "pending": list(map(call_view, result.pending))}
