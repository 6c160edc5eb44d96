"""Cuts a result that would crowd the model's window, and lets the agent read the rest."""

import hashlib
import re
from contextlib import suppress
from functools import partial
from typing import Any

from retinue.errors import ToolError
from retinue.journal.events import STEP_TURN, CallEnded
from retinue.journal.store import Store, UnknownRun
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Context, Tool

SPACE = "long_results.v1"
READER = "read_result"
_DESCRIPTION = "Read more of a result that was cut: from `start`, or from where the text `find` next occurs."
_PARAMETERS = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "start": {"type": "integer", "minimum": 0},
        "find": {"type": "string"},
    },
    "required": ["id"],
}
_LEAD_IN = 100


class LongResults(Capability):
    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        was_cut = any(READER in names for names in turn.loaded.values())
        return [_reader(run, turn)] if was_cut else []

    async def find(self, run: Run, turn: Turn, name: str) -> Tool | None:
        """A session's later runs still see the note."""
        return _reader(run, turn) if name == READER else None

    async def revise_result(self, run: Run, turn: Turn, result: CallEnded) -> None:
        # A script or a workflow is handed the whole result, to reduce it.
        is_for_code = "." in result.call or result.call.startswith(STEP_TURN)
        if is_for_code or result.tool == READER:
            return
        if isinstance(result.content, str):
            result.content = await _cut(run, turn, result, result.content)
        else:
            result.content = [
                part | {"text": await _cut(run, turn, result, part["text"])} if "text" in part else part
                for part in result.content
            ]


async def forget_long_results(store: Store, run_id: str, *, if_gone: bool = True) -> None:
    """Delete the whole texts of a run, by default only if it is no longer in the journal."""
    for name, stored in await store.scan(SPACE, _digest(run_id)):
        with suppress(UnknownRun):
            if if_gone and await store.summary(stored["run_id"]):
                continue
        await store.delete(SPACE, name)


async def _cut(run: Run, turn: Turn, result: CallEnded, text: str) -> str:
    limit = _limit(run, turn)
    if len(text) <= limit:
        return text
    # Only one who has seen the note can know this id.
    name = _digest(run.id) + _digest(run.id + text)
    await run.store.put(SPACE, name, {"run_id": run.id, "text": text})
    result.load.append(READER)
    head, tail = limit - limit // 10, limit // 10
    return f"{text[:head]}\n{_note(name, head, len(text) - tail)}\n{text[-tail:]}"


def _reader(run: Run, turn: Turn) -> Tool:
    return Tool(READER, _DESCRIPTION, _PARAMETERS, partial(_read, run, turn), idempotent=True)


async def _read(run: Run, turn: Turn, arguments: dict[str, Any], _: Context) -> str:
    name = arguments["id"]
    stored = await run.store.get(SPACE, name) if name.isalnum() else None
    if stored is None:
        raise ToolError("No result has that id. Copy it from the note in the result that was cut.")
    text: str = stored["text"]
    start = int(arguments.get("start", 0))
    if start >= len(text):
        raise ToolError(f"The result has only {len(text)} characters.")
    if wanted := arguments.get("find"):
        if (found := text.find(wanted, start)) < 0:
            return f"That text does not occur after character {start}."
        start = max(start, found - _LEAD_IN)
    end = start + _limit(run, turn)
    return text[start:] if end >= len(text) else f"{text[start:end]}\n{_note(name, end, len(text))}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _note(name: str, start: int, end: int) -> str:
    remedy = f'To read on, call {READER} with id "{name}" and start {start}.'
    return f"[Too long: {end - start} characters are cut here. {remedy}]"


def cut_ids(text: str) -> list[str]:
    """The ids in a result's notes, by which the rest of it is read."""
    return re.findall(rf'{READER} with id "(\w+)"', text)


def _limit(run: Run, turn: Turn) -> int:
    """At about four characters to a token, a result takes at most a quarter of the window."""
    return min(run.team.config.limits.result_characters, max(run.agent(turn).window, 1000))
