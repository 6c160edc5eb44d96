"""A model endpoint that plays the job: hand off, call `add`, answer. /SECONDS/v1 waits that long first."""

import asyncio
import json
import sys
from typing import Any

from aiohttp import web

STREAMED_PIECES = 100

served = 0


def workflow_reply(instructions: str, request: str) -> str:
    """The critic passes the second draft, which is the one that took its advice."""
    if instructions.startswith("Plan"):
        return json.dumps({"topics": [f"topic {number}" for number in range(20)]})
    if instructions.startswith("Review"):
        return json.dumps({"passed": "The sum is 5." in request, "advice": "Give the sum."})
    if instructions.startswith("Write"):
        return "The sum is 5." if "Give the sum." in request else "There is a sum."
    return f"Some notes on {request}."


def message_for(body: dict[str, Any]) -> dict[str, Any]:
    tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools", ())}
    last = body["messages"][-1]
    if not tools:  # the workflow's job
        return {
            "role": "assistant",
            "content": workflow_reply(body["messages"][0]["content"], last["content"]),
        }
    if last["role"] == "tool" and last["content"] == "5":
        return {"role": "assistant", "content": "The sum is 5."}
    if "add" in tools:
        name, arguments = "add", {"a": 2, "b": 3}
    else:
        name = next(iter(tools))
        arguments = dict.fromkeys(tools[name].get("parameters", {}).get("required", ()), "specialist")
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{served}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


async def streamed(request: web.Request, whole: dict[str, Any]) -> web.StreamResponse:
    """The reply as server-sent events. An answer is drawn out to many pieces, each written by itself."""
    [choice] = whole["choices"]
    if text := choice["message"]["content"]:
        deltas = [{"role": "assistant", "content": text}, *[{"content": " word"}] * (STREAMED_PIECES - 1)]
    else:
        deltas = [choice["message"] | {"tool_calls": [choice["message"]["tool_calls"][0] | {"index": 0}]}]
    chunks: list[dict[str, Any]] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    ending = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    chunks.append({"choices": [ending], "usage": whole["usage"]})
    head = {"id": whole["id"], "object": "chat.completion.chunk", "created": 1, "model": "bench"}
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for chunk in chunks:
        await response.write(f"data: {json.dumps(head | chunk)}\n\n".encode())
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def complete(request: web.Request) -> web.StreamResponse:
    global served
    body = await request.json()
    served += 1
    message = message_for(body)
    await asyncio.sleep(float(request.match_info["seconds"]))
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    usage = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
    reply = {"id": f"reply-{served}", "object": "chat.completion", "created": 1, "model": "bench"}
    whole = reply | {"choices": [choice], "usage": usage}
    return await streamed(request, whole) if body.get("stream") else web.json_response(whole)


async def count(request: web.Request) -> web.Response:
    return web.json_response(served)


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/{seconds}/v1/chat/completions", complete), web.get("/served", count)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=8192, access_log=None, print=None)
