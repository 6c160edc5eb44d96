"""Reads the `.env` file beside a team file into the environment."""

import os
from io import StringIO
from pathlib import Path

from retinue.config.faults import Fault, Place
from retinue.config.files import read_text
from retinue.config.secrets import is_worth_redacting
from retinue.config.shapes import SECRET_NAME
from retinue.errors import InputError

_loaded: dict[str, str] = {}
"""What files have put into the environment. A later reading may replace these, and nothing else."""


def load_dotenv(folder: Path, warnings: list[str]) -> frozenset[str]:
    """Set the variables that the environment lacks, and return the file's secrets.

    Other programs read the same file by other rules, so a fault in it is only a warning.
    """
    file = folder / ".env"
    if not os.path.isfile(file):  # noqa: PTH113 - it never raises; a folder of this name is a virtualenv
        return frozenset()
    try:
        values = _read(file, warnings)
    except InputError as error:
        warnings.append(f"{error} Its variables are not set.")
        return frozenset()
    for name, value in values.items():
        if name not in os.environ or os.environ[name] == _loaded.get(name):
            os.environ[name] = _loaded[name] = value
    return frozenset(
        value for name, value in values.items() if SECRET_NAME.search(name) and is_worth_redacting(value)
    )


def _read(file: Path, warnings: list[str]) -> dict[str, str]:
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    written = []
    for line in parse_stream(StringIO(read_text(file))):
        place = Place(file, line.original.line)
        if line.error or "\0" in line.original.string or "=" in (line.key or ""):
            warnings.append(str(Fault(place, "This line is not NAME=VALUE, so it is skipped.")))
        elif line.key == "RETINUE_HOME":
            reason = "RETINUE_HOME is skipped, since commands that name no team would not see it."
            warnings.append(str(Fault(place, f"{reason} Set it in the environment.")))
        elif line.key:
            written.append((line.key, line.value))
    resolved = resolve_variables(written, override=True)
    return {name: value for name, value in resolved.items() if value is not None}
