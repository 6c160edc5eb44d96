"""A folder of documents, kept indexed file by file as it changes."""

import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from retinue.config.files import missing
from retinue.errors import InputError
from retinue.models.embedder import DEFAULT_MODEL, embeddings_installed, open_embedder
from retinue.tools.documents.index import PassageIndex
from retinue.tools.documents.readers import Passage, read_passages

MAX_FILES = 200_000
QUICK_LOOK_SECONDS = 0.01
"""A folder that can be looked through this quickly is looked through before every search."""
PAUSE_PER_LOOK = 50
"""A larger one is left alone for this many times as long as its last look took."""

_UNUSABLE_IN_A_NAME = re.compile(r"[\n\r\ud800-\udfff]")
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".ico")
_CLOCK_GRAIN_NS = 20_000_000
_Stamp = tuple[int, int, int] | None
"""None for a file so new that it could change again without its time changing."""


class Collection:
    """Its methods block, and are safe to call from several threads."""

    def __init__(self, folder: Path, embedding_model: str | None = None) -> None:
        self._folder = folder
        self._is_model_named = embedding_model is not None
        self._lock = threading.Lock()
        self._start(embedding_model or (DEFAULT_MODEL if embeddings_installed() else "off"))

    def _start(self, model: str) -> None:
        embedder = None if model == "off" else open_embedder(model)
        self._index = PassageIndex(embedder, embeds_only_english=model == DEFAULT_MODEL)
        self._stamps: dict[str, _Stamp] = {}
        self._unread: dict[str, str] = {}
        self._next_look = 0.0
        self._model_faults: list[str] = []
        self.faults: list[str] = []
        """As of the last search: each file that is not searched, and why."""

    def search(self, query: str, count: int) -> list[Passage]:
        """The best passages of the folder as it is now. Raises `InputError` if it cannot be searched."""
        with self._lock:
            if not self._folder.is_dir():
                raise InputError(missing("folder", self._folder))
            try:
                return self._search(query, count)
            except InputError as error:
                if self._is_model_named or isinstance(error, _TooManyFiles):
                    raise
                # Nobody asked for the default model, so being offline must not stop the search.
                self._start("off")
                self._model_faults = [f"Searching by keywords alone. {error}"]
                return self._search(query, count)

    def _search(self, query: str, count: int) -> list[Passage]:
        if time.monotonic() >= self._next_look:
            self._refresh()
        return self._index.search(query, count)

    def _refresh(self) -> None:
        began, unreachable = time.thread_time(), dict[str, str]()
        stamps = dict(self._files(unreachable))
        took = time.thread_time() - began
        for source in self._stamps.keys() - stamps.keys():
            self._index.put(source, [])
            self._unread.pop(source, None)
        for source, stamp in stamps.items():
            if stamp is None or stamp != self._stamps.get(source):
                self._index.put(source, self._read(source))
        self._index.compact()
        self._stamps = stamps
        self._next_look = time.monotonic() + (took * PAUSE_PER_LOOK if took > QUICK_LOOK_SECONDS else 0)
        self.faults = self._model_faults + list(_in_words(self._unread | unreachable))

    def _read(self, source: str) -> list[Passage]:
        self._unread.pop(source, None)
        try:
            return read_passages(self._folder / source, source)
        except InputError as error:
            self._unread[source] = str(error)
            return []

    def _files(self, unreachable: dict[str, str]) -> Iterator[tuple[str, _Stamp]]:
        """Hidden files and Word's lock files are no documents. Others that cannot be used are noted."""
        root, folders, seen = self._folder.resolve(), [""], 0
        while folders:
            folder = folders.pop()
            try:
                entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
            except OSError as error:
                unreachable[folder or "."] = f"it cannot be opened: {error.strerror}."
                continue
            if (seen := seen + len(entries)) > MAX_FILES:
                raise _TooManyFiles(f"{root} has over {MAX_FILES:,} files. Name a folder of documents alone.")
            for entry in entries:
                source = folder + entry.name
                if entry.name.startswith((".", "~$")):
                    continue
                if _UNUSABLE_IN_A_NAME.search(source):
                    unreachable[ascii(source)] = "its name has a line break or is not UTF-8. Rename it."
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{source}/")
                    continue
                try:
                    yield source, _stamp(entry, root)
                except (InputError, OSError) as error:
                    unreachable[source] = str(error)


class _TooManyFiles(InputError):
    pass


def _in_words(unread: dict[str, str]) -> Iterator[str]:
    """Pictures share one line, or a manual's screenshots would drown the faults that matter."""
    pictures = {source for source in unread if source.lower().endswith(_PICTURES)}
    yield from (f"{source} is not searched: {unread[source]}" for source in sorted(unread.keys() - pictures))
    if pictures:
        yield f"Pictures are not searched: {', '.join(sorted(pictures))}"


def _stamp(entry: os.DirEntry[str], root: Path) -> _Stamp:
    if entry.is_symlink() and not Path(os.path.realpath(entry)).is_relative_to(root):
        raise InputError("it is a link that leads out of the folder. Copy it in.")
    status = entry.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError("it is not an ordinary file.")
    if abs(time.time_ns() - status.st_ctime_ns) < _CLOCK_GRAIN_NS:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size
