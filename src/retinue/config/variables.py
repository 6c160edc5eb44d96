"""`${NAME}` and `${NAME:-default}`, filled from the environment."""

import os
import re

from retinue.errors import InputError

REFERENCE = re.compile(r"(?P<escape>\$?)\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}", re.ASCII)
PLACEHOLDER = re.compile(r"\{\{\s*((?:deps|user)\b[^{}]*?)\s*\}\}")
"""In a tool source's headers and credentials: what is filled in anew for each run."""


def expand(text: str) -> str:
    """Fill in each reference, once: what a variable holds is never searched for more."""
    unset = {
        found["name"]: None
        for found in REFERENCE.finditer(text)
        if not found["escape"] and found["default"] is None and found["name"] not in os.environ
    }
    if unset:
        raise InputError(" ".join(map(_not_set, unset)))
    return REFERENCE.sub(_value, text)


def escape(text: str) -> str:
    """The text that expands to `text`."""
    return REFERENCE.sub(r"$\g<0>", text)


def _value(found: re.Match[str]) -> str:
    if found["escape"]:
        return found[0][1:]
    return os.environ.get(found["name"]) or found["default"] or ""


def _not_set(name: str) -> str:
    return (
        f"The environment variable {name} is not set. Set it, here or in a .env beside the team file, "
        f"give a default as ${{{name}:-value}}, or write $${{{name}}} for the text itself."
    )
