"""Gives agents the registry, MCP and OpenAPI tools that they list, each vetted and watched."""

import asyncio
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.errors import Refusal, ToolError
from retinue.journal.events import Noted
from retinue.journal.store import Store
from retinue.models.base import Message
from retinue.run.capabilities.sources import catalogue_for
from retinue.run.core.capability import Capability
from retinue.run.core.halt import Failure
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Tool
from retinue.tools.sandbox.jail import require_sandbox
from retinue.tools.sources.approvals import Approvals
from retinue.tools.sources.catalogue import Catalogue
from retinue.tools.sources.track_record import TrackRecords

MAX_FAULTS_NOTED = 50


class SourcedTools(Capability):
    def __init__(self, config: TeamConfig, store: Store) -> None:
        self._shared = catalogue_for(config, store)
        self._of_runs: WeakKeyDictionary[Run, Catalogue] = WeakKeyDictionary()
        self.records = TrackRecords(store, config.name)
        self._approvals = Approvals(store, config.name)
        self._declared_elsewhere = {*config.tools, *config.tool_services, *config.tool_groups}
        self._needs_sandbox = config.tool_registry is not None and config.sandbox == "on"
        self._noted: WeakKeyDictionary[Run, set[str]] = WeakKeyDictionary()

    async def aclose(self) -> None:
        await self._shared.aclose()

    def catalogue(self, run: Run) -> Catalogue:
        """The tools as the run's user saw them at the last `refresh`."""
        return self._of_runs.get(run, self._shared)

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        if not (listed := self._listed(run, turn)):
            return []
        await self.refresh(run, turn)
        return await self.open_all(
            run, turn, [name for each in listed for name in self._meant(run, turn, each)]
        )

    async def find(self, run: Run, turn: Turn, name: str) -> Tool | None:
        """A listed tool that is broken says why."""
        return await self.look_up(run, turn, name) if name in self._listed(run, turn) else None

    async def fallback(self, run: Run, turn: Turn, name: str) -> Tool | None:
        return await self.look_up(run, turn, name)

    async def preamble(self, run: Run, turn: Turn) -> list[Message]:
        """A model that is not told of an outage makes the answer up."""
        listed = self._listed(run, turn)
        return [
            {
                "role": "system",
                "content": f"The tools of '{source.name}' are out of order. Say so if you need them.",
            }
            for source in self.catalogue(run).sources
            if source.name in listed and source.faults and not source.entries
        ]

    async def refresh(self, run: Run, turn: Turn) -> None:
        if self._needs_sandbox and run not in self._noted:
            try:  # The person hears of this now, and not only the model, after an approval.
                await asyncio.to_thread(require_sandbox)
            except Refusal as refusal:
                self.note(run, turn, [str(refusal)])
        context = run.context(turn)
        catalogue = await self._shared.seen_by(context)
        await catalogue.refresh(context)
        self._of_runs[run] = catalogue
        self.note(run, turn, self.catalogue(run).faults)

    async def look_up(self, run: Run, turn: Turn, name: str) -> Tool | None:
        await self.refresh(run, turn)
        return await self._open(run, name) if name in self.catalogue(run).entries else None

    async def open_all(self, run: Run, turn: Turn, names: Iterable[str]) -> list[Tool]:
        """Those that still exist and are sound."""
        tools = []
        for name in names:
            try:
                if name in self.catalogue(run).entries:
                    tools.append(await self._open(run, name))
            except ToolError as fault:
                self.note(run, turn, [str(fault)])
        return tools

    def note(self, run: Run, turn: Turn, faults: Iterable[str]) -> None:
        """Journal each fault once in a run."""
        noted = self._noted.setdefault(run, set())
        for fault in faults:
            if len(noted) == MAX_FAULTS_NOTED:
                fault = "More tools are broken. `retinue tools search` lists them all."
            if fault not in noted and len(noted) <= MAX_FAULTS_NOTED:
                noted.add(fault)
                run.record(Noted(turn=turn.id, text=run.team.scrub(fault)))

    async def _open(self, run: Run, name: str) -> Tool:
        return self.records.watched(await self._approvals.vetted(*self.catalogue(run).open(name)))

    def _listed(self, run: Run, turn: Turn) -> list[str]:
        agent = run.agent(turn)
        return [
            name
            for name in agent.config.tool_names
            if name not in self._declared_elsewhere and name not in agent.tools
        ]

    def _meant(self, run: Run, turn: Turn, listed: str) -> list[str]:
        """A source's name stands for all of its tools."""
        for source in self.catalogue(run).sources:
            if source.name == listed:
                return self.catalogue(run).names_from(source)
        if rivals := self.catalogue(run).contested.get(listed):
            raise Failure(f"{turn.agent} lists '{listed}', which is ambiguous. List {' or '.join(rivals)}.")
        if listed not in self.catalogue(run).entries:
            self.note(
                run, turn, [f"{turn.agent} lists '{listed}', which no source within its scopes offers now."]
            )
        return [listed]
