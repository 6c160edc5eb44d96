"""How a variant's configuration differs from the baseline's."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retinue.config.load import LoadedTeam
from retinue.experiments.cases import as_text


def configuration_diff(baseline: LoadedTeam, variant: LoadedTeam) -> list[str]:
    """For each key that differs, `@` and its path, then its lines as in a unified diff.

    The teams are compared as the journal keeps them, which is without secrets.
    """
    return definition_diff(baseline.definition or {}, variant.definition or {})


def definition_diff(baseline: dict[str, Any], variant: dict[str, Any]) -> list[str]:
    """The same for two stored teams."""
    folder = f"{Path(baseline['path']).parent}{os.sep}"
    before, after = (dict(_values(definition["team"], ())) for definition in (baseline, variant))
    lines = []
    for path in before | after:
        changes = list(difflib.unified_diff(before.get(path, []), after.get(path, []), n=2, lineterm=""))
        if changes:
            lines.append(f"@{path}")
            lines += [" ..." if line[0] == "@" else line.replace(folder, "") for line in changes[3:]]
    return lines


def _values(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    path = ".".join(keys)
    if keys == ("agents",):
        yield path, [as_text(agent["name"]) for agent in value]
        value = {
            as_text(agent["name"]): {key: agent[key] for key in agent if key != "name"} for agent in value
        }
    if value and isinstance(value, dict):
        for key, each in value.items():
            yield from _values(each, (*keys, key))
    elif isinstance(value, list):
        yield path, [as_text(each) for each in value]
    else:
        yield path, as_text(value).splitlines()
