"""What the file tools do, and how they put it to a model."""

import difflib
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec
from pydantic_core import SchemaError, SchemaValidator, core_schema

from retinue.errors import Refusal, ToolError
from retinue.tools.workspace.folder import Folder

PATHS_SHOWN = 300
MATCHES_SHOWN = 100
MATCH_CHARACTERS = 200
MAX_GLOBS = 1000
PAGE_CHARACTERS = 20_000
SEARCH_SECONDS = 30
MAX_LINES_COMPARED = 5000
"""Comparing takes quadratic time, so a longer change is shown as all removed and all added."""

Change = Callable[[str | None], str]
"""A file's new text, given its old text or None."""


def list_files(folder: Folder, path: str = ".", glob: str = "") -> str:
    paths = list(islice(_paths(folder, path, glob), PATHS_SHOWN + 1))
    more = ["[There are more. Name a folder or a glob.]"] if len(paths) > PATHS_SHOWN else []
    return "\n".join(sorted(paths[:PATHS_SHOWN]) + more) or "There are no such files."


def read_file(folder: Folder, path: str, start_line: int = 1, lines: int | None = None) -> str:
    whole = _lines(_existing(path, folder.read(path)).removeprefix("\ufeff").replace("\r\n", "\n"))
    if not whole:
        return "[The file is empty.]"
    if start_line > len(whole):
        raise ToolError(f"{path} has only {len(whole)} lines.")
    page, size = list[str](), 0
    for line in whole[start_line - 1 :][:lines]:
        if (size := size + len(line)) > PAGE_CHARACTERS and page:
            break
        page.append(line)
    text, last = "".join(page), start_line + len(page) - 1
    return text if len(page) == len(whole) else f"{text}\n[Lines {start_line} to {last} of {len(whole)}.]"


def search_files(folder: Folder, pattern: str, path: str = ".", glob: str = "") -> str:
    is_found, matches, unread = _matcher(pattern), list[str](), 0
    deadline = time.monotonic() + SEARCH_SECONDS
    for each in _paths(folder, path, glob):
        if len(matches) > MATCHES_SHOWN or time.monotonic() > deadline:
            break
        try:
            text = "" if each.endswith("/") else (folder.read(each) or "").replace("\r\n", "\n")
        except (ToolError, Refusal):
            unread += 1
            continue
        if text and is_found(text):
            found = ((number, line) for number, line in enumerate(text.split("\n"), 1) if is_found(line))
            for number, line in islice(found, MATCHES_SHOWN + 1):
                matches.append(f"{each}:{number}: {_excerpt(line.strip(), is_found)}")
    notes = [f"[Not searched: {unread} files that are too large, not text or out of bounds.]"] * bool(unread)
    if len(matches) > MATCHES_SHOWN or time.monotonic() > deadline:
        notes.append("[The search stopped here. Narrow the pattern, path or glob.]")
    return "\n".join((matches[:MATCHES_SHOWN] or ["Nothing matches."]) + notes)


def writing(path: str, text: str) -> Change:
    return lambda old: _with_line_ends_of(old or "", text)


def editing(path: str, old: str, new: str, everywhere: bool = False) -> Change:
    def edited(text: str | None) -> str:
        text = _existing(path, text)
        wanted = old if old in text else _with_line_ends_of(text, old)
        if not (count := text.count(wanted)):
            raise ToolError(f"{path} does not hold that text. Read it, and copy the text with its spaces.")
        if count > 1 and not everywhere:
            raise ToolError(f"{path} holds that text {count} times. Quote more around it, or set everywhere.")
        return text.replace(wanted, _with_line_ends_of(text, new))

    return edited


def diff(path: str, old: str | None, new: str) -> str:
    """A unified diff, whole, since it is what a person approves."""
    before, after = _lines(old or ""), _lines(new)
    names = "/dev/null" if old is None else f"a/{path}", f"b/{path}"
    if len(set(before) ^ set(after)) > MAX_LINES_COMPARED:
        head = f"--- {names[0]}\n+++ {names[1]}\n@@ -1,{len(before)} +1,{len(after)} @@\n"
        lines = [head, *(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    else:
        lines = list(difflib.unified_diff(before, after, *names))
    text = "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
    return text or (f"Makes the empty file {path}." if old is None else f"{path} stays as it is.")


def _paths(folder: Folder, path: str, glob: str) -> Iterator[str]:
    start = folder.locate(path)
    if not (folder.root / start).exists():
        raise ToolError(f"There is no {path}.")
    if not (folder.root / start).is_dir():
        return iter([start])
    paths = folder.walk(start)
    if not glob:
        return paths
    wanted = GitIgnoreSpec.from_lines(islice(_alternatives(glob.removeprefix("./")), MAX_GLOBS)).match_file
    return (each for each in paths if wanted(each) or wanted(str(PurePosixPath(each).relative_to(start))))


def _alternatives(glob: str) -> Iterator[str]:
    """`*.{js,ts}` as `*.js` and `*.ts`."""
    if not (braces := re.search(r"\{([^{},]*,[^{}]*)\}", glob)):
        yield glob
        return
    for choice in braces[1].split(","):
        yield from _alternatives(glob[: braces.start()] + choice + glob[braces.end() :])


def _excerpt(line: str, is_found: Callable[[str], bool]) -> str:
    """The part of a long line that matches, with a mark where it is cut."""
    starts = range(0, len(line) - MATCH_CHARACTERS // 2, MATCH_CHARACTERS // 2)
    start = next((at for at in starts if is_found(line[at : at + MATCH_CHARACTERS])), 0)
    end = start + MATCH_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Uses Rust's engine, which takes linear time: Python's would let one pattern hold up every run."""
    flags = "(?m)" if pattern != pattern.lower() else "(?mi)"
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=flags + pattern)).isinstance_python
    if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
        raise ToolError("A pattern cannot look ahead, look behind or refer back.")
    return lambda text: pattern in text  # Such as `total(`, which is meant as it is.


def _existing(path: str, text: str | None) -> str:
    if text is None:
        raise ToolError(f"There is no file {path}.")
    return text


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _with_line_ends_of(file: str, text: str) -> str:
    uses_crlf = 2 * file.count("\r\n") > file.count("\n")
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if uses_crlf else text
