"""Imports the Python objects that a team names."""

import importlib
import traceback
from functools import reduce
from pathlib import Path
from typing import Any

from retinue.config.faults import shown
from retinue.config.files import absolute, missing
from retinue.errors import InputError
from retinue.team_code import import_file, imported_files


def resolve(code: Any) -> Any:
    """The object that `file.py:name` or `package.module:name` stands for. Anything else is itself."""
    if not isinstance(code, str):
        return code
    source, _, name = code.rpartition(":")
    if not source:
        raise InputError(f"'{code}' names no Python object. Write FILE.py:NAME, such as tools.py:add.")
    path = absolute(source) if source.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(missing("file", path))
    label = shown(path) if path else source
    try:
        module = import_file(path) if path else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(_import_failure(label, error)) from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{label} does not define '{name}'. Define it, or correct the name.") from None


def _import_failure(label: str, error: BaseException) -> str:
    own_files = set(map(str, imported_files()))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own_files]
    place, cause = label, str(error)
    if isinstance(error, SyntaxError) and error.filename:
        place, cause = f"{shown(Path(error.filename))}:{error.lineno}", error.msg
    elif frames:
        place = f"{shown(Path(frames[-1].filename))}:{frames[-1].lineno}"
    remedy = "Install the package" if isinstance(error, ModuleNotFoundError) else "Correct the code"
    return f"{place}: Importing {label} failed with {type(error).__name__}: {cause}. {remedy} and run again."
