"""Reads and writes files inside one folder, with no way out by `..` or links."""

import fcntl
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from retinue.errors import Refusal, ToolError

MAX_FILE_BYTES = 10 * 2**20
GIT = ".git"
"""Never changed, since what is written there runs outside the sandbox at the next `git` command."""

_Ignores = tuple[tuple[str, GitIgnoreSpec], ...]


class Folder:
    """Paths are relative to the root, with `/`. Its methods block."""

    def __init__(self, root: Path, hide: Sequence[str]) -> None:
        self.root = root.resolve()
        self.git = self.root / GIT if (self.root / GIT).exists() else None
        """Looked up once, since a command could put a link to anywhere in the place of a missing one."""
        self._hidden = GitIgnoreSpec.from_lines(pattern.casefold() for pattern in hide)

    def locate(self, path: str) -> str:
        """Where a path leads once links are followed. The root is "". Refuses one that is out of bounds."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root):
            raise Refusal(f"{path} is outside the workspace. Give a path inside it, such as src/main.py.")
        inside = "/".join(real.relative_to(self.root).parts)
        if self.is_hidden(inside + "/" * os.path.isdir(real)):  # noqa: PTH112
            raise Refusal(f"{path} is hidden from you.")
        return inside

    def is_hidden(self, path: str) -> bool:
        return self._hidden.match_file(path.casefold())  # Some file systems ignore letter case.

    def read(self, path: str) -> str | None:
        """A file's text, or None if there is no such file."""
        with suppress(FileNotFoundError), self._parent(self.locate(path)) as (parent, name):
            return _read(parent, name, path)[0]
        return None

    def change(self, path: str, new_text: Callable[[str | None], str]) -> None:
        """Replace a file in one step, by a function of its text. Other threads and processes take turns."""
        inside = self.locate_for_change(path)
        if not (self.root / inside).parent.exists():
            new_text(None)  # An edit that fails must leave no folders behind.
        with self._parent(inside, make=True) as (parent, name):
            fcntl.flock(parent, fcntl.LOCK_EX)
            old, mode = None, None
            with suppress(FileNotFoundError):
                old, mode = _read(parent, name, path)
            if mode is not None and not mode & stat.S_IWUSR:
                raise ToolError(f"{path} is marked read-only.")
            if len(content := new_text(old).encode()) > MAX_FILE_BYTES:
                raise ToolError(f"{path} would be larger than {MAX_FILE_BYTES // 2**20} MB.")
            _replace(parent, name, content, mode)

    def locate_for_change(self, path: str) -> str:
        inside = self.locate(path)
        if GIT in inside.casefold().split("/"):
            raise Refusal(f"{path} belongs to git, and cannot be changed.")
        return inside

    def hidden_paths(self) -> Iterator[str]:
        """All of them, whatever .gitignore says, since an agent can change that."""
        folders = [""]
        for folder in folders:
            for path in (folder + name for name in self._names_in(folder)):
                if self.is_hidden(path):
                    yield path
                elif path.endswith("/") and path != f"{GIT}/":
                    folders.append(path)

    def walk(self, start: str = "") -> Iterator[str]:
        """Each path below `start` that is neither hidden nor ignored by git. A folder's ends in `/`."""
        ignores: _Ignores = ()
        parts = start.split("/") if start else []
        for depth in range(len(parts)):
            ignores += self._ignores_in("".join(f"{part}/" for part in parts[:depth]))
        folders = [(f"{start}/" if start else "", ignores)]
        for folder, above in folders:  # It grows meanwhile, so the shallowest come first.
            # Whoever asks for an ignored folder by name wants to see what is in it.
            ignores = (() if _is_ignored(folder, above) else above) + self._ignores_in(folder)
            for name in self._names_in(folder):
                path = folder + name
                if not (name.rstrip("/") == GIT or _is_ignored(path, ignores) or self.is_hidden(path)):
                    yield path
                    if name.endswith("/"):
                        folders.append((path, ignores))

    def _names_in(self, folder: str) -> list[str]:
        with suppress(OSError, ToolError), self._parent(folder) as (opened, _), os.scandir(opened) as entries:
            return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
        return []

    def _ignores_in(self, folder: str) -> _Ignores:
        with suppress(ToolError, Refusal, ValueError):
            if text := self.read(f"{folder}.gitignore"):
                return ((folder, GitIgnoreSpec.from_lines(text.removeprefix("\ufeff").splitlines())),)
        return ()

    @contextmanager
    def _parent(self, inside: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        """Opens a located path's folder step by step, so that a link made meanwhile is not followed."""
        *folders, name = inside.split("/")
        opened = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder in folders:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=opened)
                outer = opened
                opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
                os.close(outer)
            yield opened, name or "."
        except FileNotFoundError:
            raise
        except OSError as error:
            raise ToolError(f"{inside}: {error.strerror}.") from None
        finally:
            os.close(opened)


def _is_ignored(path: str, ignores: _Ignores) -> bool:
    verdicts = (spec.check_file(path.removeprefix(folder)).include for folder, spec in reversed(ignores))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _read(parent: int, name: str, path: str) -> tuple[str, int]:
    opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        status = os.fstat(opened)
        if not stat.S_ISREG(status.st_mode):
            raise ToolError(
                f"{path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'no ordinary file'}."
            )
        if status.st_size > MAX_FILE_BYTES:
            raise ToolError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MB.")
        with open(opened, "rb", closefd=False) as file:
            content = file.read(MAX_FILE_BYTES)
    finally:
        os.close(opened)
    with suppress(UnicodeDecodeError):
        if b"\0" not in content:
            return content.decode(), stat.S_IMODE(status.st_mode)
    raise ToolError(f"{path} is not UTF-8 text.")


def _replace(parent: int, name: str, content: bytes, mode: int | None) -> None:
    draft = f".{secrets.token_hex(8)}.tmp"
    try:
        with os.fdopen(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent), "wb"
        ) as file:
            file.write(content)
            if mode is not None:
                os.fchmod(file.fileno(), mode)
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=parent)
