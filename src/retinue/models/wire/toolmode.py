"""`tool_calling: auto`: native calls, unless this model or server is known or seen not to take tools."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from retinue.models.base import Model, Reply, Request
from retinue.models.failures import Declined
from retinue.models.names import Aliases
from retinue.models.wire import WireModel
from retinue.models.wire.apis.chat import tool_fields
from retinue.models.wire.counts import fits_only_the_messages
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.llama_cpp import template_abilities
from retinue.models.wrapper import Wrapper

REFUSES_TOOLS = re.compile(
    r"((not|n't|no endpoints found that) support|unsupported( \w+)?:?) \W?(tool(s|.use|.call)|function)"
    r"|(tools?|function)\W?(.use|.call\w*)?\W? (is |are )?(not (supported|enabled|available)|unsupported)"
    r"|enable-auto-tool-choice|requires --jinja",
    re.IGNORECASE,
)


def known_to_drop_tools(endpoint: Endpoint) -> bool:
    """LM Studio describes tools itself, to a model whose template does not."""
    return endpoint.llm.preset != "lmstudio" and endpoint.template_lacks_tools


class AutoToolCalling(Wrapper):
    def __init__(self, wire: WireModel, open_stepwise: Callable[[WireModel], Model]) -> None:
        super().__init__(wire)
        self._open_stepwise = open_stepwise
        self._stepwise: Model | None = None
        self._template_is_known = False
        self._wire = wire
        self._endpoint = wire.endpoint
        self._as_text_because = (
            "its chat template ignores tools" if known_to_drop_tools(wire.endpoint) else ""
        )
        self._refuses_tools = False
        self._takes_tools = wire.endpoint.is_hosted
        self._low_counts: set[int] = set()
        self._announced = ""

    async def complete(self, request: Request) -> Reply:
        if not request.tools:
            return await self._wire.complete(request)
        reply = None
        if not await self._template_drops_calls():
            reply = await self._natively_or_as_text(request)
            if reply.calls and await self._template_drops_calls():  # Its first reply gave the server away.
                reply = None
        if reply is None:
            assert self._stepwise
            choice = "stepwise, because its chat template drops calls from the history"
            reply = await self._stepwise.complete(request)
        else:
            choice = f"text, because {self._as_text_because}" if self._as_text_because else "native"
        if choice != self._announced:
            self._announced = choice
            reply.notes.append(f"Tool calling for {self._endpoint.label}: {choice}.")
        return reply

    async def _template_drops_calls(self) -> bool:
        """A model that is shown tools, but not the calls that it has made, makes them again and again."""
        endpoint = self._endpoint
        if not self._template_is_known and (endpoint.is_llama_cpp or endpoint.llm.preset == "llamacpp"):
            abilities = await template_abilities(endpoint) or {}
            self._template_is_known = bool(abilities) or endpoint.has_answered
            if abilities.get("supports_tools") and not abilities.get("supports_tool_calls"):
                self._stepwise = self._open_stepwise(self._wire)
        return self._stepwise is not None

    async def _natively_or_as_text(self, request: Request) -> Reply:
        offered_tools = not self._refuses_tools
        self._endpoint.detect_native_calls(request.messages)
        if offered_tools and self._endpoint.made_native_calls:
            self._as_text_because, self._takes_tools = "", True
        try:
            reply = await (self._as_text(request) if self._as_text_because else self._natively(request))
        except Declined as refusal:
            if not offered_tools or not REFUSES_TOOLS.search(refusal.said):
                raise
            self._refuses_tools, self._as_text_because = True, "the server refuses tools"
            reply = await self._as_text(request)
        return reply

    async def _natively(self, request: Request) -> Reply:
        reply = await self._wire.complete(request)
        counted, trusted = reply.input_tokens, self._endpoint.is_llama_cpp
        self._takes_tools |= bool(reply.calls)
        if self._takes_tools or request.tool_choice == "none":
            return reply
        if not fits_only_the_messages(request, counted, tools_as_json=trusted):
            return reply
        # One low count may be a made-up one. Believe llama.cpp, or counts that follow the prompt.
        self._low_counts.add(counted)
        if trusted or len(self._low_counts) > 1:
            self._as_text_because = "the server's token counts show that it drops tools"
        return await self._again_as_text(request, reply) if trusted else reply

    async def _again_as_text(self, request: Request, reply: Reply) -> Reply:
        if request.on_text and reply.text:
            request.on_text("\n")
        again = await self._as_text(request)
        again.input_tokens += reply.input_tokens
        again.output_tokens += reply.output_tokens
        return again

    async def _as_text(self, request: Request) -> Reply:
        """Unless it has refused them, the server gets `tools` too: some add what the template lacks."""
        if self._refuses_tools or self._endpoint.api != "chat":
            return await self._prompted.complete(request)
        aliases = Aliases(request.tools)
        extra = tool_fields(request, aliases) | (request.extra or {})
        reply = await self._prompted.complete(replace(request, extra=extra))
        for call in reply.calls:
            call.name = aliases.real(call.name)
        return reply

    @cached_property
    def _prompted(self) -> Model:
        from retinue.models.prompted import with_prompted_tools

        return with_prompted_tools(self._wire, "text")
