"""The tool calls with which a model opens a dialogue or asks a question in one."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from retinue.dialogue.binding import RoleBinding
from retinue.dialogue.dialogue import Dialogue
from retinue.dialogue.message import IllegalMove
from retinue.dialogue.peer import Peer
from retinue.dialogue.table import Label
from retinue.errors import ToolError
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.dialogues.hosting import Hosts
from retinue.run.dialogues.moves import clarification, conclusion
from retinue.tools.base import Context

RECIPIENT = "recipient"
MAX_CALLED_AT_ONCE = 10
SEARCH_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Opener:
    """An agent that opens dialogues from a turn. Each is named after its call, so a resumed call joins it."""

    run: Run
    turn: Turn
    peer: Peer
    hosts: Hosts

    def name_for(self, context: Context) -> str:
        call = f"{context.idempotency_key} {self.run.state.started.at}"  # A trial's id can come again.
        return hashlib.sha256(call.encode()).hexdigest()[:16]

    async def converse(
        self, ids: list[str], open_them: Callable[[], Awaitable[list[Dialogue]]], context: Context
    ) -> list[Dialogue]:
        """Open the dialogues, unless an earlier attempt at this call has, and host them until they end."""
        async with self.hosts.hosting(self.run, self.turn, context.call_id, ids) as host:
            await host.resume()
            try:
                dialogues = [each for each in [await self._find(each) for each in ids] if each]
                dialogues = dialogues or await open_them()
            except IllegalMove as error:
                raise ToolError(str(error)) from None
            await host.wait_for(dialogues)
        return dialogues

    async def ask(self, about: Dialogue, arguments: dict[str, Any], context: Context) -> str:
        """Put a question to the partner, in a side dialogue."""
        name = about.side_id(self.name_for(context))

        async def open_query() -> list[Dialogue]:
            query = ("query", "query", arguments["question"])
            return [
                await self.peer.open(*query, to=about.partner, conversation_id=name, goal={"request": ""})
            ]

        [question] = await self.converse([name], open_query, context)
        return clarification(question)

    async def _find(self, conversation_id: str) -> Dialogue | None:
        if dialogue := self.peer.dialogues.get(conversation_id):
            return dialogue
        assert self.peer.journal
        dialogue = await self.peer.journal.read(conversation_id)
        if dialogue and not dialogue.outcome:
            raise ToolError(
                f"The dialogue {conversation_id} goes on in another process. Do not open another."
            )
        return dialogue


@dataclass(frozen=True, slots=True)
class Opening:
    """The tool for one first move of one role."""

    opener: Opener
    binding: RoleBinding
    label: Label
    content_key: str | None

    async def __call__(self, arguments: dict[str, Any], context: Context) -> str:
        name = self.opener.name_for(context)
        numbered = [f"{name}.{number}" for number in range(1, MAX_CALLED_AT_ONCE + 1)]
        ids = numbered if self.binding.protocol.table.many else [name]
        dialogues = await self.opener.converse(ids, partial(self._open, name, dict(arguments)), context)
        return "\n\n".join(map(conclusion, dialogues))

    async def _open(self, name: str, arguments: dict[str, Any]) -> list[Dialogue]:
        casts = await self._casts(arguments.pop(RECIPIENT, None))
        content = arguments.get(self.content_key) if self.content_key else arguments
        peer, request = self.opener.peer, self.opener.run.state.started.input
        move = (self.binding.protocol, self.label.performative, content)
        goal = {"request": request if isinstance(request, str) else ""}
        if self.binding.protocol.table.many:
            return list(await peer.open_many(*move, to=casts, conversation_id=name, goal=goal))
        return [await peer.open(*move, to=casts[0], conversation_id=name, goal=goal)]

    async def _casts(self, recipient: str | None) -> list[dict[str, str]]:
        """The most trusted agent for each other role, and several for a `many` role."""
        table, casts = self.binding.protocol.table, [dict[str, str]()]
        for role in table.roles:
            if role == self.binding.role.name:
                continue
            found = await self._search(f"{table.name}.{role}")
            if recipient and role == self.label.receiver:
                found = [name for name in found if name == recipient]
            found = [name for name in found if name not in casts[0].values()]
            if not found:
                raise ToolError(
                    f"No agent that plays {role} in {table.name} can be reached with a known key."
                )
            chosen = found[: MAX_CALLED_AT_ONCE if role in table.many else 1]
            casts = [cast | {role: name} for cast in casts for name in chosen][:MAX_CALLED_AT_ONCE]
        return casts

    async def _search(self, capability: str) -> list[str]:
        """Gives a peer that is just starting a moment to appear."""
        for _ in range(4 * SEARCH_SECONDS):
            if found := await self.opener.peer.find(capability):
                return found
            await asyncio.sleep(0.25)
        return []
