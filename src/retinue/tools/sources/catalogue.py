"""All of a team's sources as one set of tools, with one search."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from retinue.errors import InputError, ToolError
from retinue.tools.base import Context, Entry, Tool
from retinue.tools.sources.base import Source, kept

if TYPE_CHECKING:
    from retinue.tools.search.index import Match, SearchIndex
    from retinue.tools.search.languages import AnyLanguageIndex


class Catalogue:
    """Tools that share a name are each called SOURCE__NAME, so that none replaces another."""

    def __init__(
        self, sources: Sequence[Source], taken: Iterable[str] = (), embedding_model: str | None = None
    ) -> None:
        self.sources = sources
        self.entries: Mapping[str, Entry] = {}
        self.contested: Mapping[str, list[str]] = {}
        """For a name that several tools have, what they are called here."""
        self._origins: dict[str, Source] = {}
        self._merged: list[Mapping[str, Entry]] = [{} for _ in sources]
        self._taken = frozenset(taken)
        self._search = _Search(embedding_model)
        self._of_users: dict[Hashable, Catalogue] = {}

    @property
    def faults(self) -> list[str]:
        return [fault for source in self.sources for fault in source.faults] + self._search.faults

    async def seen_by(self, context: Context) -> "Catalogue":
        """This catalogue, or one for the run's user if a server lists its tools for each user."""
        sources = tuple([await source.seen_by(context) for source in self.sources])
        if sources == tuple(self.sources):
            return self
        catalogue = kept(self._of_users, sources, lambda: Catalogue(sources, self._taken))
        catalogue._search = self._search  # One index serves all: it takes in only what differs.
        return catalogue

    async def refresh(self, context: Context) -> None:
        open_to_agent = [source for source in self.sources if source.scopes <= context.scopes]
        await asyncio.gather(*(source.refresh(context) for source in open_to_agent))
        self.merge()

    def merge(self) -> None:
        """Take in what the sources list now."""
        latest = [source.entries for source in self.sources]
        if any(now is not before for now, before in zip(latest, self._merged, strict=True)):
            self._merged = latest
            self._name_tools()

    async def aclose(self) -> None:
        await asyncio.gather(*(source.aclose() for source in self.sources))

    def names_from(self, source: Source) -> list[str]:
        return [name for name, origin in self._origins.items() if origin is source]

    def open(self, name: str) -> tuple[Tool, Source, str]:
        """The tool under its name here, its source, and the name that it has there."""
        source, own_name = self._origins[name], self.entries[name].name
        if own_name not in source.entries:  # Another run has refreshed the source meanwhile.
            raise ToolError(f"The tool '{name}' has been removed.")
        tool = source.tool(own_name)
        conditions = {each for each in (source.needs_approval, tool.approval) if each}
        # What the team file demands holds whether or not a plug-in has thought of it.
        tool = replace(
            tool,
            name=name,
            scopes=tool.scopes | source.scopes,
            sequential=source.is_sequential or tool.sequential,
            approval=len(conditions) > 1 or next(iter(conditions), False),
        )
        return tool, source, own_name

    def search(self, query: str, count: int, scopes: frozenset[str] | None = None) -> "list[Match]":
        """Blocks: the first search embeds every description that is not in the cache."""
        return self._search.among(self.entries, query, count, scopes)

    def _name_tools(self) -> None:
        listed = list(zip(self.sources, self._merged, strict=True))
        claimed = set(self._taken)
        shared: set[str] = set()
        for _, own in listed:
            shared |= claimed & own.keys()
            claimed |= own.keys()
        entries, origins, contested = {}, {}, defaultdict(list)
        for source, own in listed:
            for name, entry in own.items():
                if name in shared:
                    name = f"{source.name}__{name}"
                    while name in claimed or name in entries:
                        name += "_"
                    contested[entry.name].append(name)
                entries[name], origins[name] = entry, source
        self.entries, self._origins, self.contested = entries, origins, dict(contested)


class _Search:
    """An index that is made on first use, and that threads take turns at."""

    def __init__(self, embedding_model: str | None) -> None:
        self.faults: list[str] = []
        self._embedding_model = embedding_model
        self._index: SearchIndex | AnyLanguageIndex | None = None
        self._lock = threading.Lock()

    def among(
        self, entries: Mapping[str, Entry], query: str, count: int, scopes: frozenset[str] | None
    ) -> "list[Match]":
        with self._lock:
            try:
                return self._index_of(entries).search(query, count, scopes)
            except InputError as error:
                if self._embedding_model:
                    raise
                # Nobody asked for the default model, so being offline must not stop the search.
                self.faults.append(f"Searching by keywords alone. {error}")
                self._index, self._embedding_model = None, "off"
                return self._index_of(entries).search(query, count, scopes)

    def _index_of(self, entries: Mapping[str, Entry]) -> "SearchIndex | AnyLanguageIndex":
        if self._index is None:
            from retinue.models.embedder import embeddings_installed, open_embedder
            from retinue.tools.search.index import SearchIndex
            from retinue.tools.search.languages import AnyLanguageIndex

            if not self._embedding_model and embeddings_installed():
                self._index = AnyLanguageIndex(self.faults.append)
            else:
                model = self._embedding_model or "off"
                self._index = SearchIndex(None if model == "off" else open_embedder(model))
        self._index.update(entries)
        return self._index
