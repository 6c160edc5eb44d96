"""The tool call with which a model opens a dialogue, and waits for its outcome."""

import asyncio
import hashlib
from dataclasses import dataclass
from typing import Any

from retinue.dialogue.binding import RoleBinding
from retinue.dialogue.dialogue import Dialogue
from retinue.dialogue.message import IllegalMove
from retinue.dialogue.peer import Peer
from retinue.dialogue.table import Label
from retinue.errors import ToolError
from retinue.run.capabilities.memory import PARTITION_LABEL
from retinue.run.core.run import Run
from retinue.run.dialogues.moves import conclusion
from retinue.tools.base import Context

RECIPIENT = "recipient"
MAX_CALLED_AT_ONCE = 10
SEARCH_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Opening:
    """The dialogue is named after the call, so a call that a crash cut off joins it again."""

    run: Run
    peer: Peer
    binding: RoleBinding
    label: Label
    content_key: str | None

    async def __call__(self, arguments: dict[str, Any], context: Context) -> str:
        call = f"{context.idempotency_key} {self.run.state.started.at}"  # A trial's id can come again.
        name = hashlib.sha256(call.encode()).hexdigest()[:16]
        dialogues = await self._opened_before(name) or await self._open(name, dict(arguments), context)
        for dialogue in dialogues:
            await dialogue.ended()
        return "\n\n".join(map(conclusion, dialogues))

    async def _opened_before(self, name: str) -> list[Dialogue]:
        numbered = [f"{name}.{number}" for number in range(1, MAX_CALLED_AT_ONCE + 1)]
        found = [
            await self._find(each) for each in (numbered if self.binding.protocol.table.many else [name])
        ]
        return list(filter(None, found))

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

    async def _open(self, name: str, arguments: dict[str, Any], context: Context) -> list[Dialogue]:
        casts = await self._casts(arguments.pop(RECIPIENT, None))
        content = arguments.get(self.content_key) if self.content_key else arguments
        move, goal = (self.binding.protocol, self.label.performative, content), self._goal(context)
        try:
            if self.binding.protocol.table.many:
                return list(await self.peer.open_many(*move, to=casts, conversation_id=name, goal=goal))
            return [await self.peer.open(*move, to=casts[0], conversation_id=name, goal=goal)]
        except IllegalMove as error:
            raise ToolError(str(error)) from None

    def _goal(self, context: Context) -> dict[str, Any]:
        """What the later moves inherit of this run. Its caller and label decide whose memory they use."""
        started = self.run.state.started
        return {
            "request": started.input if isinstance(started.input, str) else "",
            "context": context.variables,
            "caller": started.caller,
            "labels": {name: value for name, value in started.labels.items() if name == PARTITION_LABEL},
        }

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
            if found := await self.peer.find(capability):
                return found
            await asyncio.sleep(0.25)
        return []
