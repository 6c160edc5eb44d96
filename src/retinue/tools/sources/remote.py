"""What the sources outside this process share: when to ask them again."""

import asyncio
import math
import time
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from retinue.config.schema.discovery import ToolSource
from retinue.errors import RetinueError
from retinue.tools.base import Context, Entry, Tool
from retinue.tools.sources.base import Source, fingerprint
from retinue.tools.sources.credentials import Authenticator

RETRY_SECONDS = 10


class RemoteSource(Source):
    def __init__(self, name: str, settings: ToolSource, authenticator: Authenticator) -> None:
        super().__init__(name, authenticator.scopes)
        self._settings = settings
        self.authenticator = authenticator
        self._due = -math.inf
        self._was_asked = False
        self._locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()

    @abstractmethod
    async def _list(self, context: Context) -> tuple[dict[str, Entry], Sequence[str]]:
        """The sound entries, and what is wrong with the others. Raises if there is no list at all."""

    @abstractmethod
    async def _call(self, name: str, arguments: dict[str, Any], context: Context) -> Any: ...

    def mark_stale(self) -> None:
        self._due = -math.inf

    async def refresh(self, context: Context) -> None:
        """A source that fails keeps its last list, so a short outage takes no tools away."""
        async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            if time.monotonic() < self._due and self._was_asked:  # another thread may still be asking
                return
            self._due = time.monotonic() + self._settings.interval  # first, so a change meanwhile counts
            try:
                entries, self.faults = await self._list(context)
            except RetinueError as error:
                self.faults = [str(error)]
                self._due = min(self._due, time.monotonic() + RETRY_SECONDS)
            except BaseException:
                self.mark_stale()
                raise
            else:
                if entries != self.entries:
                    self.entries = entries
            self._was_asked = True

    def tool(self, name: str) -> Tool:
        entry = self.entries[name]
        return Tool(
            name,
            entry.description,
            entry.parameters,
            partial(self._call, name),
            scopes=self.scopes,
            approval=self._settings.approval,
            version=fingerprint(entry.description, entry.parameters),
            timeout=None,  # `_call` keeps the time, so that it can tell the other side to stop.
            fallback=self._settings.fallbacks.get(name),
            read_only=entry.read_only,
        )
