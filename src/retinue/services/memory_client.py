"""The `Memory` interface, spoken to a memory service with each agent's own token."""

from dataclasses import asdict
from functools import partial
from typing import Any

from retinue.auth.grants import MEMORY
from retinue.config.schema import TeamConfig
from retinue.errors import Refusal, RetinueError, ToolError
from retinue.memory.ledger import Exchange, Owner, Recollection, Summary
from retinue.services.access import Services
from retinue.tools.http import Answer, send

TIMEOUT_SECONDS = 30


class RemoteMemory:
    def __init__(self, config: TeamConfig, url: str) -> None:
        self._services = Services(config)
        self._url = url

    async def recall(self, owner: Owner) -> Recollection:
        match await self._ask("GET", "/memory", owner):
            case {"summary": {"text": str(text), "covers": int(covers)}, "turns": list(turns)}:
                return Recollection(Summary(text, covers), [Exchange(**turn) for turn in turns])
        raise self._failure("its answer is not that of Retinue's memory service")

    async def remember(self, owner: Owner, turn: Exchange) -> None:
        await self._ask("POST", "/memory/turns", owner, asdict(turn))

    async def summarise(self, owner: Owner, summary: Summary) -> None:
        await self._ask("PUT", "/memory/summary", owner, asdict(summary))

    async def _ask(self, method: str, path: str, owner: Owner, body: Any = None) -> Any:
        bearer = partial(self._services.tokens.own, owner.agent, self._url, ())

        async def request(address: str) -> Answer:
            return await send(
                method,
                address + path,
                bearer=bearer,
                params=asdict(owner),
                json=body,
                seconds=TIMEOUT_SECONDS,
                max_bytes=None,  # A turn that was accepted must never make the whole memory unreadable.
            )

        try:
            answer = await self._services.call(MEMORY, self._url, request)
        except (ToolError, Refusal) as error:
            raise self._failure(str(error).rstrip(".")) from None
        if not answer.ok:
            raise self._failure(f"it answered {answer.status}: {answer.reason}")
        return answer.value

    def _failure(self, cause: str) -> RetinueError:
        return RetinueError(
            f"Cannot use the memory service at {self._url}: {cause}. "
            "Start it, correct memory_service, or set session.enable_memory to false."
        )
