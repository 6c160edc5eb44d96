"""Gives agents a search tool for each collection of documents that they list, and checks what they cite."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.config.schema.files import SEARCH_PREFIX
from retinue.errors import InputError, ToolError
from retinue.journal.events import Answered, Noted
from retinue.memory.wording import clipped
from retinue.models.history import text_of
from retinue.run.core.capability import Capability
from retinue.run.core.nudges import Nudge
from retinue.run.core.result import Source
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Context, Tool, one_text_argument
from retinue.tools.documents.collection import Collection
from retinue.tools.documents.readers import READERS, Passage
from retinue.tools.threads import in_thread

FAULTS_NOTED = 20
FAULT_CHARACTERS = 500
LABELS_SUGGESTED = 10

_HEADER = re.compile(r"^\[(.+?)#(\d+)\] (.*)$", re.MULTILINE)
_CODE = re.compile(r"```.*?```|`[^`\n\[][^`\n]*`", re.DOTALL)
_BRACKETS = re.compile(r"\[((?:[^\[\]\n]|\[[^\[\]\n]{0,100}\]){1,500})\](?!\(https?:)")
_SUFFIXES = "|".join(map(re.escape, READERS))
_CITED = re.compile(rf"([^\s,;\"].*?(?:{_SUFFIXES}))(?![\w.])(?: ?#(\d+))?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"(?<=[^\W\d][ .]|\d\.)\[\d{1,2}\](?![(:])")


class DocumentSearch(Capability):
    def __init__(self, config: TeamConfig) -> None:
        self._settings = config.documents
        self._collections = {
            name: Collection(settings.path, settings.embedding_model)
            for name, settings in config.documents.items()
        }
        self._noted: WeakKeyDictionary[Run, set[str]] = WeakKeyDictionary()
        self._queues: WeakKeyDictionary[object, dict[str, asyncio.Lock]] = WeakKeyDictionary()

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        listed = run.agent(turn).config.tool_names
        return [self._tool(run, turn, name) for name in self._settings if name in listed]

    def _tool(self, run: Run, turn: Turn, name: str) -> Tool:
        settings = self._settings[name]
        return Tool(
            SEARCH_PREFIX + name,
            f"Search the {name} documents for an answer to a question. {settings.description}".strip(),
            one_text_argument("query"),
            partial(self._search, run, turn, name),
            scopes=frozenset(settings.oauth_scopes),
            idempotent=True,
            read_only=True,
            timeout=None,  # The first search reads the whole folder.
        )

    async def _search(self, run: Run, turn: Turn, name: str, arguments: dict[str, Any], _: Context) -> str:
        collection = self._collections[name]
        search = partial(collection.search, arguments["query"], self._settings[name].passages)
        try:
            # Searches take turns anyway. Waiting here saves a thread for each.
            async with self._queues.setdefault(asyncio.get_running_loop(), {}).setdefault(
                name, asyncio.Lock()
            ):
                found: list[Passage] = await in_thread(search)
        except InputError as error:
            raise ToolError(str(error)) from None
        self._note(run, turn, name, collection.faults)
        if not found:
            return "No passage matches. Try other words, or say that the documents do not tell."
        # Labels must differ between collections, whose files may share names.
        folder = f"{name}/" if len(self._settings) > 1 else ""
        labels = [f"[{folder}{passage.source}#{passage.number}]" for passage in found]
        shown = [
            f"{label} {passage.place}\n" + _HEADER.sub(r" \g<0>", passage.text)  # No text passes as a label.
            for label, passage in zip(labels, found, strict=True)
        ]
        return "\n\n".join([*shown, f"Cite each passage that you use by its label, such as {labels[0]}."])

    def _note(self, run: Run, turn: Turn, name: str, faults: list[str]) -> None:
        lines = [clipped(fault, FAULT_CHARACTERS) for fault in faults[:FAULTS_NOTED]]
        if more := len(faults) - len(lines):
            lines.append(f"{more} more files are not searched. `retinue documents search` names them all.")
        noted = self._noted.setdefault(run, set())
        for text in (f"{name}: {line}" for line in lines):
            if text not in noted:
                noted.add(text)
                run.record(Noted(turn=turn.id, text=text))


class Citations(Capability):
    """Reads what was retrieved from the search results themselves, so sessions and replays know it too."""

    def __init__(self, config: TeamConfig) -> None:
        self._names = set(config.documents)
        self._tools = {SEARCH_PREFIX + name: name for name in config.documents}

    async def check_answer(self, run: Run, turn: Turn, text: str) -> None:
        results = self._earlier_results(turn) + self._results(run)
        if not results and self._names.isdisjoint(run.agent(turn).config.tool_names):
            return
        retrieved = self._sources(results)
        unknown = [label for label in _citations(text) if not _matching(label, retrieved)]
        if retrieved and not run.answers.shape(turn):
            unknown += [mark[1:-1] for mark in _FOOTNOTE.findall(_CODE.sub("", text))]
        # Brackets that it merely quotes are no citation.
        read = [result for _, result in results] + [text_of(each["content"]) for each in turn.began.messages]
        if unknown := [label for label in unknown if not any(f"[{label}]" in each for each in read)]:
            wrong = ", ".join(f"[{label}]" for label in dict.fromkeys(unknown))
            labels = ", ".join(f"[{label}]" for label in list(retrieved)[-LABELS_SUGGESTED:])
            remedy = f"Cite only what you found: {labels}." if labels else "Search first, or cite nothing."
            raise Nudge(
                f"No search returned {wrong}. {remedy} Give your whole answer again.",
                cause="citation",
                failure=f"cites {wrong}, which no search returned",
            )

    def revise_answer(self, run: Run, turn: Turn, answer: Answered) -> None:
        retrieved = self._sources(self._earlier_results(turn) + self._results(run))
        cited = [each for label in _citations(answer.text) for each in _matching(label, retrieved)]
        sources = cited or self._sources(self._results(run, turn)).values()
        answer.sources = [vars(source) | {"cited": bool(cited)} for source in dict.fromkeys(sources)]

    def _results(self, run: Run, within: Turn | None = None) -> list[tuple[str, str]]:
        """The tool and text of the run's searches, or of those in one turn and its delegates' turns."""
        ended = (call.ended for call in run.state.calls.values() if call.tool in self._tools)
        return [
            (each.tool, text_of(each.content))
            for each in ended
            if each and (within is None or within in _askers(run.state.turns[each.turn]))
        ]

    def _earlier_results(self, turn: Turn) -> list[tuple[str, str]]:
        earlier = (message for message in turn.history if message.get("tool_name") in self._tools)
        return [(message["tool_name"], text_of(message["content"])) for message in earlier]

    def _sources(self, results: Iterable[tuple[str, str]]) -> dict[str, Source]:
        sources = {}
        for tool, text in results:
            name = self._tools[tool]
            for path, number, place in _HEADER.findall(text):
                source = path.removeprefix(f"{name}/") if len(self._names) > 1 else path
                sources[f"{path}#{number}"] = Source(source, place, f"{path}#{number}", name)
        return sources


def _askers(turn: Turn) -> list[Turn]:
    return [turn, *_askers(turn.parent)] if turn.parent else [turn]


def _citations(text: str) -> Iterator[str]:
    """The labels in square brackets, outside code. One that names only a file has no `#`."""
    for inside in _BRACKETS.findall(_CODE.sub("", text)):
        for path, number in _CITED.findall(inside):
            yield f"{path}#{number}" if number else path


def _matching(cited: str, retrieved: dict[str, Source]) -> list[Source]:
    """Forgives a label without its number or folder, and words before it such as "see"."""
    if cited in retrieved:
        return [retrieved[cited]]
    cited, matching = cited.casefold(), []
    for label, source in retrieved.items():
        whole = (label if re.search(r"#\d+$", cited) else label.rpartition("#")[0]).casefold()
        if f"/{whole}".endswith(f"/{cited}") or cited.endswith((f" {whole}", f"[{whole}")):
            matching.append(source)
    return matching
