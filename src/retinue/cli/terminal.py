"""Writes to the terminal. Results go to stdout and all else to stderr; text never acts as a control code."""

import getpass
import json
import os
import re
import sys
from contextlib import suppress
from typing import Any, TextIO

import typer

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_reserved: list[TextIO] = []


def reserve_stdout() -> None:
    """From here on, whatever a team's code or its child processes print goes to stderr."""
    if not _reserved:
        _reserved.append(os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding))
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.stdout = sys.stderr


def results() -> TextIO:
    return _reserved[0] if _reserved else sys.stdout


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(value: Any, length: int = 100) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    words = " ".join(text[: length * 4].split())
    return words if len(words) <= length else words[: length - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(text: str, colour: str | None = None, *, dim: bool = False) -> None:
    """Progress, on stderr. A run goes on when nobody reads it any more."""
    coloured = False if os.getenv("NO_COLOR") else None
    with suppress(OSError):
        typer.secho(printable(text), fg=colour, dim=dim, err=True, color=coloured)


def say_warning(text: str) -> None:
    say(f"warning: {text}", "yellow")


def say_error(text: str) -> None:
    say(f"error: {text}", "red")


def write(text: str, end: str = "\n") -> None:
    """A result, on stdout."""
    encoding = results().encoding
    shown = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    print(shown, end=end, file=results(), flush=True)


def write_json(value: Any) -> None:
    print(json.dumps(value), file=results(), flush=True)


def login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None
