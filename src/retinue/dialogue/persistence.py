"""An agent's dialogues in the journal: starting their runs, and picking them up after a restart."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from retinue.dialogue.dialogue import Dialogue, Group, Participant
from retinue.dialogue.log import Log, Storage
from retinue.dialogue.message import Message
from retinue.dialogue.progress import Progress
from retinue.dialogue.validation import Dropped
from retinue.dialogue.views import View
from retinue.errors import InputError
from retinue.journal import dialogue_events as ev
from retinue.journal.events import Event, RunResumed, RunStarted, RunStopped
from retinue.journal.store import Lease, RunFilter, RunHeld, UnknownRun

KIND = "dialogue"
FORMAT = 1
MAX_DROPS_PER_MINUTE = 600

logger = logging.getLogger("retinue.dialogue")


class Reopened(NamedTuple):
    """A dialogue rebuilt from the journal. It takes arrivals, but does nothing until `resume`."""

    dialogue: Dialogue
    last_step: Event

    def resume(self, *, with_fresh_clock: bool = False) -> None:
        """Start its clock and its handler, and send again what was not answered."""
        dialogue, peer = self.dialogue, self.dialogue.peer
        dialogue.start_clock(0 if dialogue.outcome or with_fresh_clock else peer.clock() - self.last_step.at)
        if not (dialogue.outcome and isinstance(self.last_step, ev.DialogueTimedOut)):
            for message in _unanswered(dialogue):  # The other side drops those that it has already.
                dialogue.post(str(message.receiver_id), peer.frame_of(message))
        dialogue.dispatch()


class DialogueJournal:
    def __init__(self, peer: Participant, store: Storage, team: str) -> None:
        self._peer, self._store, self._team = peer, store, team
        self._session = f"{KIND}:{peer.name}"
        self._drops: Log | None = None
        self._minute = self._drops_in_minute = 0

    def begin(
        self, conversation_id: str, progress: Progress, group: str | None = None, goal: Any = None
    ) -> Log:
        protocol, role = progress.binding.protocol, progress.binding.role.name
        others = ", ".join(agent for agent in progress.cast.values() if agent != self._peer.name)
        labels = {"protocol": protocol.name, "role": role, "conversation": conversation_id}
        context = {
            "format": FORMAT,
            "source": protocol.source,
            "cast": progress.cast,
            "group": group,
            "goal": goal,
        }
        return self._start(conversation_id, f"{protocol.name} as {role} with {others}", labels, context)

    async def read(self, conversation_id: str) -> Dialogue | None:
        """A dialogue as the journal has it, to look at and not to go on with."""
        try:
            started, *events = await self._store.events(self._run_id(conversation_id))
        except UnknownRun:
            return None
        assert isinstance(started, RunStarted)
        return self._rebuild(started, events, None)

    def _run_id(self, name: str) -> str:
        return f"{quote(name, safe='')}@{quote(self._peer.name, safe='')}"

    def _start(self, name: str, summary: str, labels: dict[str, str], context: dict[str, Any]) -> Log:
        run_id = self._run_id(name)
        log = Log(self._store, Lease(run_id), self._peer.clock)
        log.add(
            RunStarted(
                run_id=run_id,
                team=self._team,
                kind=KIND,
                input=summary,
                session=self._session,
                labels={"agent": self._peer.name, **labels},
                context=context,
            )
        )
        return log

    async def note_drop(self, dropped: Dropped) -> None:
        """Anyone can send rubbish, so the rate at which it can fill the journal is bounded."""
        if (minute := int(self._peer.clock() // 60)) != self._minute:
            self._minute, self._drops_in_minute = minute, 0
        self._drops_in_minute += 1
        if self._drops_in_minute > MAX_DROPS_PER_MINUTE:
            return
        if self._drops is None:
            self._drops = self._start(f"dropped-{self._peer.new_id()}", "dropped messages", {}, {})
        event = ev.DialogueDropped(reason=dropped.reason, detail=dropped.detail)
        if dropped.message:
            event.claimed_sender, event.message_id = dropped.message.sender_id, dropped.message.message_id
        self._drops.add(event)
        await self._drops.commit()

    async def aclose(self) -> None:
        drops, self._drops = self._drops, None
        if drops:
            drops.add(RunStopped(status="completed", agent=self._peer.name))
            await drops.commit()

    async def reopen(self, limit: int) -> list[Reopened]:
        """Rebuild the dialogues that were open at the last stop, before any frame can arrive for them."""
        wanted = RunFilter(kind=KIND, team=self._team, session=self._session, status="interrupted")
        return await self._reopen_all([run.run_id for run in reversed(await self._store.runs(wanted, limit))])

    async def reopen_suspended(self, conversation_ids: Iterable[str]) -> list[Reopened]:
        """Rebuild those of these dialogues that were suspended."""
        run_ids = []
        for run_id in map(self._run_id, conversation_ids):
            with suppress(UnknownRun):
                last = (await self._store.events(run_id))[-1]
                if isinstance(last, RunStopped) and last.status == "paused":
                    run_ids.append(run_id)
        return await self._reopen_all(run_ids)

    async def _reopen_all(self, run_ids: list[str]) -> list[Reopened]:
        groups: dict[str, Group] = {}
        reopened = []
        for run_id in run_ids:
            with suppress(RunHeld):
                if each := await self._reopen(await self._store.claim(run_id), groups):
                    reopened.append(each)
        return reopened

    async def _reopen(self, lease: Lease, groups: dict[str, Group]) -> Reopened | None:
        started, *events = await self._store.events(lease.run_id)
        assert isinstance(started, RunStarted)
        log = Log(self._store, lease, self._peer.clock, seq=(events or [started])[-1].seq)
        log.add(RunResumed())
        if "protocol" not in started.labels:  # the frames that an earlier process dropped
            await self._give_up(log, RunStopped(status="completed"))
            return None
        try:
            dialogue = self._rebuild(started, events, log)
        except InputError as error:
            logger.warning("%s cannot go on with %s: %s", self._peer.name, lease.run_id, error)
            await self._give_up(log, RunStopped(status="failed", error=str(error)))
            return None
        if dialogue.error or (isinstance(_last_step(events), ev.DialogueSent) and not dialogue.moves):
            while dialogue.mailbox:  # The handler had said all that it could.
                dialogue.mailbox.pop()
                log.add(ev.DialogueHandled())
        if group := started.context["group"]:
            groups.setdefault(group, Group(group)).add(dialogue)
        await log.commit()
        self._peer.dialogues[dialogue.id] = dialogue
        return Reopened(dialogue, _last_step(events) or started)

    async def _give_up(self, log: Log, stopped: RunStopped) -> None:
        stopped.agent = self._peer.name
        log.add(stopped)
        await log.commit()

    def _rebuild(self, started: RunStarted, events: list[Event], log: Log | None) -> Dialogue:
        labels, context = started.labels, started.context
        if context["format"] > FORMAT:
            raise InputError("It was journaled by a newer Retinue.")
        binding = self._peer.bindings.get((labels["protocol"], labels["role"]))
        binding = binding or self._peer.play(context["source"], labels["role"])
        dialogue = Dialogue(self._peer, labels["conversation"], Progress(binding, context["cast"]), log)
        dialogue.goal = context["goal"]
        for event in events:
            _replay(dialogue, event)
        return dialogue


_STEPS = (ev.DialogueSent, ev.DialogueReceived, ev.DialogueTimedOut)


def _last_step(events: list[Event]) -> Event | None:
    return next((event for event in reversed(events) if isinstance(event, _STEPS)), None)


def _replay(dialogue: Dialogue, event: Event) -> None:
    progress = dialogue.progress
    match event:
        case ev.DialogueSent():
            progress.note_sent(Message(**event.message), _view(progress, event.state))
        case ev.DialogueReceived():
            progress.note_received(Message(**event.message), _view(progress, event.state))
            dialogue.mailbox.append(progress.messages[-1])
        case ev.DialogueTimedOut():
            if progress.view.alarms:
                progress.enter(_view(progress, event.state))
            dialogue.mailbox.append(None)
        case ev.DialogueHandled():
            del dialogue.mailbox[:1]
        case ev.DialogueNotUnderstood():
            progress.count(Message(**event.message))
        case ev.DialogueEnded():
            progress.outcome, dialogue.error = event.outcome, event.error


def _view(progress: Progress, state: str) -> View:
    view = progress.view
    for after in (*view.sends.values(), *view.receives.values(), *(alarm.view for alarm in view.alarms)):
        if after.name == state:
            return after
    raise InputError(f"The protocol has changed: '{view.name}' no longer leads to '{state}'.")


def _unanswered(dialogue: Dialogue) -> list[Message]:
    """Our messages that no reply proves to have arrived."""
    unanswered: list[Message] = []
    for message in dialogue.messages:
        if message.sender_id == dialogue.peer.name:
            unanswered.append(message)
        elif proven := next((each for each in unanswered if each.message_id == message.reply_to), None):
            unanswered = [
                each
                for each in unanswered
                if each.receiver_id != proven.receiver_id or (each.sequence or 0) > (proven.sequence or 0)
            ]
    return unanswered
