"""No framework: the three requests, made with aiohttp."""

import json
from typing import Any

import aiohttp

from contenders import REQUEST, ROUTER, SPECIALIST, Job, Setup, add

INTEGERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
TOOLS = {
    ROUTER: {"name": "transfer_to_specialist", "parameters": {"type": "object", "properties": {}}},
    SPECIALIST: {"name": "add", "description": add.__doc__, "parameters": INTEGERS},
}


async def whole(response: aiohttp.ClientResponse) -> Any:
    return (await response.json())["choices"][0]["message"]


async def gathered(response: aiohttp.ClientResponse) -> Any:
    chunks = [json.loads(line[6:]) async for line in response.content if line.startswith(b"data: {")]
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    return deltas[0] | {"content": "".join(delta.get("content") or "" for delta in deltas)}


async def prepare(setup: Setup) -> Job:
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def job(session: str) -> str:
        prompt, history = ROUTER, [{"role": "user", "content": REQUEST}]
        while True:
            messages = [{"role": "system", "content": prompt}, *history]
            tools = [{"type": "function", "function": TOOLS[prompt]}]
            body = {"model": "bench", "messages": messages, "tools": tools, "stream": setup.stream}
            async with http.post(f"{setup.url}/chat/completions", json=body) as response:
                message = await (gathered if setup.stream else whole)(response)
            if message["content"]:
                return str(message["content"])
            [call] = message["tool_calls"]
            result = "ok" if prompt == ROUTER else str(add(**json.loads(call["function"]["arguments"])))
            history += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
            prompt = SPECIALIST

    return job
