"""Gives agents a search tool for each collection of documents that they list, and checks what they cite."""

import asyncio
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.config.schema.files import SEARCH_PREFIX
from retinue.errors import InputError, ToolError
from retinue.journal.events import Answered, Noted
from retinue.memory.wording import clipped
from retinue.models.history import text_of
from retinue.run.capabilities.long_results import READER, cut_ids
from retinue.run.core.capability import Capability
from retinue.run.core.nudges import Nudge
from retinue.run.core.result import Source
from retinue.run.core.run import Run
from retinue.run.core.state import CallState, RunState, Turn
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
        self._of_runs: WeakKeyDictionary[Run, _Retrieved] = WeakKeyDictionary()

    async def check_answer(self, run: Run, turn: Turn, text: str) -> None:
        now, earlier = self._in_run(run), self._in_history(turn)
        if not (now.texts or earlier.texts) and self._names.isdisjoint(run.agent(turn).config.tool_names):
            return
        retrieved = ChainMap(now.sources, earlier.sources)
        unknown = [label for label in _citations(text) if not _matching(label, retrieved)]
        if retrieved and not run.answers.shape(turn):
            unknown += [mark[1:-1] for mark in _FOOTNOTE.findall(_CODE.sub("", text))]
        # Brackets that it merely quotes are no citation.
        read = [text_of(each["content"]) for each in turn.began.messages], now.texts, earlier.texts
        if unknown := [label for label in unknown if not any(f"[{label}]" in each for each in chain(*read))]:
            wrong = ", ".join(f"[{label}]" for label in dict.fromkeys(unknown))
            labels = ", ".join(f"[{label}]" for label in list(retrieved)[-LABELS_SUGGESTED:])
            remedy = f"Cite only what you found: {labels}." if labels else "Search first, or cite nothing."
            raise Nudge(
                f"No search returned {wrong}. {remedy} Give your whole answer again.",
                cause="citation",
                failure=f"cites {wrong}, which no search returned",
            )

    def revise_answer(self, run: Run, turn: Turn, answer: Answered) -> None:
        now = self._in_run(run)
        retrieved = ChainMap(now.sources, self._in_history(turn).sources)
        cited = [each for label in _citations(answer.text) for each in _matching(label, retrieved)]
        sources = cited or now.by_turn.get(turn.id, [])
        answer.sources = [vars(source) | {"cited": bool(cited)} for source in dict.fromkeys(sources)]

    def _in_run(self, run: Run) -> "_Retrieved":
        retrieved = self._of_runs.setdefault(run, _Retrieved(self._names))
        retrieved.catch_up(run.state)
        return retrieved

    def _in_history(self, turn: Turn) -> "_Retrieved":
        retrieved = _Retrieved(self._names)
        for message in turn.history:
            if (tool := message.get("tool_name")) in retrieved.tools:
                retrieved.add(tool, text_of(message["content"]))
        return retrieved


class _Retrieved:
    """The passages that searches have shown. Each result is read once, as a workflow may have thousands."""

    def __init__(self, names: set[str]) -> None:
        self.tools = {SEARCH_PREFIX + name: name for name in names}
        self.texts: list[str] = []
        self.sources: dict[str, Source] = {}
        """By label."""
        self.by_turn: dict[str, list[Source]] = {}
        """With those of the turn's delegates."""
        self._calls_seen = 0
        self._unread: list[CallState] = []
        self._cut: dict[str, str] = {}
        """By the id of a result that was too long to show whole, its search tool."""

    def add(self, tool: str, text: str) -> list[Source]:
        name, found = self.tools[tool], []
        for path, number, place in _HEADER.findall(text):
            file = path.removeprefix(f"{name}/") if len(self.tools) > 1 else path
            found.append(Source(file, place, f"{path}#{number}", name))
        self.texts.append(text)
        self.sources |= {source.label: source for source in found}
        self._cut |= dict.fromkeys(cut_ids(text), tool)
        return found

    def catch_up(self, state: RunState) -> None:
        """Add the run's searches that have ended since the last time, and what was read on from them."""
        new = list(islice(reversed(state.calls.values()), len(state.calls) - self._calls_seen))
        calls = self._unread + [call for call in reversed(new) if call.tool in (*self.tools, READER)]
        self._calls_seen, self._unread = len(state.calls), [call for call in calls if not call.ended]
        for call in calls:
            tool = self._cut.get(str(call.arguments.get("id"))) if call.tool == READER else call.tool
            if tool and call.ended:
                found = self.add(tool, text_of(call.ended.content))
                for turn in _askers(state.turns[call.ended.turn]):
                    self.by_turn.setdefault(turn.id, []).extend(found)


def _askers(turn: Turn) -> list[Turn]:
    return [turn, *_askers(turn.parent)] if turn.parent else [turn]


def _citations(text: str) -> Iterator[str]:
    """The labels in square brackets, outside code. One that names only a file has no `#`."""
    for inside in _BRACKETS.findall(_CODE.sub("", text)):
        for path, number in _CITED.findall(inside):
            yield f"{path}#{number}" if number else path


def _matching(cited: str, retrieved: Mapping[str, Source]) -> list[Source]:
    """Forgives a label without its number or folder, and words before it such as "see"."""
    if cited in retrieved:
        return [retrieved[cited]]
    cited, matching = cited.casefold(), []
    for label, source in retrieved.items():
        whole = (label if re.search(r"#\d+$", cited) else label.rpartition("#")[0]).casefold()
        if f"/{whole}".endswith(f"/{cited}") or cited.endswith((f" {whole}", f"[{whole}")):
            matching.append(source)
    return matching
