"""What an agent does with each frame that reaches it."""

import logging
from collections.abc import Callable
from contextlib import suppress

from retinue.dialogue.binding import RoleBinding
from retinue.dialogue.broadcasts import Topics
from retinue.dialogue.dialogue import MAILBOX_SIZE, Dialogue, Participant
from retinue.dialogue.message import Message
from retinue.dialogue.persistence import DialogueJournal
from retinue.dialogue.progress import Progress
from retinue.dialogue.translation import Misunderstood
from retinue.dialogue.transports.base import Receipt, Refused
from retinue.dialogue.validation import Dropped, FrameValidator
from retinue.errors import RetinueError
from retinue.journal.dialogue_events import DialogueNotUnderstood
from retinue.journal.store import RunExists

MAX_OPEN_DIALOGUES = 20_000
MAX_REASON_LENGTH = 1000
MAX_OBJECTIONS_KEPT = 100
MAX_OBJECTIONS_IN_FLIGHT = 1000

logger = logging.getLogger("retinue.dialogue")


class Inbox:
    def __init__(
        self,
        peer: Participant,
        validator: FrameValidator,
        topics: Topics,
        journal: DialogueJournal | None,
        add_dialogue: Callable[[str, Progress], Dialogue],
    ) -> None:
        self._topics = topics
        self._journal = journal
        self._add_dialogue = add_dialogue
        self._objections_in_flight = 0
        self._peer = peer
        self._validator = validator

    async def receive(self, frame: bytes) -> Receipt:
        """Act on a frame. It is acknowledged only once its effect is journaled."""
        try:
            message = self._validator.admit(frame, self._peer.clock())
            if message.topic is not None:
                self._refuse_if_seen(message)
                self._validator.remember(message)
                self._topics.deliver(message)
                return True
            dialogue = self._peer.dialogues.get(message.conversation_id or "")
            if dialogue and message.sender_id in dialogue.cast.values():
                return await self._continue(dialogue, message)
            return await self._begin(message, taken=dialogue is not None)
        except Dropped as dropped:
            await self._drop(dropped)
            return Refused(dropped.detail) if dropped.detail else True
        except RetinueError:
            return False  # The journal failed, and the dialogue has reported it.

    def _refuse_if_seen(self, message: Message) -> None:
        if self._validator.has_seen(message):
            raise Dropped("replayed", message)

    async def _continue(self, dialogue: Dialogue, message: Message) -> bool:
        expected = dialogue.progress.received.get(message.sender_id, 0) + 1
        sequence = message.sequence or expected
        if sequence < expected or self._validator.has_seen(message):
            await dialogue.commit()  # The first copy may not be safe yet.
            raise Dropped("replayed", message)
        if not dialogue.outcome and (sequence > expected or len(dialogue.mailbox) >= MAILBOX_SIZE):
            return False
        self._validator.remember(message)
        try:
            if _is_objection(message):
                self._note_objection(dialogue, message)
            else:
                dialogue.take(message, *dialogue.progress.understand(message))
        except Misunderstood as error:
            dialogue.progress.count(message)
            if dialogue.log:
                dialogue.log.add(DialogueNotUnderstood(message=message.to_dict(), reason=str(error)))
            self._object(message, str(error))
        if dialogue.log:
            await dialogue.commit()
        return True

    async def _begin(self, message: Message, taken: bool) -> bool:
        self._refuse_if_seen(message)
        if len(self._peer.dialogues) >= MAX_OPEN_DIALOGUES:
            return False
        self._validator.remember(message)
        try:
            if taken or not _can_open(message):
                raise Misunderstood(
                    f"{self._peer.name} has no open dialogue {message.conversation_id} with you"
                )
            dialogue = self._opened_by(message)
        except Misunderstood as error:
            self._object(message, str(error))
            raise Dropped(f"not understood: {error}", message) from None
        try:
            await dialogue.commit()
        except RunExists:
            raise Dropped("replayed", message) from None
        return True

    def _opened_by(self, message: Message) -> Dialogue:
        assert message.conversation_id
        reason = None
        for binding in self._peer.bindings.values():
            if binding.handler and message.protocol in (None, binding.protocol.name):
                try:
                    progress = Progress(binding, self._cast(binding, message))
                    label, content = progress.understand(message)
                except Misunderstood as error:
                    reason = str(error)
                    continue
                dialogue = self._add_dialogue(message.conversation_id, progress)
                dialogue.take(message, label, content)
                return dialogue
        protocol = message.protocol or "any protocol"
        raise Misunderstood(reason or f"{self._peer.name} answers in no role of {protocol}")

    def _cast(self, binding: RoleBinding, message: Message) -> dict[str, str]:
        roles, own, name = binding.protocol.table.roles, binding.role.name, self._peer.name
        cast = message.cast or {role: name if role == own else message.sender_id for role in roles}
        if not binding.fits(name, cast):
            raise Misunderstood(
                f"the cast must name one agent for each of {', '.join(roles)}, with {name} as {own}"
            )
        return cast

    def _note_objection(self, dialogue: Dialogue, message: Message) -> None:
        content = message.content
        reason = str(content.get("reason") if isinstance(content, dict) else content)[:MAX_REASON_LENGTH]
        logger.warning("%s did not understand %s: %r", message.sender_id, self._peer.name, reason)
        if len(dialogue.objections) < MAX_OBJECTIONS_KEPT:
            dialogue.objections.append(reason)
            if dialogue.log:
                dialogue.log.add(DialogueNotUnderstood(message=message.to_dict(), reason=reason))

    def _object(self, message: Message, reason: str) -> None:
        """Tell the sender why, once. Two agents never trade `not_understood` back and forth."""
        if message.performative == "not_understood" or self._objections_in_flight >= MAX_OBJECTIONS_IN_FLIGHT:
            return
        objection = Message(
            message_id=self._peer.new_id(),
            sender_id=self._peer.name,
            receiver_id=message.sender_id,
            performative="not_understood",
            conversation_id=message.conversation_id,
            reply_to=message.message_id,
            content={"reason": reason[:MAX_REASON_LENGTH]},
            sent_at=self._peer.clock(),
        )
        self._objections_in_flight += 1
        self._peer.spawn(self._send_objection(message.sender_id, self._peer.frame_of(objection)))

    async def _send_objection(self, receiver: str, frame: bytes) -> None:
        try:
            await self._peer.transport.send(self._peer.name, receiver, frame)
        finally:
            self._objections_in_flight -= 1

    async def _drop(self, dropped: Dropped) -> None:
        logger.info("%s dropped a message: %r %s", self._peer.name, dropped.reason, dropped.detail)
        if self._journal:
            with suppress(RetinueError):
                await self._journal.note_drop(dropped)


def _can_open(message: Message) -> bool:
    if message.sequence is None:
        return not _is_objection(message)
    return message.sequence == 1 and message.reply_to is None


def _is_objection(message: Message) -> bool:
    """The runtime's own `not_understood` has no number, unlike one that a table lists as a move."""
    return message.performative == "not_understood" and message.sequence is None
