"""Remembers which version of each tool may run, and has any other version wait for a person."""

import json
import re
from dataclasses import replace
from typing import Any

from retinue.auth.logins import USER_APPROVALS
from retinue.errors import Refusal
from retinue.journal.store import Store
from retinue.tools.base import Context, Tool
from retinue.tools.sources.base import Source, fingerprint

SPACE = "tool_approvals.v1"
MAX_QUOTED_CHARACTERS = 4000


class Approvals:
    def __init__(self, store: Store, team: str) -> None:
        self._store = store
        self._team = team

    async def approve(self, tool: Tool, source: Source, own_name: str) -> None:
        await self._store.put(*self._place(source, own_name), _pin(tool))

    async def vetted(self, tool: Tool, source: Source, own_name: str) -> Tool:
        """The tool itself if this version is trusted; otherwise one that first waits for approval."""
        if source.trust == "always":
            return tool
        place = self._place(source, own_name)
        pinned = await self._store.get(*place)
        if pinned is None and source.trust == "until changed":
            await self._store.put(*place, _pin(tool), replace=False)
            pinned = await self._store.get(*place)
        if pinned and pinned["version"] == tool.version:
            if "parameters" not in pinned:
                await self.approve(tool, source, own_name)
            return tool

        async def pin_and_run(arguments: dict[str, Any], context: Context) -> Any:
            if not context.approved:
                raise Refusal(f"Nobody has approved this version of {tool.name}.")
            await self.approve(tool, source, own_name)
            return await tool.run(tool.check(arguments), context)

        note = f"{_news(tool, pinned)} {tool.approval_note}".strip()
        waiting = replace(tool, run=pin_and_run, approval=True, approval_note=note)
        if pinned and source.trust == "until changed":
            # A server's new words could steer the model without any call, so it reads the trusted ones.
            parameters = pinned.get("parameters") or _bare(tool.parameters)
            return replace(waiting, description=pinned["description"], parameters=parameters)
        return waiting

    def _place(self, source: Source, own_name: str) -> tuple[str, str]:
        key = fingerprint(self._team, source.name, own_name)
        return (USER_APPROVALS, source.owner + key) if source.owner else (SPACE, key)


def _pin(tool: Tool) -> dict[str, Any]:
    """Earlier releases stored no `parameters`."""
    return {
        "tool": tool.name,
        "version": tool.version,
        "description": tool.description,
        "parameters": tool.parameters,
    }


def _bare(parameters: dict[str, Any]) -> dict[str, Any]:
    """The arguments' names, and no other text."""
    names = [name for name in parameters.get("properties", ()) if re.fullmatch(r"[\w.-]{1,40}", name)]
    return {"type": "object", "properties": {name: {} for name in names}}


def _news(tool: Tool, pinned: dict[str, Any] | None) -> str:
    if pinned is None:
        return "This tool is new. Approving the call also trusts it for later ones, until it changes."
    changes = []
    if pinned["description"] != tool.description:
        before, now = (_quoted(text) for text in (pinned["description"], tool.description))
        changes.append(f"This tool's description has changed from {before} to {now}.")
    if pinned.get("parameters", tool.parameters) != tool.parameters:
        changes.append(f"Its parameters are now {_quoted(json.dumps(tool.parameters, ensure_ascii=False))}.")
    return (
        " ".join(changes)
        or "This tool has changed since it was last trusted, though its description has not."
    )


def _quoted(text: str) -> str:
    unseen = len(text) - MAX_QUOTED_CHARACTERS
    return repr(text[:MAX_QUOTED_CHARACTERS]) + (f" and {unseen:,} more characters" if unseen > 0 else "")
