"""A JSON Lines file of tool descriptions, which can be searched but not called."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from retinue.errors import InputError, ToolError
from retinue.tools.base import Context, Entry, Tool
from retinue.tools.sources.base import Source
from retinue.tools.sources.manifest import Description, in_words


class Listing(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(path.stem)
        entries: dict[str, Entry] = {}
        faults = []
        for place, line in json_lines(path):
            try:
                tool = Description.model_validate_json(line)
            except ValidationError as error:
                faults.append(f"{place}: {in_words(error)}")
                continue
            if tool.name in entries:
                faults.append(f"{place}: an earlier line already defines '{tool.name}'.")
            entries.setdefault(tool.name, Entry(tool.name, tool.description, tool.parameters))
        if faults and not entries:
            raise InputError(f"{faults[0]}. Give one JSON object a line, with `name` and `description`.")
        self.entries, self.faults = entries, faults

    async def refresh(self, context: Context) -> None:
        """The file is read once."""

    def tool(self, name: str) -> Tool:
        raise ToolError(f"'{name}' is only a description, with no code to run.")


def json_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place as FILE:LINE."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            yield from ((f"{path}:{number}", line) for number, line in enumerate(lines, 1) if line.strip())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
