"""Compares Retinue's model clients with real exchanges that pydantic-ai has recorded for its own tests.

    python benchmarks/recorded_vendors.py PATH/TO/pydantic-ai/tests [--list]

Each accepted request is made again through Retinue, to a loopback server that gives the recorded reply.

- A reply matches if Retinue finds the same text, calls and number of tokens as a plain reading of it.
- A request matches if it has the same conversation, tools, forced call, settings and reasoning as the
  recorded one, and no field that is in none of the requests which that host accepted on that API.

Each difference is counted under its kind. --list names the cassettes.
"""

import argparse
import asyncio
import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from aiohttp import web
from cassettes.exchanges import read_exchanges
from cassettes.replies import read_reply
from cassettes.requests import Asked, NotComparable, fields_in, read_request, reasoning_in

from retinue.config.schema.llm import LLM
from retinue.errors import ModelError
from retinue.models import Request, ToolSpec
from retinue.models.failures import billed_for
from retinue.models.presets import PRESETS
from retinue.models.wire import WireModel

MATCH = "match"
HELLO = Asked([{"role": "user", "content": [{"type": "text", "text": "Hello"}]}])


class Playback:
    """A server that answers with the reply of `exchange`, and keeps the first request that it got."""

    async def __aenter__(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{path:.*}", self._answer)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self._url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def ask(self, exchange, asked):
        """The body that Retinue sent, and its reply or its error."""
        self._exchange, self._sent = exchange, None
        presets = (
            name for name, known in PRESETS.items() if known.host and exchange.host.endswith(known.host)
        )
        llm = LLM(
            preset=next(presets, None),
            base_url=self._url,
            api=exchange.api,
            api_key="not-a-key",
            model=exchange.request.get("model"),
            temperature=asked.temperature,
            max_tokens=asked.max_tokens,
            stream=exchange.is_stream,
        )
        tools = [ToolSpec(*tool) for tool in asked.tools]
        try:
            reply = await WireModel(llm).complete(
                Request(asked.messages, tools, asked.tool_choice, asked.output_schema)
            )
        except ModelError as error:
            reply = error
        return self._sent, reply

    async def _answer(self, request):
        self._sent = self._sent or await request.json()
        kind = "text/event-stream" if self._exchange.is_stream else "application/json"
        return web.Response(text=self._exchange.body, content_type=kind)


def judge_reply(exchange, reply):
    expected = read_reply(exchange)
    if isinstance(reply, ModelError):
        if expected.is_error:
            return MATCH
        is_billed = _tokens(billed_for(reply)) == expected.tokens
        return f"refused{'' if is_billed else ', with other tokens'}: {str(reply).split(': ', 1)[-1][:90]}"
    if expected.is_error:
        return "an error was taken for a reply"
    if [(call.name, call.arguments) for call in reply.calls] != expected.calls:
        return "other calls"
    if _tokens([reply, *reply.also_billed]) != expected.tokens:
        return "other tokens"
    if reply.text.strip() == expected.text.strip():
        return MATCH
    if reply.text.strip() == re.sub(r"(?s)<think>.*?</think>", "", expected.text).strip():
        return "on purpose: reasoning in <think> tags is kept out of the answer"
    if '"commentary"' in exchange.body and expected.text.strip().endswith(reply.text.strip()):
        return "on purpose: commentary before the answer is kept out of it"
    return "other text"


def _tokens(replies):
    return sum(reply.input_tokens + reply.output_tokens for reply in replies)


def judge_request(exchange, theirs, sent, accepted_fields, earlier_reasoning):
    ours = read_request(exchange.api, sent)
    if ours.conversation() != theirs.conversation():
        if any(message["role"] == "system" for message in theirs.messages[1:]):
            return "another conversation, where the recorded one has a system message after the first"
        return "another conversation"
    if [tool[:2] for tool in ours.tools] != [tool[:2] for tool in theirs.tools]:
        return "other tools"
    for setting in ("tool_choice", "temperature", "max_tokens"):
        if getattr(ours, setting) != getattr(theirs, setting):
            return f"another {setting}"
    if theirs.output_schema and not ours.output_schema:
        return "the output schema is not sent as a constraint"
    if (reasoning_in(exchange.request) & earlier_reasoning) - reasoning_in(sent):
        return "reasoning is not sent back"
    if unknown := set(fields_in(sent)) - accepted_fields:
        return f"a field that no accepted request has: {min(unknown)}"
    return MATCH


def attach_reasoning(messages, replies):
    """Gives assistant messages what a run would have stored with them, from the earlier replies."""
    for message in messages:
        calls = message.get("tool_calls", ())
        said = "".join(part.get("text", "") for part in message["content"]).strip()
        for reply in replies if message["role"] == "assistant" else ():
            ids = [call["id"].rpartition(":")[2] for call in calls]  # pydantic-ai prefixes some.
            has_same_calls = [call.id for call in reply.calls] == ids
            if has_same_calls and (calls or reply.text.strip() == said):
                message["vendor"] = reply.vendor
                message["tool_calls"] = [
                    call | {"vendor": made.vendor} for call, made in zip(calls, reply.calls, strict=True)
                ]


async def compare(exchanges):
    """The cassettes of each verdict, for replies and for requests."""
    accepted_fields = defaultdict(set)
    for exchange in exchanges:
        accepted_fields[exchange.host, exchange.api].update(fields_in(exchange.request))
    replies, requests = defaultdict(list), defaultdict(list)
    async with Playback() as playback:
        for cassette, in_order in groupby(exchanges, lambda exchange: exchange.cassette):
            earlier = []
            for exchange in in_order:
                try:
                    asked = read_request(exchange.api, exchange.request)
                except NotComparable:
                    asked = HELLO
                attach_reasoning(asked.messages, earlier)
                sent, reply = await playback.ask(exchange, asked)
                replies[judge_reply(exchange, reply)].append(cassette)
                if asked is not HELLO:
                    fields = accepted_fields[exchange.host, exchange.api]
                    reasoning = reasoning_in([each.vendor for each in earlier])
                    requests[judge_request(exchange, asked, sent, fields, reasoning)].append(cassette)
                earlier += [] if isinstance(reply, ModelError) else [reply]
    return replies, requests


def report(subject, verdicts, with_names):
    total = sum(map(len, verdicts.values()))
    print(f"{subject}: {len(verdicts.pop(MATCH, ()))} of {total} match")
    for verdict, cassettes in sorted(verdicts.items(), key=lambda item: -len(item[1])):
        print(f"{len(cassettes):6}  {verdict}")
        for cassette in dict.fromkeys(cassettes) if with_names else ():
            print(f"          {cassette}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cassettes", type=Path)
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()
    exchanges = [exchange for exchange in read_exchanges(options.cassettes) if exchange.status == 200]
    if not exchanges:
        parser.error(f"{options.cassettes} holds no cassettes. Name the tests folder of pydantic-ai.")
    replies, requests = asyncio.run(compare(exchanges))
    print(f"{len(exchanges)} exchanges with {len({exchange.host for exchange in exchanges})} hosts")
    report("Replies", replies, options.list)
    report("Requests that use only what Retinue can send", requests, options.list)


if __name__ == "__main__":
    main()
