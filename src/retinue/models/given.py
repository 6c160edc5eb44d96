"""Applies an agent's `llm` settings to a model that the program gave as an object."""

import asyncio
from dataclasses import replace

from retinue.config.schema.llm import LLM
from retinue.models.base import Model, Reply, Request
from retinue.models.failures import Transient
from retinue.models.wrapper import Wrapper


class WithSettings(Wrapper):
    """The object finds `temperature`, `max_tokens` and `extra_body` in `Request.extra`."""

    def __init__(self, model: Model, llm: LLM) -> None:
        super().__init__(model)
        self._llm = llm
        sampling = {"temperature": llm.temperature, "max_tokens": llm.max_tokens}
        self._extra = {key: value for key, value in sampling.items() if value is not None} | llm.extra_body

    async def complete(self, request: Request) -> Reply:
        extra = self._extra | (request.extra or {})
        request = replace(request, extra=extra or None, on_text=request.on_text if self._llm.stream else None)
        try:
            async with asyncio.timeout(self._llm.timeout) as limit:
                return await self.model.complete(request)
        except TimeoutError:
            if not limit.expired():
                raise
            raise Transient(f"The model gave no reply within {self._llm.timeout:g} seconds.") from None
