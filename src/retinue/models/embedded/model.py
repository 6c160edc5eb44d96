"""The embedded model: the ordinary client, pointed at a server that starts with the first request."""

import asyncio
import os
from dataclasses import replace

from retinue.config.schema.llm import LLM, Quirks
from retinue.errors import ModelError
from retinue.models.base import Model, Reply, Request
from retinue.models.embedded.prompt_cache import DiskPromptCache
from retinue.models.embedded.server import Server, running_server
from retinue.models.embedded.weights import DEFAULT_MODEL
from retinue.models.prompted import with_prompted_tools
from retinue.models.stepwise import Stepwise
from retinue.models.stepwise.similarity import embedder_fault
from retinue.models.wire import WireModel
from retinue.models.wire.llama_cpp import template_abilities

DEFAULT_WINDOW = 8192
SMALL_WINDOW = 4096
"""The default on a machine with less memory than this:"""
AMPLE_MEMORY = 7 * 2**30
DEFAULT_MAX_TOKENS = 1024
DEFAULT_TEMPERATURE = 0.3
ROOM_FOR_RULES = 1024
"""Tokens beyond the window, for the worked examples and the model's own notes."""


def open_embedded(llm: LLM) -> "EmbeddedModel":
    """Nothing is fetched or loaded until the first request."""
    return EmbeddedModel(llm)


class EmbeddedModel:
    def __init__(self, llm: LLM) -> None:
        self.name = llm.embedded or DEFAULT_MODEL
        self.context_window = llm.context_window or default_window()
        self._llm = llm
        self._connected: tuple[Server, str, Model] | None = None

    async def prepare(self) -> Server:
        """Fetch and load the model now. The first time, that can take minutes."""
        return await running_server(self.name, self.context_window + ROOM_FOR_RULES)

    async def complete(self, request: Request) -> Reply:
        server = await self.prepare()
        if self._connected is None or self._connected[0] is not server:
            mode = await self._mode(server)
            self._connected = server, mode, self._client(server, mode)
        _, mode, client = self._connected
        try:
            reply = await client.complete(request)
        except ModelError:
            if (status := server.process.poll()) is None:
                raise
            raise ModelError(
                f"The process of the embedded model {self.name} ended with status {status}. "
                "If memory is short, lower llm.context_window or choose a smaller model."
            ) from None
        if request.tools and self._llm.tool_calling == "auto" and not server.announced:
            server.announced = True
            reply.notes.append(f"Running {self.name} on this machine, with tool_calling: {mode}.")
            if mode == "stepwise" and (fault := await asyncio.to_thread(embedder_fault)):
                reply.notes.append(f"It routes less well without an embedding model. {fault}")
        return replace(reply, model=self.name, cost=0.0, vendor=reply.vendor if mode == "stepwise" else None)

    async def _mode(self, server: Server) -> str:
        if self._llm.tool_calling != "auto":
            return "stepwise" if self._llm.tool_calling == "constrained" else self._llm.tool_calling
        abilities = await template_abilities(WireModel(settings_at(server, self._llm)).endpoint) or {}
        return (
            "native"
            if abilities.get("supports_tools") and abilities.get("supports_tool_calls")
            else "stepwise"
        )

    def _client(self, server: Server, mode: str) -> Model:
        wire = WireModel(settings_at(server, self._llm))
        if mode == "stepwise":
            return Stepwise(wire, DiskPromptCache(server), self._llm.temperature or 0)
        return with_prompted_tools(wire, "text") if mode == "text" else wire


def default_window() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
    return DEFAULT_WINDOW if memory >= AMPLE_MEMORY else SMALL_WINDOW


def settings_at(server: Server, llm: LLM) -> LLM:
    """The agent's settings, as they apply to the running server."""
    defaults = {
        "max_tokens": DEFAULT_MAX_TOKENS,
        "temperature": DEFAULT_TEMPERATURE,
        "thinking": False,
        "quirks": Quirks(images=False),
    }
    unsaid = {key: value for key, value in defaults.items() if getattr(llm, key) is None}
    address = {"base_url": f"{server.url}/v1", "api_key": server.key}
    return llm.without("embedded", "model", "preset", "api", "headers").model_copy(update=unsaid | address)
