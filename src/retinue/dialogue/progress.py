"""Where one side of a dialogue stands, and which moves are legal there. No I/O happens here."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python

from retinue.dialogue.binding import TURN_LIMIT, RoleBinding
from retinue.dialogue.message import IllegalMove, Message
from retinue.dialogue.table import Label
from retinue.dialogue.translation import Misunderstood
from retinue.dialogue.views import View


class OutOfTurn(IllegalMove):
    pass


class Progress:
    __slots__ = (
        "binding",
        "cast",
        "last_from",
        "last_to",
        "messages",
        "outcome",
        "received",
        "sent",
        "turns",
        "view",
    )

    def __init__(self, binding: RoleBinding, cast: dict[str, str]) -> None:
        self.binding = binding
        self.cast = cast
        self.view = binding.role.start
        self.outcome: str | None = None
        self.turns = 0
        self.messages: list[Message] = []
        self.sent: dict[str, int] = {}
        """By agent, the last sequence number; so too `received`."""
        self.received: dict[str, int] = {}
        self.last_from: dict[str, str] = {}
        """By agent, the last message's id; so too `last_to`."""
        self.last_to: dict[str, str] = {}

    @property
    def moves(self) -> list[Label]:
        return [] if self.outcome else list(self.view.sends)

    def choose(
        self, performative: str, content: Any, to: str | None, concept: str | None
    ) -> tuple[Label, Any]:
        """The legal move that a sender means, and its content as JSON. Raises `IllegalMove`."""
        if self.outcome:
            raise OutOfTurn(f"The dialogue has ended in '{self.outcome}', so nothing more can be sent.")
        labels = [
            label
            for label in self.view.sends
            if label.performative == performative
            and to in (None, label.receiver, self.cast[label.receiver])
            and concept in (None, label.content)
        ]
        if not labels:
            role = self.binding.role.name
            raise OutOfTurn(f"{role} may not send {performative} {self._options(self.view.sends, 'send')}.")
        if len(labels) > 1 and len({label.receiver for label in labels}) > 1:
            raise IllegalMove(f"{performative} can go to more than one role here. Name one with `to`.")
        try:
            content = to_jsonable_python(content, inf_nan_mode="null")
            return self._fitting(labels, content, None, None)[0], content
        except ValueError as error:
            raise IllegalMove(f"A message's content must be JSON: {error}") from None
        except Misunderstood as error:
            raise IllegalMove(f"The content of {performative} is not valid: {error}.") from None

    def understand(self, message: Message) -> tuple[Label, Any]:
        """The legal move that a message is, and its content in our terms. Raises `Misunderstood`."""
        if self.outcome:
            raise Misunderstood(f"the dialogue has ended in '{self.outcome}'")
        labels = [
            label
            for label in self.view.receives
            if label.performative == message.performative and self.cast[label.sender] == message.sender_id
        ]
        if not labels:
            raise Misunderstood(
                f"{message.performative} is not legal {self._options(self.view.receives, 'get')}"
            )
        return self._fitting(labels, message.content, message.ontology, message.concept)

    def _fitting(
        self, labels: list[Label], content: Any, ontology: str | None, concept: str | None
    ) -> tuple[Label, Any]:
        ours, reasons = self.binding.protocol.ontology, []
        if ours is None:
            return labels[0], content
        for label in labels:
            if label.content:
                try:
                    return label, ours.read(label.content, content, ontology, concept)
                except Misunderstood as error:
                    reasons.append(str(error))
        for label in labels:
            if label.content is None and (concept is None or not reasons):
                return label, content
        raise Misunderstood("; ".join(reasons))

    def _options(self, legal: Iterable[Label], verb: str) -> str:
        options = ", ".join(dict.fromkeys(label.act for label in legal)) or "nothing"
        protocol, role = self.binding.protocol.name, self.binding.role.name
        return f"in '{self.view.name}' of {protocol}, where {role} may {verb} {options}"

    def note_sent(self, message: Message, view: View) -> None:
        assert message.receiver_id and message.sequence
        self.sent[message.receiver_id] = message.sequence
        self.last_to[message.receiver_id] = message.message_id
        self.messages.append(message)
        self.enter(view)

    def note_received(self, message: Message, view: View) -> None:
        self.count(message)
        self.last_from[message.sender_id] = message.message_id
        self.messages.append(message)
        self.enter(view)

    def count(self, message: Message) -> None:
        """Even a message that was not understood takes its number, or all after it would seem early."""
        if message.sequence:
            self.received[message.sender_id] = message.sequence

    def enter(self, view: View) -> None:
        self.view = view
        self.turns += 1
        if view.finished:
            self.outcome = view.outcomes[0] if len(view.outcomes) == 1 else view.name
        elif self.turns >= self.binding.max_turns:
            self.outcome = TURN_LIMIT
