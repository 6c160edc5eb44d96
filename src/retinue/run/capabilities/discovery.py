"""Lets an agent with `discover` search the catalogue, and offers it only what it has found."""

import asyncio
import re
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.config.schema.discovery import LOAD_TOOL, SEARCH_TOOL
from retinue.errors import InputError, ToolError
from retinue.journal.events import CallEnded
from retinue.models.base import Call, Reply
from retinue.models.history import text_of
from retinue.run.capabilities.sourced_tools import SourcedTools
from retinue.run.core.capability import Capability
from retinue.run.core.halt import Failure
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Context, Tool, ToolResult, one_text_argument
from retinue.tools.sources.base import summary

SEARCHES_KEPT = 3
"""The tools of this many searches stay on offer. Older ones can still be called by name."""
MAX_OFFERED_CHARACTERS = 1000
ALTERNATIVES = 2
ALTERNATIVE_CLOSENESS = 0.3

_SEARCH = "Find more tools, when none of yours fits. Say in a few words what the tool should do."
_LOAD = re.compile(r"\bLOAD_TOOL[*`]*:[ \t*`]*(?:\[([^\]\n]{1,400})\]|[\"']?([\w./-]{0,199}\w))")


class Discovery(Capability):
    def __init__(self, config: TeamConfig, sourced: SourcedTools) -> None:
        self._settings = config.discovery
        self._sourced = sourced
        self._found_first: WeakKeyDictionary[Run, dict[tuple[str, str], list[str]]] = WeakKeyDictionary()

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        if not run.agent(turn).config.discover:
            return []
        names = [*await self._first_matches(run, turn), *turn.loaded.get(turn.agent, ())]
        if names:
            await self._sourced.refresh(run, turn)
        latest = list(dict.fromkeys(reversed(names)))[: SEARCHES_KEPT * self._settings.matches]
        found = await self._sourced.open_all(run, turn, reversed(latest))
        search, load = partial(self._search, run, turn), partial(self._load, run, turn)
        return [
            Tool(SEARCH_TOOL, _SEARCH, one_text_argument("query"), search, idempotent=True, timeout=None),
            Tool(
                LOAD_TOOL,
                "Load a tool.",
                one_text_argument("name"),
                load,
                idempotent=True,
                timeout=None,
                hidden=True,
            ),
            *(replace(tool, description=tool.description[:MAX_OFFERED_CHARACTERS]) for tool in found),
        ]

    async def find(self, run: Run, turn: Turn, name: str) -> Tool | None:
        return await self._sourced.look_up(run, turn, name) if run.agent(turn).config.discover else None

    async def revise_reply(self, run: Run, turn: Turn, reply: Reply) -> None:
        """`LOAD_TOOL: name` becomes a call, so that it passes the gate like any other."""
        if run.agent(turn).config.discover and not reply.truncated:
            written = [
                name for listed, one in _LOAD.findall(reply.text) for name in (listed or one).split(",")
            ]
            names = dict.fromkeys(name.strip(" `'\"*") for name in written)
            reply.calls += [Call(LOAD_TOOL, {"name": name}) for name in names]

    async def revise_result(self, run: Run, turn: Turn, result: CallEnded) -> None:
        """When a tool has failed, offer the nearest others."""
        if result.outcome != "error" or not run.agent(turn).config.discover or "." in result.call:
            return
        failed = self._sourced.catalogue(run).entries.get(result.tool) or run.agent(turn).tools.get(
            result.tool
        )
        if failed is None:
            return
        query = f"{failed.name} {failed.description}"
        nearest = await self._best(run, turn, query, ALTERNATIVES + 1, at_least=ALTERNATIVE_CLOSENESS)
        if others := [tool for tool in nearest if tool.name != result.tool][:ALTERNATIVES]:
            result.content = f"{result.content}\nYou can try these instead:\n{_summaries(run, others)}"
            result.load += [tool.name for tool in others]

    async def _search(self, run: Run, turn: Turn, arguments: dict[str, Any], _: Context) -> ToolResult:
        found = await self._best(run, turn, arguments["query"], self._settings.matches)
        if not found:
            return ToolResult("No tool matches. Try other words, or do without one.")
        return ToolResult(
            f"You can now call:\n{_summaries(run, found)}", load=tuple(tool.name for tool in found)
        )

    async def _load(self, run: Run, turn: Turn, arguments: dict[str, Any], context: Context) -> ToolResult:
        name = arguments["name"]
        tool = run.agent(turn).tools.get(name) or await self._sourced.look_up(run, turn, name)
        if tool and tool.scopes <= context.scopes:
            return ToolResult(f"You can now call {name}.", load=(name,))
        nearest = await self._best(run, turn, name, self._settings.matches)
        remedy = f"The nearest are:\n{_summaries(run, nearest)}" if nearest else f"Try {SEARCH_TOOL}."
        raise ToolError(f"There is no tool '{name[:100]}' that you may use. {remedy}")

    async def _first_matches(self, run: Run, turn: Turn) -> list[str]:
        """A small model seldom thinks of searching, so the request itself is searched for."""
        wanted = self._settings.search_first
        if not (run.agent(turn).has_small_model if wanted is None else wanted):
            return []
        found, key = self._found_first.setdefault(run, {}), (turn.id, turn.agent)
        if key not in found:
            found[key] = [
                tool.name for tool in await self._best(run, turn, _request(turn), self._settings.matches)
            ]
        return found[key]

    async def _best(self, run: Run, turn: Turn, query: str, count: int, at_least: float = -1) -> list[Tool]:
        await self._sourced.refresh(run, turn)
        await run.commit()
        catalogue = self._sourced.catalogue(run)
        try:
            # More than are shown, since records reorder them and some may be switched off or broken.
            matches = await asyncio.to_thread(catalogue.search, query, 3 * count, run.scopes(turn))
        except InputError as error:
            raise Failure(str(error)) from None
        self._sourced.note(run, turn, catalogue.faults)
        close = [match for match in matches if match.closeness >= at_least]
        while True:
            names = await self._sourced.records.best(close, catalogue.entries, count)
            tools = await self._sourced.open_all(run, turn, names)
            if not (broken := set(names) - {tool.name for tool in tools}):
                return tools
            close = [match for match in close if match.name not in broken]


def _summaries(run: Run, tools: list[Tool]) -> str:
    return run.team.scrub("\n".join(f"- {tool.name}: {summary(tool.description)}" for tool in tools))


def _request(turn: Turn) -> str:
    return "\n".join(
        text_of(message["content"]) for message in turn.began.messages if message["role"] == "user"
    )
