"""Compares what a team does in a replay with what was recorded."""

import difflib
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from retinue.journal.events import RunStopped
from retinue.models.base import Message
from retinue.run.core.result import Result
from retinue.run.core.state import Turn
from retinue.run.replay.recording import Recording, Step

# What a prompt does not show of an agent.
UNSEEN_KEYS = ("llm", "tools", "oauth_scopes", "discover", "output_schema")
CONNECTION_KEYS = ("base_url", "api_key", "headers", "fallbacks", "timeout", "retries", "stream")
DIFF_LINES = 12


class Departures:
    """`before` and `now` are the team's definitions. That of a team built in code is empty."""

    def __init__(self, recording: Recording, before: dict[str, Any], now: dict[str, Any]) -> None:
        self._recording = recording
        self._before, self._now = before, now
        self._found: dict[str, str] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._found.values())

    def note_call(self, call_id: str, departure: str) -> None:
        self._found[call_id] = departure

    def compare_request(self, turn: Turn, step: Step, number: int) -> None:
        """A change that lasts is reported once, at the first step that shows it."""
        for change in self._changes(turn, step):
            self._found.setdefault(turn.agent + change, f"Step {number}, {turn.agent}: {change}")

    def compare_ending(self, result: Result, *, unused_replies: int, ran_out: bool) -> None:
        recorded = self._recording.state.stopped
        if recorded and recorded.status == "completed":
            if change := _other_ending(recorded, result, unused_replies):
                self._found["end"] = change
        elif result.error and not ran_out and result.error != (recorded and recorded.error):
            self._found["end"] = f"The replay stops: {result.error}"

    def _changes(self, turn: Turn, step: Step) -> Iterator[str]:
        for key in UNSEEN_KEYS:
            if self._before and _setting(self._before, turn.agent, key) != _setting(
                self._now, turn.agent, key
            ):
                yield f"its `{key}` setting changed."
        if changes := _diff(step.preamble[0]["content"], (turn.preamble or [{}])[0]["content"]):
            yield f"its instructions changed.\n{changes}"
        if changes := _diff(_lines(step.tools), _lines(turn.tools or [])):
            yield f"it is offered other tools.\n{changes}"
        recorded = self._recording.state.turns[turn.id].messages[step.first_new : step.message_count]
        if changes := _diff(_said(recorded), _said(turn.messages[step.first_new :])):
            yield f"it is told something else.\n{changes}"


def _other_ending(completed: RunStopped, result: Result, unused_replies: int) -> str | None:
    if result.status != "completed":
        return f"The replay stops: {result.error or result.status}"
    if unused_replies:
        return f"The team finishes early: {unused_replies} recorded replies are not asked for."
    if changes := _diff(str(completed.output), str(result.to_dict()["output"])):
        return f"The output changed.\n{changes}"
    return None


def _setting(team: dict[str, Any], agent: str, key: str) -> Any:
    own = next((entry.get(key) for entry in team.get("agents", ()) if entry["name"] == agent), None)
    if key != "llm":
        return own
    llm = team.get("llm", {}) | (own or {})
    return {name: value for name, value in llm.items() if name not in CONNECTION_KEYS}


def _lines(tools: list[dict[str, Any]]) -> str:
    schema = partial(json.dumps, sort_keys=True, ensure_ascii=False)  # The order of keys is no change.
    return "\n".join(sorted(f"{t['name']}: {t['description']} {schema(t['parameters'])}" for t in tools))


def _said(messages: list[Message]) -> str:
    return "\n".join(f"{m['role']}: {m['content']}" for m in messages if m["role"] != "assistant")


def _diff(recorded: str, now: str) -> str:
    lines = list(difflib.unified_diff(recorded.splitlines(), now.splitlines(), lineterm="", n=0))[2:]
    return "\n".join([f"  {line[:200]}" for line in lines if not line.startswith("@@")][:DIFF_LINES])
