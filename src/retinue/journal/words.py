"""The words by which a run is searched: its id, session, input, answer and error, and a dialogue's messages.

A word of a query matches any part of a stored word, so scripts without spaces can be searched too.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from retinue.journal.dialogue_events import DialogueReceived, DialogueSent
from retinue.journal.events import Event, RunStarted, RunStopped

START, STOP = 0, 1
"""The parts of a run's words. Each stop replaces the last one's. A message's part is its `seq`."""

_IMAGE = re.compile(r"data:[\w/+.-]+;base64,[\w/+=]+")


def words_in(text: str) -> list[str]:
    """Each once, in lower case."""
    return list(dict.fromkeys(text.lower().replace("\0", " ").split()))


def searchable(events: Sequence[Event]) -> Iterator[tuple[int, str]]:
    """The parts that these events add to their run's words."""
    for event in events:
        match event:
            case RunStarted():  # With the id of its original, by which a run's forks are found.
                yield START, _joined(event.run_id, event.session, event.labels.get("fork_of"), event.input)
            case RunStopped():
                yield STOP, _joined(event.output, event.error)
            case DialogueSent(message=message) | DialogueReceived(message=message):
                yield event.seq, _joined(message.get("performative"), message.get("content"))


def _joined(*values: Any) -> str:
    given = (value for value in values if value is not None)
    texts = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in given)
    return " ".join(words_in(_IMAGE.sub("", " ".join(texts)))).encode(errors="replace").decode()
