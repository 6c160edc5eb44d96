"""An experiment's cases, made from the rows of a file."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from retinue.config.faults import shown
from retinue.config.rows import column_name as column_name
from retinue.config.rows import read_rows
from retinue.errors import InputError

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_CASES = 100_000


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    """Its `id`, or else its number."""
    place: str
    """The file, and the line or item."""
    input: Any
    columns: dict[str, Any]
    """All but the input, by `column_name`."""
    variables: dict[str, Any]
    """What the team is told, which never includes `expected`."""

    @property
    def expected(self) -> Any:
        return self.columns.get("expected")


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def read_cases(path: Path) -> list[Case]:
    """All the cases of a file that is within an experiment's limits."""
    file = shown(path)
    if os.path.isfile(path) and path.stat().st_size > MAX_FILE_BYTES:  # noqa: PTH113 - it never raises
        raise InputError(f"{file} is over {MAX_FILE_BYTES:,} bytes. Use a sample of its cases.")
    cases = list(islice(stream_cases(path), MAX_CASES + 1))
    if not cases:
        raise InputError(f"{file} has no cases. Add a line for each, with its `input`.")
    if len(cases) > MAX_CASES:
        raise InputError(f"{file} has more than {MAX_CASES:,} cases. Use a sample of them.")
    return cases


def stream_cases(path: Path) -> Iterator[Case]:
    """The cases of a file of any size, one at a time. A fault is raised when its case is reached."""
    return (_case(number, *row) for number, row in enumerate(read_rows(path), 1))


def _case(number: int, place: str, row: dict[str, Any]) -> Case:
    columns = {column_name(heading): value for heading, value in row.items()}
    if "input" not in columns:
        keys = ", ".join(row)[:200] or "none"
        raise InputError(f"{place}: This case has no key `input`. Add it, or rename one of its keys: {keys}.")
    request = columns.pop("input")
    if not as_text(request).strip():
        raise InputError(f"{place}: This case has no `input`. Fill it in, or remove the line.")
    # A prompt may name a column as it is headed, or as `column_name` spells it.
    variables = {
        name: value
        for heading, value in row.items()
        if column_name(heading) not in ("input", "expected")
        for name in (heading.strip(), column_name(heading))
    }
    name = as_text(columns.get("id")).strip() or str(number)
    return Case(name, place, request if _is_content_parts(request) else as_text(request), columns, variables)


def _is_content_parts(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(part, dict) and (isinstance(part.get("text"), str) or part.get("type") == "image_url")
        for part in value
    )
