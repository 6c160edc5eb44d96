"""The studio's tools. A model sees each one's name, docstring and parameters."""

import re
from itertools import chain, count
from os.path import lexists
from pathlib import Path

from retinue import Context, ToolError

STUDIO = Path(__file__).parent
PLAIN_NAME = re.compile(r"\w[\w .-]{0,79}")


def style_guide() -> str:
    """Get the house rules for editing a text."""
    return (STUDIO / "agents/editor/style_guide.md").read_text(encoding="utf-8-sig").strip()


def coding_conventions() -> str:
    """Get the house rules for writing code."""
    return (STUDIO / "agents/programmer/conventions.md").read_text(encoding="utf-8-sig").strip()


def save_markdown(filename: str, text: str, context: Context) -> str:
    """Save a text to a Markdown file, such as notes.md."""
    path = _free_path(filename, context)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(f"{text.rstrip()}\n")
    return f"Saved as {path.name}."


def _free_path(filename: str, context: Context) -> Path:
    """A place inside the output folder where there is no file or link yet."""
    if not PLAIN_NAME.fullmatch(filename):
        raise ToolError("Give a plain file name with no folder, such as notes.md.")
    folder, stem = Path(context.get("output", STUDIO / "output")), filename.removesuffix(".md")
    names = chain([f"{stem}.md"], (f"{stem}-{number}.md" for number in count(2)))
    return next(folder / name for name in names if not lexists(folder / name))
