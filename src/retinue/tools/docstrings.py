"""Splits a tool's docstring into a description and a note on each parameter, losing no line of it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

_HEADING = re.compile(r"(keyword |other )?(args|arguments|params|parameters):?", re.IGNORECASE)
_UNDERLINE = re.compile(r"-{3,}")
_GOOGLE = re.compile(r"(?:[-*] +)?`?\**(?P<name>\w+)`? *(?:\((?P<type>.*?)\))? *(?::| --? )(?P<text>.*)")
_NUMPY = re.compile(r"\**(?P<name>\w+)(?: *:(?P<type>.*))?(?P<text>)")
_SPHINX = re.compile(r"[:@](?:param|arg|keyword) +(?P<type>[^:]+ )?[\\*]*(?P<name>\w+) *:(?P<text>.*)")
_SPHINX_TYPE = re.compile(r"[:@]type +[\\*]*(?P<name>\w+) *:(?P<type>.*)(?P<text>)")


@dataclass(frozen=True, slots=True)
class Docstring:
    description: str
    """All that is not a note on a parameter."""
    notes: dict[str, str]


def read_docstring(text: str, parameters: Collection[str], typed: Collection[str]) -> Docstring:
    """Read Google, NumPy or Sphinx style. A note keeps its type, unless its parameter is among `typed`."""
    lines = text.splitlines()
    kept: list[str] = []
    notes: dict[str, str] = {}
    heading: list[str] = []  # held back until something stays under it
    style, at = None, 0
    while at < len(lines):
        line, end = lines[at].strip(), at + 1
        is_underlined = end < len(lines) and bool(_UNDERLINE.fullmatch(lines[end].strip()))
        entry = _SPHINX.fullmatch(line) or _SPHINX_TYPE.fullmatch(line) or (style and style.fullmatch(line))
        if _HEADING.fullmatch(line):
            end += is_underlined
            style, heading = _NUMPY if is_underlined else _GOOGLE, lines[at:end]
        elif is_underlined or (line.endswith(":") and not (entry and entry["name"] in parameters)):
            style, heading = None, []
            kept.append(lines[at])
        elif entry and (name := entry["name"]) in parameters:
            end = _end_of_block(lines, at)
            kind = f"({entry['type'].strip()})" if entry["type"] and name not in typed else ""
            parts = [notes.get(name, ""), kind, entry["text"], *lines[at + 1 : end]]
            notes[name] = " ".join(filter(None, map(str.strip, parts)))
        else:
            if entry:
                kept, heading = kept + heading, []
            kept.append(lines[at])
        at = end
    return Docstring(re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), notes)


def _end_of_block(lines: list[str], start: int) -> int:
    """Where the lines that are indented under `lines[start]` end."""
    end = start + 1
    for at in range(end, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= _indent(lines[start]):
                break
            end = at + 1
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
