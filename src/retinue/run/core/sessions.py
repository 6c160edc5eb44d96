"""A session is the completed runs that share its name."""

from dataclasses import dataclass, field
from typing import Any

from retinue.journal.events import RunStarted
from retinue.journal.store import Store
from retinue.models.base import Message

MAX_RUNS_READ = 1000


@dataclass(slots=True)
class Earlier:
    """Where a session left off."""

    messages: list[Message] = field(default_factory=list)
    agent: str | None = None
    context: dict[str, Any] = field(default_factory=dict)


async def read_session(store: Store, started: RunStarted) -> Earlier:
    if started.session is None:
        return Earlier()
    runs = await store.session(
        started.team, started.session, started.caller, before=started.run_id, limit=MAX_RUNS_READ
    )
    if not runs:
        return Earlier()
    return Earlier([message for run in runs for message in run.messages], runs[-1].agent, runs[-1].context)
