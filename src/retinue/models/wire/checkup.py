"""Tries a model's server for the faults that it would not report by itself."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Literal

from retinue.config.schema.llm import LLM
from retinue.errors import ModelError, PromptTooLong
from retinue.models.base import Reply, Request, ToolSpec
from retinue.models.failures import BrokenReply, Declined
from retinue.models.wire import WireModel
from retinue.models.wire.apis.anthropic import thinking_budget
from retinue.models.wire.toolmode import REFUSES_TOOLS, known_to_drop_tools

PROBE_REPLY_TOKENS = 64
LONG_PROMPT_WORDS = 6000
"""More than the 4,096 tokens that local servers often start with."""
LONGEST_PROMPT_WORDS = 24_000

_WEATHER = ToolSpec(
    "get_weather",
    "Get the weather in a city now: the temperature, the wind and the chance of rain.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_QUESTION = Request(
    [
        {"role": "system", "content": "Use a tool if you have one. Otherwise answer in one line."},
        {"role": "user", "content": "What is the weather in Oslo?"},
    ]
)
_TEN_TOKENS = "the old man and his dog went down to water "
_WIDEN = "Widen the window on the server (Ollama: OLLAMA_CONTEXT_LENGTH; llama.cpp: --ctx-size)"


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warning", "failed"]
    text: str


class Checkup:
    def __init__(self, llm: LLM) -> None:
        self._llm = llm
        longest = PROBE_REPLY_TOKENS + thinking_budget(llm)
        self._wire = WireModel(llm.without("stream").model_copy(update={"max_tokens": longest}))
        self.endpoint = self._wire.endpoint

    async def findings(self, *, uses_tools: bool, quick: bool = False) -> AsyncIterator[Finding]:
        started = time.monotonic()
        try:
            plain = await self._ask(_QUESTION)
            yield Finding("ok", f"It answers, in {time.monotonic() - started:.1f} s.")
            for note in plain.notes:
                yield Finding("warning", note)
            if self._llm.stream:
                await self._ask(replace(_QUESTION, on_text=lambda _: None))
                yield Finding("ok", "It takes a request for a stream.")
            yield await self._tools(plain, uses_tools)
            if not quick and not self.endpoint.is_hosted:
                yield await self._long_prompt(plain)
        except ModelError as error:
            yield Finding("failed", str(error))

    async def _ask(self, request: Request) -> Reply:
        try:
            return await self._wire.complete(request)
        except BrokenReply as broken:
            if "max_tokens" not in str(broken):
                raise
            # A reasoning model needs more than a probe allows.
            return Reply(input_tokens=sum(part.input_tokens for part in broken.billed))

    async def _tools(self, plain: Reply, uses_tools: bool) -> Finding:
        mode = self._llm.tool_calling
        if mode in ("text", "constrained", "stepwise"):
            return Finding("ok", f"Tool calling is {mode}: tools are described in the prompt.")
        by_name = mode == "auto" and known_to_drop_tools(self.endpoint)
        try:
            reply = await self._ask(replace(_QUESTION, tools=[_WEATHER]))
        except Declined as refusal:
            if not REFUSES_TOOLS.search(refusal.said):
                raise
            return _no_tools("The server refuses tools.", mode == "auto", uses_tools)
        if reply.calls or reply.input_tokens > plain.input_tokens:
            if by_name:
                return Finding(
                    "warning", "`auto` picks text, yet this server takes tools. Set llm.tool_calling: native."
                )
            seen = "the model called one" if reply.calls else "though the model called none"
            return Finding("ok", f"Tool calling is native: tools reach the model, {seen}.")
        if not plain.input_tokens:
            return Finding(
                "warning", "The model called no tool, and no token count shows whether it saw any."
            )
        fault = f"The server silently drops tools: it counts {plain.input_tokens} tokens with and without."
        return _no_tools(fault, by_name or (mode == "auto" and self.endpoint.is_llama_cpp), uses_tools)

    async def _long_prompt(self, plain: Reply) -> Finding:
        window = self._llm.context_window
        words = min(LONGEST_PROMPT_WORDS, window * 3 // 4) if window else LONG_PROMPT_WORDS
        filler = _TEN_TOKENS * (words // 10)
        try:
            reply = await self._ask(Request([{"role": "user", "content": f"{filler}\n\nReply with OK."}]))
        except PromptTooLong:
            advice = f"{_WIDEN}, or set llm.context_window to its size."
            return Finding("warning", f"The server refuses a prompt of {words} tokens. {advice}")
        if reply.input_tokens in (0, plain.input_tokens):
            return Finding(
                "warning", "The server's token counts do not show whether it reads long prompts whole."
            )
        if reply.input_tokens < words * 0.9:
            return Finding(
                "failed",
                f"The server silently truncates: it read {reply.input_tokens} tokens of about {words}. "
                f"{_WIDEN}, or set llm.context_window: {reply.input_tokens}.",
            )
        return Finding("ok", f"It reads a prompt of {reply.input_tokens} tokens whole.")


def _no_tools(fault: str, handled: bool, uses_tools: bool) -> Finding:
    if handled:
        return Finding(
            "warning", f"{fault} `tool_calling: auto` picks text, and describes them in the prompt."
        )
    return Finding("failed" if uses_tools else "warning", f"{fault} Set llm.tool_calling: text.")
